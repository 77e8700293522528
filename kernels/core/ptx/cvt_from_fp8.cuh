// Conversions from 8-bit floats (sm_89). They are exact.
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

// The low byte becomes the low half.
TC_DEVICE u32 e4m3s_to_halves(u16 pair) {
  u32 result;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(pair));
  return result;
}

}  // namespace tc::ptx
