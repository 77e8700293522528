// The arithmetic of quantizing: a block's largest finite magnitude, its scale, and the 8-bit
// values.
//
// An H100 has about 29 instructions for each 16-bit element that it can read and write. A division
// and a rounding in software would take more than that.
#pragma once

#include "core/convert.cuh"
#include "core/ptx/cvt_8bit.cuh"

namespace tc::quantize {

// The multiplication turns an infinity into NaN, which fmaxf ignores.
TC_DEVICE float with_finite(float peak, float x) { return fmaxf(peak, fabsf(fmaf(x, 0.0f, x))); }

template <class Target>
class Scaling {
  static constexpr int kLargest = kSame<Target, E4M3> ? 448 : kSame<Target, E5M2> ? 57344 : 127;

  // A tiny scale is enlarged, and the elements with it, or remainders would flush to zero.
  float boost, divisor, reciprocal;

 public:
  // The floor is the smallest normal float32: a subnormal scale would flush to zero.
  static TC_DEVICE float scale_for(float peak) {
    return peak == 0 ? 1.0f : fmaxf(peak / kLargest, 0x1p-126f);
  }

  static TC_DEVICE Scaling by(float scale) {
    Scaling scaling;
    scaling.boost = scale < 0x1p-40f ? 0x1p90f : 1.0f;
    scaling.divisor = scale * scaling.boost;
    scaling.reciprocal = 1.0f / scaling.divisor;
    return scaling;
  }

  // x / scale, correctly rounded, since the reciprocal is (Markstein's correction). The excess of
  // an infinity is NaN, which fminf replaces. These signs keep that of a zero.
  TC_DEVICE float divide(float x) const {
    const float boosted = x * boost, estimate = boosted * reciprocal;
    const float excess = fminf(fmaf(estimate, divisor, -boosted), 0x1p120f);
    return fmaf(-excess, reciprocal, estimate);
  }

  // As whole words: the compiler would take a vector of bytes apart and put it together again.
  template <int kCount>
  static TC_DEVICE Words<kCount> round(const Vector<float, kCount>& x) {
    if constexpr (kCount == 1) {
      return u8(round_pair(x[0], 0.0f));
    } else if constexpr (kCount == 2) {
      return u16(round_pair(x[0], x[1]));
    } else {
      Words<kCount> words;
#pragma unroll
      for (int i = 0; i < kCount; i += 4) {
        words[i / 4] =
            __byte_perm(round_pair(x[i], x[i + 1]), round_pair(x[i + 2], x[i + 3]), 0x5410);
      }
      return words;
    }
  }

 private:
  // In the two low bytes.
  static TC_DEVICE u32 round_pair(float first, float second) {
    if constexpr (kIsInteger<Target>) {
      const auto rounded = [](float x) {
        return lesser(greater(ptx::float_to_int(x), -kLargest), +kLargest);
      };
      return __byte_perm(rounded(first), rounded(second), 0x40);
    } else if constexpr (TC_HAS_FP8) {
      return ptx::floats_to_fp8s<Target>(first, second);
    } else {
      return convert<Target>(first).bits | convert<Target>(second).bits << 8;
    }
  }
};

}  // namespace tc::quantize
