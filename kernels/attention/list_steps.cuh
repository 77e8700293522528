// Turns what mask_survey.cuh has found into the lists of step_lists.cuh, in place: drops the hidden
// steps, and counts the others. A warp takes a list.
#pragma once

#include "attention/problem.cuh"
#include "core/ptx/control.cuh"
#include "core/reduce.cuh"

namespace tc::attention {

template <class Config>
struct ListSteps {
  static constexpr int kLoads = 16;  // in flight: a step of decoding waits for one long list

  int* words;
  u32* tickets;  // or null. Clearing them here saves a launch.
  Int lists, steps, step_lines;

  TC_DEVICE void run() const {
    const int lane = threadIdx.x % kWarpSize;
    const int list = blockIdx.x * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
    ptx::await_earlier_kernels();
    if (list >= lists) return;
    int* entries = words + 2 + list * (steps + kListOverhead);
    int length = 0;
    for (int first = lane; first - lane < steps; first += kLoads * kWarpSize) {
      int found[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        found[i] = first + i * kWarpSize < steps ? entries[first + i * kWarpSize] : -1;
      }
      __syncwarp();  // every lane has read its places
#pragma unroll
      for (const int entry : found) {
        const u32 kept = __ballot_sync(kAllLanes, entry >= 0);
        if (entry >= 0) entries[length + __popc(kept & ((1u << lane) - 1))] = entry;
        length += __popc(kept);
      }
    }
    if (lane < kListOverhead - 1) entries[steps + lane] = 0;
    if (lane == 0) entries[-1] = length;
    if (lane > 0 || list > 0) return;
    words[0] = -step_lines;
    if (tickets != nullptr) *tickets = 0;
  }
};

}  // namespace tc::attention
