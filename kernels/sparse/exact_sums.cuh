// Sums of floats that do not depend on the order of their terms, because they are integer sums.
//
// The exponents from some `top` downwards are cut into bands, and each sum has a 64-bit word for
// each band. A term adds its whole mantissa, shifted, to the word of its band. Bands are narrow
// enough that no word can overflow. A plane holds one band's words for all the sums.
#pragma once

#include "core/types.cuh"

namespace tc::sparse {

// Exponents are biased, as they are stored.
template <class Real>
struct Format {
  static constexpr bool kIsFloat = kSame<Real, float>;
  using Bits = Choose<kIsFloat, u32, u64>;
  static constexpr int kFraction = kIsFloat ? 23 : 52, kBias = kIsFloat ? 127 : 1023;
  static constexpr int kNotFinite = 2 * kBias + 1;
  // The low bits of a mantissa that are a term of their own, since it would not fit in a word.
  static constexpr int kLowBits = kIsFloat ? 0 : 27;

  static TC_DEVICE Bits magnitude(Real x) { return bit_cast<Bits>(x) << 1 >> 1; }
  // A subnormal has the steps of the smallest normal number.
  static TC_DEVICE int exponent(Real x) { return greater(int(magnitude(x) >> kFraction), 1); }
};

template <class Real>
struct ExactSums {
  using F = Format<Real>;
  enum : u64 { kPositive = 1, kNegative = 2 };  // infinities; NaN is both

  u64* words;
  i64 plane_stride;
  i64 band, band_magic;  // its width in exponents, at most 30, and ceil(2^16 / band)

  // For terms that lie up to `depth` exponents below the top.
  TC_DEVICE int planes_for(int depth) const { return (depth + F::kLowBits) / int(band) + 1; }

  // `top` is at least the exponent of each term of this sum. What lies below the planes is lost.
  TC_DEVICE void add(i64 index, Real term, int top, int planes) const {
    const auto magnitude = F::magnitude(term);
    const int exponent = F::exponent(term), depth = top - exponent;
    const auto mantissa = magnitude - (decltype(magnitude)(exponent - 1) << F::kFraction);
    const auto add_piece = [&](u32 piece, u32 depth) {
      const u32 plane = depth * u32(band_magic) >> 16;
      if (piece == 0 || plane >= u32(planes)) return;
      const int weight = (term < 0 ? -1 : 1) * (1 << ((plane + 1) * u32(band) - 1 - depth));
      atomicAdd(words + plane * plane_stride + index, u64(i64(int(piece)) * weight));
    };
    add_piece(mantissa >> F::kLowBits, depth);
    if constexpr (F::kLowBits > 0) {
      add_piece(mantissa & ((1 << F::kLowBits) - 1), depth + F::kLowBits);
    }
  }

  // Takes the place of add() for every term of a sum whose top is kNotFinite.
  TC_DEVICE void note_not_finite(i64 index, Real term) const {
    const u64 kinds = term != term ? kPositive | kNegative : term < 0 ? kNegative : kPositive;
    if (F::exponent(term) == F::kNotFinite) atomicOr(words + index, kinds);
  }

  TC_DEVICE Real total(i64 index, int top, int planes) const {
    if (top == F::kNotFinite) {
      const float infinity = bit_cast<float>(0x7f800000u);
      const u64 kinds = words[index];
      return (kinds & kPositive ? infinity : 0) - (kinds & kNegative ? infinity : 0);
    }
    const double step = bit_cast<double>(u64(1023 - band) << 52);
    double sum = 0;
#pragma unroll 4
    for (int plane = planes - 1; plane >= 0; --plane) {
      sum = fma(sum, step, double(i64(words[plane * plane_stride + index])));
    }
    return ldexp(sum, top - F::kBias - F::kFraction + F::kLowBits - int(band - 1));
  }
};

}  // namespace tc::sparse
