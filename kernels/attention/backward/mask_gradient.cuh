// The gradient of an additive mask: dS, summed over the axes along which the mask is broadcast.
//
// A block owns a tile of the mask, and computes dS again for each use of that tile. So the sum has
// a fixed order, and nothing larger than the mask is stored. Rows are queries.
#pragma once

#include "attention/backward/score_slopes.cuh"
#include "core/ptx/control.cuh"
#include "core/ptx/shared.cuh"

namespace tc::attention::backward {

// An axis of length 1 is broadcast.
template <class T>
struct MaskTarget {
  Array<T> array;
  Int batches, heads, queries, keys;
};

// The indices that an index of the mask stands for.
struct Uses {
  int begin, end;

  TC_DEVICE Uses(int index, int mask_length, int length)
      : begin(index), end(mask_length == 1 ? length : index + 1) {}
};

// Pass is Simple<Config> or Mma<Config>, whose products it takes.
template <class Config, class Pass>
TC_DEVICE void mask_gradient(const Problem<Config>& p,
                             const MaskTarget<typename Config::MaskElement>& target) {
  using Real = typename Problem<Config>::Real;
  constexpr int kRows = Config::kOwn, kColumns = Config::kStep;
  const int warp_row = threadIdx.x / kWarpSize * 16;
  u32 index = blockIdx.x;
  const auto take = [&](u32 length) {
    const u32 digit = index % length;
    index /= length;
    return digit;
  };
  const int first_key = take(ceil_div<u32>(target.keys, kColumns)) * kColumns;
  const int first_query = take(ceil_div<u32>(target.queries, kRows)) * kRows;
  const Uses heads(take(target.heads), target.heads, p.heads);
  const Uses batches(index, target.batches, p.sequences);
  const Uses queries(first_query, target.queries, p.queries), keys(first_key, target.keys, p.keys);
  ptx::await_earlier_kernels();

  typename Pass::Scores sums = {};
  Work work;
  const auto add_step = [&](int, const auto&, const auto& slopes) {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) sums.slabs[0][i] += slopes.slabs[0][i];
  };
  for (int batch = batches.begin; batch < batches.end; ++batch) {
    work.sequence = p.sequence(batch);
    for (work.head = heads.begin; work.head < heads.end; ++work.head) {
      for (work.first = queries.begin; work.first < queries.end; work.first += kRows) {
        each_step_of_slopes<Config, Pass>(p, work, keys.begin, keys.end, add_step);
      }
    }
  }

  using Tile = Real[kRows][kColumns + 1];
  static_assert(sizeof(Tile) <= Config::kSharedBytes);
  Tile& tile = ptx::shared_storage<Tile>();
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    sums.each_of_row(r,
                     [&](Real& sum, int c) { tile[warp_row + own_row(r)][own_column(c)] = sum; });
  }
  __syncthreads();  // the tile is complete
  for (int i = threadIdx.x; i < kRows * kColumns; i += Config::kThreads) {
    const int query = first_query + i / kColumns, key = first_key + i % kColumns;
    if (query >= target.queries || key >= target.keys) continue;
    const Uses rows(i / kColumns, target.queries, kRows),
        columns(i % kColumns, target.keys, kColumns);
    Real total = 0;
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int column = columns.begin; column < columns.end; ++column) total += tile[row][column];
    }
    target.array.row(batches.begin, heads.begin, query)[key * target.array.column_stride] =
        convert<typename Config::MaskElement>(total);
  }
}

}  // namespace tc::attention::backward
