// The host twin of core/ptx/quantized.cuh.
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

inline u32 and_xor(u32 word, u32 mask, u32 bits) { return (word & mask) ^ bits; }

template <int kHalf>
u32 both_halves(u32 word) {
  return u16(word >> 16 * kHalf) * 0x10001u;
}

inline u32 movmatrix(u32 pair, TC_SITE) {
  sim::require(TC_HAS_INT_WMMA, "movmatrix", site);  // both came with sm_75
  const int row = sim::lane / 4, column = sim::lane % 4 * 2;
  u32 result = 0;
  for (int i = 0; i < 2; ++i) {
    const u32 mirrored = __shfl_sync(kAllLanes, pair, 4 * (column + i) + row / 2);
    result |= u32(u16(mirrored >> row % 2 * 16)) << 16 * i;
  }
  return result;
}

inline void prefetch_to_l2(const void*, u32, TC_SITE) {
  sim::require(TC_HAS_TMA, "cp.async.bulk.prefetch", site);
}

}  // namespace tc::ptx
