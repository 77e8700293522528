// A CSC or COO matrix times a few vectors, with no conversion: each entry adds its product to its
// row's sum with an integer atomic (exact_sums.cuh), so results repeat bit for bit.
//
// Each step is a launch:
//   measure    bounds the exponents of the values and of x
//   clear      chooses the window of exponents, and clears the planes that it needs
//   find_tops  does nothing if one window holds every product. If not, each sum gets its own, which
//              starts at its largest term and reaches far below that term's last bit.
//   add        adds the products
//   finish     turns each sum into a float, and stores it
#pragma once

#include "core/reduce.cuh"
#include "fusion/output.cuh"
#include "sparse/entries.cuh"
#include "sparse/exact_sums.cuh"

namespace tc::sparse {

// Bounds on the exponents of the values [0] and of x [1], zeros aside. Each grows from 0.
struct Bounds {
  int top[2], depth[2];  // `depth` counts down from the exponent of infinity

  template <int kLanes>
  TC_DEVICE Bounds across() const {
    return {{max_across<kLanes>(top[0]), max_across<kLanes>(top[1])},
            {max_across<kLanes>(depth[0]), max_across<kLanes>(depth[1])}};
  }
};

struct Window {
  int top;  // 0 if each sum has its own
  int planes;
};

// Sums are (vector, row). kStep is that between the rows of x.
template <class Config, Step kStep>
struct Scatter {
  using Value = typename Config::Value;
  using Sum = Accumulator<Value>;
  using F = Format<Sum>;
  static constexpr int kThreads = Config::kThreads, kItems = Config::kItems;

  Entries<Config> a;
  const Value* x;
  i64 x_row_stride, x_col_stride, vectors;
  ExactSums<Sum> sums;
  i64 most_planes;
  int* tops;
  Bounds* bounds;  // of each block of `measure`
  i64 bounds_count;
  Window* window;

  TC_DEVICE void measure() const {
    __shared__ Reducer<Bounds> reducer;
    ptx::await_earlier_kernels();
    Bounds found = {};
    widen_bounds(a.values, a.count, 1, found.top[0], found.depth[0]);
    for (int vector = 0; vector < vectors; ++vector) {
      widen_bounds(x + vector * x_col_stride, a.width, x_row_stride, found.top[1], found.depth[1]);
    }
    found = reducer.across_block(found);
    if (threadIdx.x == 0) bounds[blockIdx.x] = found;
  }

  TC_DEVICE void clear() const {
    __shared__ Reducer<Bounds> reducer;
    ptx::await_earlier_kernels();
    Bounds all = {};
    for (int i = threadIdx.x; i < bounds_count; i += kThreads) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        all.top[side] = greater(all.top[side], bounds[i].top[side]);
        all.depth[side] = greater(all.depth[side], bounds[i].depth[side]);
      }
    }
    const Window chosen = window_for(reducer.across_block(all));
    if (blockIdx.x == 0 && threadIdx.x == 0) *window = chosen;
    for (i64 i = thread(); i < sums.plane_stride; i += threads()) {
      for (int plane = 0; plane < chosen.planes; ++plane) {
        sums.words[plane * sums.plane_stride + i] = 0;
      }
      if (!chosen.top) tops[i] = 0;
    }
  }

  TC_DEVICE void find_tops() const {
    ptx::await_earlier_kernels();
    if (window->top) return;
    for (i64 task = blockIdx.x; task < a.division.spans * vectors; task += gridDim.x) {
      visit(task, [&](i64 index, Sum term) { atomicMax(tops + index, F::exponent(term)); });
    }
  }

  TC_DEVICE void add() const {
    ptx::await_earlier_kernels();
    const Window w = *window;
    if (w.top) {
      visit(blockIdx.x, [&](i64 index, Sum term) { sums.add(index, term, w.top, w.planes); });
    } else {
      visit(blockIdx.x, [&](i64 index, Sum term) {
        if (tops[index] == F::kNotFinite) {
          sums.note_not_finite(index, term);
        } else {
          sums.add(index, term, tops[index], w.planes);
        }
      });
    }
  }

  template <class Output>
  TC_DEVICE void finish(const Output& output) const {
    ptx::await_earlier_kernels();
    if (thread() >= a.height * vectors) return;
    const Window w = *window;
    const i64 row = thread() / vectors, vector = thread() % vectors;
    const i64 index = vector * a.height + row;
    const Sum total = sums.total(index, w.top ? w.top : tops[index], w.planes);
    const Writer<Output> writer(output, {}, row, vector);
    writer.store(writer.template finish<1>(&total, 0, 0), 0, 0);
  }

 private:
  static TC_DEVICE i64 thread() { return i64(blockIdx.x) * kThreads + threadIdx.x; }
  static TC_DEVICE i64 threads() { return i64(gridDim.x) * kThreads; }

  static TC_DEVICE void widen_bounds(const Value* data, i64 count, i64 step, int& top, int& depth) {
    using Bits = typename F::Bits;
    Bits most = 0, under_least = ~Bits(0);  // one under a zero is the largest number of all
    for (i64 first = thread(); first < count; first += kItems * threads()) {
      Value items[kItems] = {};
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (first + i * threads() < count) items[i] = data[(first + i * threads()) * step];
      }
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        const Bits magnitude = F::magnitude(widen(items[i]));
        most = greater(most, magnitude), under_least = lesser(under_least, magnitude - 1);
      }
    }
    if (most == 0) return;
    const int least = (under_least + 1) >> F::kFraction;
    top = greater(top, int(most >> F::kFraction));
    depth = greater(depth, F::kNotFinite - (least ? least : -F::kFraction));
  }

  TC_DEVICE Window window_for(const Bounds& all) const {
    const int top = greater(all.top[0] + all.top[1] - F::kBias + 1, 1);
    const int bottom = greater(2 * F::kNotFinite - all.depth[0] - all.depth[1] - F::kBias, 1);
    const int planes = sums.planes_for(greater(top - bottom, 0));
    const bool are_finite = greater(top, greater(all.top[0], all.top[1])) < F::kNotFinite;
    return are_finite && planes <= most_planes ? Window{top, planes} : Window{0, int(most_planes)};
  }

  // Calls take(index of the sum, product) for each entry of one span, with one of the vectors.
  template <class Take>
  TC_DEVICE void visit(u32 task, Take take) const {
    const u32 vector = task % u32(vectors);
    Batch<Config> batch(a, task / u32(vectors));
    Value values[kItems] = {}, factors[kItems] = {};
    batch.load(a.values, values);
    batch.find_columns();
    const Value* own_x = x + vector * x_col_stride;
    bool counts[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      counts[i] = batch.counts(i);
      if (counts[i]) factors[i] = batch.factor(i, own_x, stride_of<kStep>(x_row_stride));
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (counts[i]) take(vector * a.height + batch.row(i), widen(values[i]) * widen(factors[i]));
    }
  }
};

}  // namespace tc::sparse
