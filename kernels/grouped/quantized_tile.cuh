// As one_tile.cuh, for quantized weights. They are the rung's A, so it computes the transpose, and
// the groups are of B's rows.
#pragma once

#include "grouped/tiles.cuh"
#include "quantized/input.cuh"

namespace tc::gemm {

// A tile of the weights cannot be moved to the corner, as it may start inside a stored block. So
// the rung finds it from the block's number, which requires bands that are one tile high.
template <class Config>
struct QuantizedTileOfGroup {
  using Parameters = grouped::Tiles;

  template <class Rung>
  static TC_DEVICE void run(const Problem<Config>& whole, const Parameters& tiles, Rung rung) {
    ptx::await_earlier_kernels();
    const grouped::Tile tile = tiles.locate<Config::kBlockN>(blockIdx.x);
    if (tile.rows == 0) return;
    const i64 k = whole.schedule.k;
    Problem<Config> p = whole;
    constexpr Length kOne = {1, 1ll << 31, 0};
    p.schedule = {k, k, 0, gridDim.x, tiles.columns, kOne, kOne, kOne};
    p.a.blocks.data = whole.a.blocks.at(tile.group * whole.a.blocks.bands, 0);
    p.b.matrix.data = whole.b.matrix.at({}, tile.row, 0);
    p.output.out.data = whole.output.out.at({}, 0, tile.row);
    p.b.matrix.batch_strides = p.output.out.batch_strides = {};
    p.b.outer = p.output.n = tile.rows;
    rung(p);
  }
};

}  // namespace tc::gemm
