// How the grouped wgmma kernel's producer brings weights into a stage: a policy.
#pragma once

#include "gemm/tma_loader.cuh"

namespace tc::grouped {

// 16-bit weights, contiguous along either axis. The map's box is one panel of a slab.
template <class Config>
struct DenseWeights {
  using Tile = typename gemm::TmaStage<Config>::TileA;
  static constexpr u32 kBytes = Tile::kBytes;  // that a step's loads count on its barrier

  // Fills the 64 lines of `slab` with one step of the weights of the result's columns from `col`.
  // The last two arguments are the group's place and length along the map's third axis.
  template <bool kStreams>
  static TC_DEVICE void load(Tile& tile, int slab, const ptx::TensorMap& map,
                             ptx::Mbarrier& barrier, int col, int k, int batch, int) {
    const u32 first =
        Tile::kKMajor ? Tile::linear_offset(64 * slab, 0) : Tile::linear_offset(0, 64 * slab);
    const auto load_box = [&](u32 offset, int x, int y) {
      if constexpr (kStreams) {
        ptx::tma_load_streaming(tile.at(first + offset), map, barrier, x, y, batch);
      } else {
        ptx::tma_load(tile.at(first + offset), map, barrier, x, y, batch);
      }
    };
    if constexpr (Tile::kKMajor) {
      gemm::for_each_panel<Tile>(col, k, 0, load_box);
    } else {
      load_box(0, col, k);
    }
  }
};

}  // namespace tc::grouped
