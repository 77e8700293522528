// The policy of weights.cuh for quantized weights. quantized/wgmma.cuh multiplies them.
#pragma once

#include "quantized/wgmma.cuh"

namespace tc::grouped {

// The map is quantized::load_tile's, and its box is one stored block.
template <class Config>
struct QuantizedWeights {
  using Tile = typename gemm::TmaStage<Config>::TileA;
  using Format = typename Tile::Format;
  static constexpr u32 kBytes = Tile::kBytes;

  template <bool kStreams>
  static TC_DEVICE void load(Tile& tile, int slab, const ptx::TensorMap& map,
                             ptx::Mbarrier& barrier, int col, int k, int first_band, int bands) {
    if (Tile::kTransposed && slab % 2 == 1) return;  // the last slab's blocks hold this one too
    constexpr int kDepth = Tile::kTransposed ? Format::kRows : Format::kColumns;
#pragma unroll
    for (int depth = 0; depth < Config::kBlockK; depth += kDepth) {
      u8* place = tile.bytes + Tile::band_of(64 * slab, depth) * Tile::kBandBytes +
                  Tile::block_of(64 * slab, depth) * Format::kBytes;
      const int line = Tile::block_of(col, k + depth) * (Format::kBytes / 128);
      // Past the end of K must come zeros, not the next group's weights, which might hold a NaN.
      const int own = Tile::band_of(col, k + depth), band = own < bands ? first_band + own : -1;
      if constexpr (kStreams) {
        ptx::tma_load_streaming(place, map, barrier, 0, line, band);
      } else {
        ptx::tma_load(place, map, barrier, 0, line, band);
      }
    }
  }
};

}  // namespace tc::grouped
