// Grouped products on the rungs whose blocks each compute one tile. A block restates the problem
// as its own part of it, and the rung runs on that unchanged.
#pragma once

#include "gemm/problem.cuh"
#include "grouped/tiles.cuh"

namespace tc::gemm {

// Groups of A's rows, each against its own batch of B. The grid has a block for every tile that
// there might be.
template <class Config>
struct TileOfGroup {
  using Parameters = grouped::Tiles;

  template <class Rung>
  static TC_DEVICE void run(const Problem<Config>& whole, const Parameters& tiles, Rung rung) {
    ptx::await_earlier_kernels();
    const grouped::Tile tile = tiles.locate<Config::kBlockM>(blockIdx.x);
    if (tile.rows == 0) return;
    const i64 col = i64(tile.column) * Config::kBlockN, k = whole.schedule.k;
    Problem<Config> p = whole;
    constexpr Length kOne = {1, 1ll << 31, 0};
    p.schedule = {k, k, 0, gridDim.x, kOne, kOne, kOne, kOne};  // every block is at the corner
    p.a.matrix.data = whole.a.matrix.at({}, tile.row, 0);
    p.b.matrix.data = whole.b.matrix.at({tile.group}, col, 0);
    p.output.out.data = whole.output.out.at({}, tile.row, col);
    p.a.matrix.batch_strides = p.b.matrix.batch_strides = p.output.out.batch_strides = {};
    p.a.outer = p.output.m = tile.rows;
    p.b.outer = p.output.n = whole.b.outer - col;
    rung(p);
  }
};

// Groups along K, each summed into its own batch of the result.
template <class Config>
struct SumOfGroup {
  struct Parameters {
    const i32* bounds;
  };

  template <class Rung>
  static TC_DEVICE void run(const Problem<Config>& whole, const Parameters& groups, Rung rung) {
    ptx::await_earlier_kernels();
    const i32* bounds = groups.bounds + whole.schedule.per_batch.divide(i32(blockIdx.x));
    Problem<Config> p = whole;
    p.schedule.k = p.schedule.k_per_part = bounds[1] - bounds[0];
    p.a.matrix.data = whole.a.matrix.at({}, 0, bounds[0]);
    p.b.matrix.data = whole.b.matrix.at({}, 0, bounds[0]);
    rung(p);
  }
};

}  // namespace tc::gemm
