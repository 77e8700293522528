// The host twin of core/ptx/cvt_from_fp8.cuh.
#pragma once

#include "core/convert.cuh"

namespace tc::ptx {

inline u32 e4m3s_to_halves(u16 pair, TC_SITE) {
  sim::require(TC_HAS_FP8, "cvt.e4m3x2", site);
  return convert<Half>(E4M3{u8(pair)}).bits | u32(convert<Half>(E4M3{u8(pair >> 8)}).bits) << 16;
}

}  // namespace tc::ptx
