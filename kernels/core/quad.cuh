// Exchanges within a quad: the four lanes that share a row of a tensor core's sums.
#pragma once

#include "core/types.cuh"

namespace tc {

// Lane i of a quad ends with word i of each lane.
TC_DEVICE void transpose_in_quad(Vector<u32, 4>& words) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = threadIdx.x & bit;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & bit) continue;
      const u32 got = __shfl_xor_sync(kAllLanes, is_upper ? words[i] : words[i + bit], bit);
      words[i] = is_upper ? got : words[i];
      words[i + bit] = is_upper ? words[i + bit] : got;
    }
  }
}

}  // namespace tc
