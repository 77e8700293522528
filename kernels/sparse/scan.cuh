// A scan over the threads of a block.
#pragma once

#include "core/types.cuh"

namespace tc::sparse {

// Joins `own` of the earlier threads. Joining with 0 changes nothing. The whole block calls this.
template <int kThreads, class Int, class Join>
TC_DEVICE Int scan_before(Int own, Join join) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ Int of_warp[kWarps];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const Int earlier = __shfl_up_sync(kAllLanes, own, distance);
    if (lane >= distance) own = join(earlier, own);
  }
  if (lane == kWarpSize - 1) of_warp[warp] = own;
  Int before = __shfl_up_sync(kAllLanes, own, 1);
  if (lane == 0) before = 0;
  __syncthreads();  // every warp's part is written
#pragma unroll
  for (int other = 0; other < kWarps - 1; ++other) {
    if (other < warp) before = join(of_warp[other], before);
  }
  __syncthreads();  // they are read, so another call may follow
  return before;
}

}  // namespace tc::sparse
