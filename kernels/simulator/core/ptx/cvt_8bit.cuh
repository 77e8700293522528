// The host twin of core/ptx/cvt_8bit.cuh.
#pragma once

#include "core/convert.cuh"

namespace tc::ptx {

inline i32 float_to_int(float x) {
  return x != x ? 0 : i32(fmin(fmax(rint(double(x)), -2147483648.0), 2147483647.0));
}

template <class Fp8>
u16 floats_to_fp8s(float first, float second, TC_SITE) {
  sim::require(TC_HAS_FP8, "cvt.e4m3x2", site);
  return convert<Fp8>(first).bits | convert<Fp8>(second).bits << 8;
}

}  // namespace tc::ptx
