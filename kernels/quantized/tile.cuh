// A quantized weight as the A operand of tensor cores: its tile in shared memory, and the fragments
// that a warp makes of it. Any main loop that takes A from registers can use these.
#pragma once

#include "core/fragment.cuh"
#include "quantized/dequantize.cuh"

namespace tc {

// The element type of such an operand, whose values become T. If kTransposed, K runs down the
// weight's rows, as in the gradient of a linear layer.
template <class Format, class T, bool kTransposed>
struct Quantized {
  T bits;
};

// Whole blocks, a band after another.
template <class F, class T, bool kIsTransposed, int kOuter, int kDepth>
struct alignas(1024) OperandTile<Quantized<F, T, kIsTransposed>, kOuter, kDepth, true> {
  using Format = F;
  static constexpr bool kTransposed = kIsTransposed;
  static constexpr u32 kRows = kTransposed ? kDepth : kOuter;
  static constexpr u32 kColumns = kTransposed ? kOuter : kDepth;
  static constexpr u32 kBands = kRows / F::kRows, kBlocksInBand = kColumns / F::kColumns;
  static constexpr u32 kBandBytes = kBlocksInBand * F::kBytes, kBytes = kBands * kBandBytes;
  static_assert(kRows % F::kRows == 0 && kColumns % F::kColumns == 0);

  u8 bytes[kBytes];

  // The band, and the block in it, that hold (outer, k) of the operand.
  static TC_DEVICE u32 band_of(u32 outer, u32 k) { return (kTransposed ? k : outer) / F::kRows; }
  static TC_DEVICE u32 block_of(u32 outer, u32 k) {
    return (kTransposed ? outer : k) / F::kColumns;
  }
};

// The fragments are at constant distances from `outer`, which share no bit with it within a block.
template <class F, class T, bool kTransposed, int kOuter, int kDepth>
struct FragmentLoader<OperandTile<Quantized<F, T, kTransposed>, kOuter, kDepth, true>, false> {
  using Tile = OperandTile<Quantized<F, T, kTransposed>, kOuter, kDepth, true>;
  using Register = u32;
  static constexpr int kRegisters = 4;

  // A fragment as it is stored.
  struct Raw {
    typename F::Codes codes;
    typename F::Factors factors;
  };

  struct Offsets {
    u32 codes, factors;
  } own;

  TC_DEVICE explicit FragmentLoader(u32 outer)
      : own(offsets(outer, 0, threadIdx.x % kWarpSize / 4, threadIdx.x % 4 * 2)) {}

  TC_DEVICE Raw read(const Tile& tile, u32 outer, u32 k) const {
    constexpr u32 kSwizzled = 3 * 16;
    const Offsets distance = offsets(outer, k, 0, 0);
    const u8* codes =
        tile.bytes + (own.codes ^ (distance.codes & kSwizzled)) + (distance.codes & ~kSwizzled);
    Raw raw;
#pragma unroll
    for (int i = 0; i < F::kWords; ++i) {
      raw.codes[i] = *reinterpret_cast<const u32*>(codes + i * F::kWordStride);
    }
    raw.factors = *reinterpret_cast<const typename F::Factors*>(tile.bytes + own.factors +
                                                                F::kCodeBytes + distance.factors);
    return raw;
  }

  static TC_DEVICE void dequantize(u32 (&a)[4], const Raw& raw) {
    quantized::Dequantizer<F, T>(raw.factors).fragment(a, raw.codes);
    if constexpr (kTransposed) {
      const u32 stored[4] = {a[0], a[2], a[1], a[3]};
#pragma unroll
      for (int j = 0; j < 4; ++j) a[j] = ptx::movmatrix(stored[j]);
    }
  }

  TC_DEVICE void load(u32 (&a)[4], const Tile& tile, u32 outer, u32 k) const {
    dequantize(a, read(tile, outer, k));
  }

 private:
  static TC_DEVICE Offsets offsets(u32 outer, u32 k, u32 lane_row, u32 lane_column) {
    const u32 block =
        Tile::band_of(outer, k) * Tile::kBandBytes + Tile::block_of(outer, k) * F::kBytes;
    const u32 row = (kTransposed ? k : outer) % F::kRows + lane_row;
    const u32 column = (kTransposed ? outer : k) % F::kColumns;
    return {block + F::codes_offset(row, column + lane_column),
            block + F::factors_offset(row, column)};
  }
};

}  // namespace tc
