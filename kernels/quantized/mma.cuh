// The parts that the mma rung's main loop uses when A is a quantized weight. Its fragments come
// from tile.cuh.
#pragma once

#include "core/ptx/mma.cuh"
#include "gemm/tile_reader.cuh"
#include "quantized/input.cuh"
#include "quantized/tile.cuh"

namespace tc {

template <class Format, class T, bool kTransposed>
struct ptx::Mma<Quantized<Format, T, kTransposed>, T> : ptx::Mma<T, T> {};

// A tile's part of each band is one run of bytes, which the threads share out in order. Past an
// edge they give zeros, which are scales of 0.
template <class Format, class T, bool kTransposed, int kRank, int kOuter, int kDepth, int kVector,
          int kThreads>
struct gemm::TileReader<
    quantized::Input<Format, kTransposed, Quantized<Format, T, kTransposed>, kRank>, kOuter, kDepth,
    true, kVector, kThreads> {
  using A = Quantized<Format, T, kTransposed>;
  using Tile = OperandTile<A, kOuter, kDepth, true>;
  static constexpr int kPerBand = ceil_div<int>(Tile::kBandBytes, 16 * kThreads);
  static constexpr int kCount = Tile::kBands * kPerBand;

  const u8* first;  // this thread's first vector
  i64 band_bytes;
  int bands_left, blocks_left;

  TC_DEVICE TileReader(const quantized::Input<Format, kTransposed, A, kRank>& input,
                       const Work<kRank>& work, i64 corner) {
    const u32 band = Tile::band_of(corner, work.k_begin);
    const u32 block = Tile::block_of(corner, work.k_begin);
    first = input.blocks.at(band, block) + 16 * threadIdx.x;
    band_bytes = input.blocks.blocks_in_band * Format::kBytes;
    bands_left = input.blocks.bands - band;
    blocks_left = input.blocks.blocks_in_band - block;
  }

  TC_DEVICE void advance() {
    first += kTransposed ? Tile::kBands * band_bytes : Tile::kBandBytes;
    if constexpr (kTransposed) {
      bands_left -= Tile::kBands;
    } else {
      blocks_left -= Tile::kBlocksInBand;
    }
  }

  TC_DEVICE void copy_async(Tile& tile, int i, i64) const {
    const int band = i / kPerBand, distance = i % kPerBand * 16 * kThreads;
    const u32 place = distance + 16 * threadIdx.x;
    if (distance + 16 * kThreads > Tile::kBandBytes && place >= Tile::kBandBytes) return;
    const int block = Tile::kBlocksInBand == 1 ? 0 : place / Format::kBytes;
    const bool exists = band < bands_left && block < blocks_left;
    ptx::cp_async(tile.bytes + band * Tile::kBandBytes + place,
                  first + band * band_bytes + distance, exists ? 16 : 0);
  }
};

}  // namespace tc
