// Turns codes into values, in registers. Both ways give the same bits: the scale is converted to T,
// and (code - zero) x scale is rounded once.
#pragma once

#include "core/convert.cuh"
#include "core/ptx/compat/pairs.cuh"
#include "core/ptx/quantized.cuh"
#include "quantized/format.cuh"

namespace tc::quantized {

// Makes A fragments of 16-bit floats, two values to an instruction. Needs sm_80.
template <class Format, class T>
struct Dequantizer {
  static constexpr bool kIsHalf = kSame<T, Half>;
  static constexpr int kMantissaBits = kIsHalf ? 10 : 7, kBias = kIsHalf ? 15 : 127;
  static constexpr u32 kBoth = 0x10001, kSigns = 0x8000 * kBoth;
  template <int kExponent>
  static constexpr u32 kPowerOfTwo = (kBias + kExponent << kMantissaBits) * kBoth;
  // Its last bit counts ones, so that an OR adds a small integer to it.
  static constexpr u32 kMagic = kPowerOfTwo<kMantissaBits>;

  u32 scales[2], offsets[2];  // of the lane's two rows, each in both halves

  TC_DEVICE explicit Dequantizer(typename Format::Factors factors) {
    u32 both = factors[0];
    if constexpr (!kSame<T, typename Format::Scale>) {
      const auto stored = bit_cast<Vector<typename Format::Scale, 2>>(both);
      both = bit_cast<u32>(convert_vector<T>(convert_vector<float>(stored)));
    }
    spread(scales, both);
    if constexpr (Format::kHasZeros) spread(offsets, factors[1] | kMagic | kSigns);
  }

  TC_DEVICE void fragment(u32 (&a)[4], typename Format::Codes codes) const {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int place = j % Format::kPerWord * Format::kBits;
      a[j] = multiply(unscaled(codes[j / Format::kPerWord], place, j % 2), scales[j % 2]);
    }
  }

 private:
  static TC_DEVICE void spread(u32 (&rows)[2], u32 both) {
    rows[0] = ptx::both_halves<0>(both);
    rows[1] = ptx::both_halves<1>(both);
  }
  static TC_DEVICE u32 add(u32 a, u32 b) { return ptx::fma_pairs<T>(a, kPowerOfTwo<0>, b); }
  static TC_DEVICE u32 multiply(u32 a, u32 b) { return ptx::fma_pairs<T>(a, b, kSigns); }
  static TC_DEVICE u32 moved(u32 word, int from, int to) {
    return to >= from ? word << (to - from) : word >> (from - to);
  }

  // The exact values of the two codes from bit `place` of each half.
  TC_DEVICE u32 unscaled(u32 word, int place, int row) const {
    if constexpr (Format::kKind == Kind::kInt4) {
      return add(ptx::and_xor(word >> place, 0xf * kBoth, kMagic), offsets[row]);
    } else if constexpr (Format::kKind == Kind::kInt8 && kIsHalf) {
      constexpr u32 kZero = kMagic | 0x80 * kBoth;
      return add(ptx::and_xor(word >> place, 0xff * kBoth, kZero), kZero | kSigns);
    } else if constexpr (Format::kKind == Kind::kInt8) {
      // Only seven bits fit beside 128. The sign bit lands in the exponent, and makes it 256.
      return add(ptx::and_xor(word >> place, 0x7f * kBoth, kMagic),
                 ptx::and_xor(word >> place, 0x80 * kBoth, kMagic | kSigns));
    } else {
      // A small float's bits, placed in a T, are too small by the difference of the biases.
      constexpr bool kIsFp8 = Format::kKind == Kind::kFp8;
      constexpr int kLowest = kMantissaBits - (kIsFp8 ? 3 : 1), kSign = Format::kBits - 1;
      constexpr u32 kMagnitudes = ((1 << kSign) - 1 << kLowest) * kBoth;
      const u32 signs = moved(word, place + kSign, 15) & kSigns;
      const u32 bits = ptx::and_xor(moved(word, place, kLowest), kMagnitudes, signs);
      return multiply(bits, kPowerOfTwo<kBias - (kIsFp8 ? 7 : 1)>);
    }
  }
};

template <Kind kKind>
TC_DEVICE float value_of(u32 code) {
  if constexpr (kKind == Kind::kFp8) {
    return widen(E4M3{u8(code)});
  } else if constexpr (kKind == Kind::kMxfp4) {
    return widen(Half{u16((code & 8) << 12 | (code & 7) << 9)}) * 16384.0f;
  } else {
    return i8(code);
  }
}

// Eight neighbours in a row, from a multiple of 8, as any float type and on any GPU.
template <class T, class Format>
TC_DEVICE Vector<T, 8> read_eight(const Blocks<Format>& blocks, i64 row, i64 column) {
  const u8* block = blocks.at(u64(row) / Format::kRows, u64(column) / Format::kColumns);
  const u32 r = u64(row) % Format::kRows, c = u64(column) % Format::kColumns;
  const u32 lower = r / 8 % 2, j = c / 8 % 2 * 2 + lower;
  const auto words = *reinterpret_cast<const Vector<u32, 4>*>(
      block + Format::codes_offset(r, c) + j / Format::kPerWord * Format::kWordStride);
  const auto factors = *reinterpret_cast<const typename Format::Factors*>(
      block + Format::kCodeBytes + Format::factors_offset(r, c));

  const float scale = widen(convert<T>(typename Format::Scale{u16(factors[0] >> 16 * lower)}));
  float zero = 0;
  if constexpr (Format::kHasZeros) zero = u16(factors[1] >> 16 * lower);
  Vector<float, 8> values;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const u32 code = words[i / 2] >> (i % 2 * 16 + j % Format::kPerWord * Format::kBits);
    values[i] = (value_of<Format::kKind>(code % (1 << Format::kBits)) - zero) * scale;
  }
  return convert_vector<T>(values);
}

}  // namespace tc::quantized
