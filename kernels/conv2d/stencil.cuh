// For large filters on one channel, which arithmetic bounds and registers cannot hold. A block
// copies one filter, and the inputs under a box of one plane of results, to shared memory. Each
// thread then sums kColumns neighbours in a row, so an input that it reads serves up to that many
// products, and so does a weight.
//
// A warp's lanes lie down the box, where an odd pitch puts them in different banks, and its warps
// lie across. It takes any strides.
#pragma once

#include "conv2d/geometry.cuh"
#include "core/ptx/control.cuh"
#include "core/ptx/shared.cuh"
#include "fusion/output.cuh"

namespace tc::conv {

template <class Config>
struct Stencil {
  using T = typename Config::Element;
  using Sum = Accumulator<T>;
  using Problem = Convolution<T, typename Config::Output>;
  static constexpr int kTapsY = Config::kTapsY, kTapsX = Config::kTapsX;
  static constexpr int kColumns = Config::kColumns, kThreads = Config::kThreads;
  static constexpr int kBoxColumns = kThreads / kWarpSize * kColumns;
  static constexpr int kVector = 16 / sizeof(Sum);
  static constexpr int kChunk = 32;  // taps that are unrolled together
  static constexpr int kHeight =
      (kWarpSize - 1) * Config::kStrideY + (kTapsY - 1) * Config::kDilationY + 1;
  static constexpr int kWidth =
      (kBoxColumns - 1) * Config::kStrideX + (kTapsX - 1) * Config::kDilationX + 1;
  static_assert(kColumns % kVector == 0);

  template <int kRows, int kLength>
  struct alignas(16) Plane {
    Sum at[kRows][(ceil_div(kLength, kVector) | 1) * kVector];
  };
  struct Shared {
    Plane<kTapsY, kTapsX> weights;
    union {
      Plane<kHeight, kWidth> inputs;
      Plane<kWarpSize, kBoxColumns> sums;
    };
  };
  static_assert(sizeof(Shared) == Config::kSharedBytes);

  // The whole block fills a plane: with zero, unless `has_row(y)` and `has_column(x)`.
  template <int kRows, int kLength, class HasRow, class HasColumn>
  static TC_DEVICE void fill(Plane<kRows, kLength>& plane, const Stack<T>& stack, const T* corner,
                             const HasRow& has_row, const HasColumn& has_column) {
    constexpr int kWarps = kThreads / kWarpSize, kTurns = ceil_div(kRows, kWarps);
    constexpr int kBatch = ceil_div(kTurns, ceil_div(kTurns, 16));  // loads that share one latency
    const int warp = threadIdx.x / kWarpSize;
#pragma unroll 1
    for (int x = threadIdx.x % kWarpSize; x < kLength; x += kWarpSize) {
      const T* source = corner + warp * stack.y_stride + x * stack.x_stride;
      const int rows = has_column(x) ? kRows : 0;
#pragma unroll 1
      for (int first = warp; first < kRows; first += kBatch * kWarps) {
        Fetch<T, 1> values[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i, source += kWarps * stack.y_stride) {
          const int y = first + i * kWarps;
          values[i].issue(source, 0, (y < rows) & has_row(y));
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int y = first + i * kWarps;
          if (y < kRows) plane.at[y][x] = convert<Sum>(values[i].get()[0]);
        }
      }
    }
  }

  // Adds kTaps neighbouring taps. Both pointers are aligned to vectors.
  template <int kTaps>
  static TC_DEVICE void add(Sum (&sums)[kColumns], const Sum* inputs, const Sum* weights) {
    // Indices are constants, so each vector is loaded once.
    const auto element = [](const Sum* row, int i) {
      return load_vector<kVector>(row + i / kVector * kVector)[i % kVector];
    };
#pragma unroll
    for (int s = 0; s < kTaps; ++s) {
      const Sum weight = element(weights, s);
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        sums[j] += element(inputs, j * Config::kStrideX + s * Config::kDilationX) * weight;
      }
    }
  }
};

// `boxes` numbers the blocks: (image, down, across, filter).
template <class Config>
TC_DEVICE void stencil(const typename Stencil<Config>::Problem& p, const Space<4>& boxes) {
  using S = Stencil<Config>;
  using Sum = typename S::Sum;
  auto& shared = ptx::shared_storage<typename S::Shared>();
  const auto [image, down, across, filter] = boxes.locate(int(blockIdx.x)).at;
  const int top = down * kWarpSize, left = across * S::kBoxColumns;
  const int first_y = p.y.start(top), first_x = p.x.start(left);

  ptx::await_earlier_kernels();
  const auto always = [](int) { return true; };
  S::fill(shared.weights, p.filters, p.filters.at(filter, 0, 0, 0), always, always);
  S::fill(
      shared.inputs, p.images, p.images.at(image, p.group_filters.divide(filter), first_y, first_x),
      [&](int y) { return p.y.holds(first_y + y); }, [&](int x) { return p.x.holds(first_x + x); });
  __syncthreads();  // both planes are full

  const int row = threadIdx.x % kWarpSize, column = threadIdx.x / kWarpSize * S::kColumns;
  Sum sums[S::kColumns] = {};
  if (left + column < p.x.outputs.value) {
#pragma unroll 1
    for (int r = 0; r < S::kTapsY; ++r) {
      constexpr int kWhole = S::kTapsX / S::kChunk * S::kChunk, kDilation = Config::kDilationX;
      const int y = row * Config::kStrideY + r * Config::kDilationY;
      const Sum* inputs = shared.inputs.at[y] + column * Config::kStrideX;
      const Sum* weights = shared.weights.at[r];
#pragma unroll 1
      for (int s = 0; s < kWhole; s += S::kChunk) {
        S::template add<S::kChunk>(sums, inputs + s * kDilation, weights + s);
      }
      S::template add<S::kTapsX - kWhole>(sums, inputs + kWhole * kDilation, weights + kWhole);
    }
  }

  // The sums change hands, so that a warp's stores and its epilogue's loads lie along a row.
  __syncthreads();  // nobody still reads the inputs
#pragma unroll
  for (int j = 0; j < S::kColumns; j += S::kVector) {
    Vector<Sum, S::kVector> run;
#pragma unroll
    for (int i = 0; i < S::kVector; ++i) run[i] = sums[j + i];
    store_vector(&shared.sums.at[row][column + j], run);
  }
  __syncthreads();  // all the sums are there
  const int x = threadIdx.x % S::kBoxColumns;
  const int rows = lesser(kWarpSize, int(p.y.outputs.value) - top);
#pragma unroll 4
  for (int y = threadIdx.x / S::kBoxColumns; y < rows; y += kWarpSize / S::kColumns) {
    const Writer<typename Config::Output> writer(p.output, {image, top + y}, left + x, filter);
    writer.store(writer.template finish<1>(&shared.sums.at[y][x], 0, 0), 0, 0);
  }
}

}  // namespace tc::conv
