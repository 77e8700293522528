// Makes the product of a matrix and its own transpose exactly symmetric, by copying the lower
// triangle to the upper. A split float32 needs that: an element and its mirror image add the same
// products of parts in different orders. Only the addresses tell whether the operands are one.
#pragma once

#include "core/ptx/control.cuh"
#include "fusion/output.cuh"

namespace tc::gemm {

template <class Config>
struct Mirror {
  static constexpr int kSide = kWarpSize, kWarps = Config::kThreads / kWarpSize;

  const void *a, *b;
  Matrix<typename Config::Element, Config::kRank> out;
  i64 size, tiles_per_side, tile_count;
  Axes<Config::kRank> batches;

  TC_DEVICE void run() const {
    __shared__ typename Config::Element tile[kSide][kSide + 1];
    const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
    ptx::await_earlier_kernels();
    if (a != b) return;
    for (u64 index = blockIdx.x; index < tile_count; index += gridDim.x) {
      const i64 top = index / tiles_per_side % tiles_per_side * kSide;
      const i64 left = index % tiles_per_side * kSide;
      if (left > top) continue;
      const auto batch = unflatten(index / tiles_per_side / tiles_per_side, batches);
#pragma unroll
      for (int i = 0; i < kSide; i += kWarps) {
        const i64 row = top + i + warp, col = left + lane;
        if (row < size && col < row) tile[i + warp][lane] = *out.at(batch, row, col);
      }
      __syncthreads();  // the tile is whole
#pragma unroll
      for (int i = 0; i < kSide; i += kWarps) {
        const i64 row = left + i + warp, col = top + lane;
        if (col < size && row < col) *out.at(batch, row, col) = tile[lane][i + warp];
      }
      __syncthreads();  // and may be overwritten
    }
  }
};

}  // namespace tc::gemm
