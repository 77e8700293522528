// Conversions from float32 on the way to 8 bits. All round to nearest even, and saturate.
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

// NaN becomes 0.
TC_DEVICE i32 float_to_int(float x) {
  i32 result;
  asm("cvt.rni.s32.f32 %0, %1;" : "=r"(result) : "f"(x));
  return result;
}

// Needs sm_89. NaN stays NaN. The first is the low byte.
template <class Fp8>
TC_DEVICE u16 floats_to_fp8s(float first, float second) {
  u16 result;
  if constexpr (kSame<Fp8, E4M3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(result) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(result) : "f"(second), "f"(first));
  }
  return result;
}

}  // namespace tc::ptx
