// The host twin of core/ptx/early_mma.cuh.
#pragma once

#include "core/convert.cuh"

namespace tc::ptx {

inline void mma_k8(float (&d)[4], u32 a0, u32 a1, u32 b, TC_SITE) {
  static constexpr sim::Product kProduct{sim::Format::kHalf, sim::Format::kHalf, 16, 8, 32};
  sim::require(TC_HAS_INT_WMMA, "mma.sync.m16n8k8", site);  // both came with sm_75
  const u32 wide_a[4] = {a0, a1, 0, 0}, wide_b[2] = {b, 0};
  sim::mma(kProduct, d, wide_a, wide_b, site);
}

template <bool kBKMajor>
void mma_k4(float (&d)[8], u32 a0, u32 a1, u32 b0, u32 b1, TC_SITE) {
  const auto halves = bit_cast<Vector<Half, 8>>(Vector<u32, 4>{a0, a1, b0, b1});
  float own[8], all[kWarpSize][8];
  for (int i = 0; i < 8; ++i) own[i] = widen(halves[i]);
  sim::gather_fragment(all, own, sizeof(own), site);
  // The operands of the lane that holds a row or a column of this lane's product.
  const auto holder = [&](int index) {
    return all[sim::fragment_place((sim::lane & 12) + index % 4 + index / 4 * 16)];
  };
  for (int i = 0; i < 8; ++i) {
    const int row = (sim::lane & 1) + (i & 2) + sim::lane / 16 * 4;
    const int column = (i & 1) + (sim::lane & 2) + (i & 4);
    float sum = 0;
    for (int k = 0; k < 4; ++k) {
      const float b = kBKMajor ? holder(column)[4 + k] : holder(k + (column & 4))[4 + column % 4];
      sum += holder(row)[k] * b;
    }
    d[i] += sum;
  }
}

}  // namespace tc::ptx
