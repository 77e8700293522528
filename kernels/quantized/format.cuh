// How a quantized weight lies in memory, on every GPU. ops/_quantized/_layout.py is its twin.
//
// The matrix is padded and cut into blocks of 64 rows and 128 columns, which follow one another
// along a band of rows. A block holds its codes and then their factors, so loading one is a plain
// copy, and a lane reads all that it needs for an A fragment of 16 x 16 as one word of 4-bit codes,
// or two of 8-bit codes.
#pragma once

#include "core/types.cuh"

namespace tc::quantized {

enum class Kind { kInt4, kInt8, kFp8, kMxfp4 };

// A value is (code - zero) x scale. kGroupSize columns of a row, from 16 to 128, share the last
// two.
template <Kind kCodeKind, int kGroupSize, class ScaleType>
struct Format {
  using Scale = ScaleType;
  static constexpr Kind kKind = kCodeKind;
  static constexpr bool kHasZeros = kKind == Kind::kInt4;
  static constexpr u32 kBits = kKind == Kind::kInt4 || kKind == Kind::kMxfp4 ? 4 : 8;
  static constexpr u32 kRows = 64, kColumns = 128, kGroup = kGroupSize;

  // A lane's part of a fragment, as in ptx/mma.cuh. Register j is made of word j / kPerWord: each
  // half of that word has one of its two codes, from bit kBits (j % kPerWord).
  static constexpr u32 kWords = kBits / 4, kPerWord = 4 / kWords;
  using Codes = Vector<u32, kWords>;
  // The scales and then any zeros of rows r and r + 8, in the two halves of a word.
  using Factors = Vector<u32, 1 + kHasZeros>;

  static constexpr u32 kWordStride = 512;  // between the words of Codes
  static constexpr u32 kCodeBytes = kRows * kColumns * kBits / 8;
  static constexpr u32 kBytes = kCodeBytes + kRows / 2 * (kColumns / kGroup) * sizeof(Factors);

  // The order is (16 rows, 64 columns, word, row of 8, 16 columns, lane of a quad). A quad's 16
  // bytes are swizzled, so that a warp reads one fragment from shared memory without conflicts, and
  // four from global memory as one run.
  static TC_DEVICE u32 codes_offset(u32 row, u32 column) {
    const u32 unit = (row / 16 * 2 + column / 64) * kWords * kWordStride;
    return unit + row % 8 * 64 + (column / 16 % 4 ^ row % 8 / 2) * 16 + column % 8 / 2 * 4;
  }

  // From kCodeBytes on, the order is (16 rows, group, row of 8).
  static TC_DEVICE u32 factors_offset(u32 row, u32 column) {
    return ((row / 16 * (kColumns / kGroup) + column / kGroup) * 8 + row % 8) * sizeof(Factors);
  }
};

// A matrix in global memory. The bands of several experts follow one another.
template <class Format, class Byte = const u8>
struct Blocks {
  Byte* data;
  i64 bands, blocks_in_band;  // of one matrix

  TC_DEVICE Byte* at(i64 band, i64 block) const {
    return data + (band * blocks_in_band + block) * Format::kBytes;
  }
};

}  // namespace tc::quantized
