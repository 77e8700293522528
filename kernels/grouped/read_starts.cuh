// Makes a caller's `starts` safe: each is clamped to the rows, and raised to the one before it.
// Every block works that out. The first lists the tiles, and all clear the result's rows that
// belong to no group.
#pragma once

#include "grouped/rows.cuh"
#include "grouped/tiles.cuh"

namespace tc::grouped {

template <class Config>
struct ReadStarts {
  using Element = typename Config::Element;

  const typename Config::Index* starts;
  i64 stride, groups, rows;
  i32* bounds;
  TileList list;
  Rows<Element> out;
  i64 columns;  // 0 if there is nothing to clear

  TC_DEVICE i32 clamped(i64 index) const {
    return lesser(greater<i64>(starts[lesser(index, groups) * stride], 0), rows);
  }

  TC_DEVICE void clear(i64 first, i64 end) const {
    constexpr int kWarps = kThreads / kWarpSize;
    const i64 warp = blockIdx.x * kWarps + threadIdx.x / kWarpSize;
    for (i64 row = first + warp; row < end; row += gridDim.x * kWarps) {
      for (i64 col = threadIdx.x % kWarpSize; col < columns; col += kWarpSize) {
        *out.at(row, col) = {};
      }
    }
  }

  TC_DEVICE void run() const {
    ptx::await_earlier_kernels();
    const i32 begin = clamped(0);
    i32 end = 0;
    for (i64 first = 0; first <= groups; first += kThreads) {
      const i64 index = first + threadIdx.x;
      const i32 own = clamped(index);
      const i32 before = scan_on(end, own, [](i32 a, i32 b) { return greater(a, b); });
      if (blockIdx.x == 0 && index <= groups) bounds[index] = greater(before, own);
    }
    if (blockIdx.x == 0) {
      __syncthreads();  // the bounds are written
      list.fill(bounds, groups);
    }
    if (columns == 0) return;
    clear(0, begin);
    clear(end, rows);
  }
};

}  // namespace tc::grouped
