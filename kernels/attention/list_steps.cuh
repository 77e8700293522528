// Turns what mask_survey.cuh has found into the lists of step_lists.cuh, in place: drops the hidden
// steps, and counts the others. A warp takes a list.
#pragma once

#include "attention/problem.cuh"
#include "core/ptx/control.cuh"
#include "core/reduce.cuh"

namespace tc::attention {

template <class Config>
struct ListSteps {
  int* words;
  Int lists, steps, step_lines;

  TC_DEVICE void run() const {
    const int lane = threadIdx.x % kWarpSize;
    const int list = blockIdx.x * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
    ptx::await_earlier_kernels();
    if (list >= lists) return;
    int* entries = words + 2 + list * (steps + kListOverhead);
    int length = 0;
    for (int first = 0; first < steps; first += kWarpSize) {
      const int entry = first + lane < steps ? entries[first + lane] : -1;
      const u32 kept = __ballot_sync(kAllLanes, entry >= 0);
      __syncwarp();  // every lane has read its place
      if (entry >= 0) entries[length + __popc(kept & ((1u << lane) - 1))] = entry;
      length += __popc(kept);
    }
    if (lane < kListOverhead - 1) entries[steps + lane] = 0;
    if (lane == 0) entries[-1] = length;
    if (lane == 0 && list == 0) words[0] = -step_lines;
  }
};

}  // namespace tc::attention
