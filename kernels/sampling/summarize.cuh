// The first kernel of sampling: each chunk's greatest logit and its mass.
//
// Blocks share nothing, so that even one row spreads over many SMs.
#pragma once

#include "core/ptx/control.cuh"
#include "sampling/logits.cuh"

namespace tc::sampling {

template <class Config>
struct Summarize {
  using Keys = Order<typename Config::Element>;

  Logits<Config> logits;
  i64 row_blocks;

  TC_DEVICE void run() const {
    const u32 row = blockIdx.x / u32(row_blocks), part = blockIdx.x % u32(row_blocks);
    const u32 chunk = (part * blockDim.x + threadIdx.x) / kTeamLanes;
    const auto position = unflatten(row, logits.shape);
    ptx::await_earlier_kernels();
    const auto own = logits.row(position).read(chunk);
    const auto weigh = Weigher::at(logits.temperature.at(position));

    auto greatest = Keys::kMasked;
    bool has_nan = false;
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      greatest = greater(greatest, Keys::key(own[i]));
      has_nan |= own[i] != own[i];
    }
    const auto top = max_across<kTeamLanes>(has_nan ? Keys::kNan : greatest);

    float mass = 0;
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) mass += weigh(own[i], Keys::logit(top));
    mass = sum_across<kTeamLanes>(mass);
    if (threadIdx.x % kTeamLanes == 0 && chunk < logits.chunks) {
      logits.summaries[row * logits.chunks + chunk] = {top, mass};
    }
  }
};

}  // namespace tc::sampling
