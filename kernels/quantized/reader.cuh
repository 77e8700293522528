// Lets the rungs that load through registers read a quantized weight as if it were dense. They
// serve GPUs before sm_80, and activations that are wider than 16 bits.
#pragma once

#include "gemm/tile_reader.cuh"
#include "quantized/dequantize.cuh"
#include "quantized/input.cuh"

namespace tc::gemm {

// Its vectors run along the weight's rows.
template <class Format, bool kTransposed, class T, int kRank, int kOuter, int kDepth, bool kKMajor,
          int kThreads>
struct TileReader<quantized::Input<Format, kTransposed, T, kRank>, kOuter, kDepth, kKMajor, 8,
                  kThreads> : TileShare<T, kOuter, kDepth, kKMajor, 8, kThreads> {
  using Share = TileShare<T, kOuter, kDepth, kKMajor, 8, kThreads>;
  using typename Share::Raw;
  static_assert(kKMajor != kTransposed);

  const quantized::Blocks<Format>& blocks;
  i64 corner, k_next, k_end;

  TC_DEVICE TileReader(const quantized::Input<Format, kTransposed, T, kRank>& input,
                       const Work<kRank>& work, i64 corner)
      : blocks(input.blocks),
        corner(corner),
        k_next(work.k_begin),
        k_end(work.k_begin + work.k_count) {}

  TC_DEVICE void advance() { k_next += kDepth; }

  TC_DEVICE void fetch(Raw (&vectors)[Share::kCount]) const {
    const i64 padded_outer =
        kTransposed ? blocks.blocks_in_band * Format::kColumns : blocks.bands * Format::kRows;
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      const i64 outer = corner + Share::outer(i), k = k_next + Share::k(i);
      vectors[i] = {};
      if (Share::has(i) && outer < padded_outer && k < k_end) {
        vectors[i] = bit_cast<Raw>(
            quantized::read_eight<T>(blocks, kTransposed ? k : outer, kTransposed ? outer : k));
      }
    }
  }
};

}  // namespace tc::gemm
