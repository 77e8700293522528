// Reductions over lanes, a block and a cluster. Every thread takes part, and gets the same bits.
//
// The wider ones work on a State: a summary of some values that starts out empty, and whose
// `across<kLanes>()` merges those of kLanes neighbouring lanes.
#pragma once

#include "core/ptx/cluster.cuh"
#include "core/types.cuh"

namespace tc {

constexpr int kMaxWarps = 32, kMaxCluster = 16;

template <int kLanes, class T>
TC_DEVICE T sum_across(T x) {
#pragma unroll
  for (int flip = kLanes / 2; flip > 0; flip /= 2) x += __shfl_xor_sync(kAllLanes, x, flip);
  return x;
}

// Ignores NaN.
template <int kLanes, class T>
TC_DEVICE T max_across(T x) {
#pragma unroll
  for (int flip = kLanes / 2; flip > 0; flip /= 2) x = max(x, __shfl_xor_sync(kAllLanes, x, flip));
  return x;
}

// Shared memory for one reduction over a block and one over a cluster.
template <class State>
struct Reducer {
  State of_warp[kMaxWarps];
  State of_block[kMaxCluster];
  ptx::Mbarrier delivered;

  TC_DEVICE State across_block(State state) {
    const int lane = threadIdx.x % kWarpSize;
    state = state.template across<kWarpSize>();
    if (lane == 0) of_warp[threadIdx.x / kWarpSize] = state;
    __syncthreads();  // every warp's state is written
    state = lane < blockDim.x / kWarpSize ? of_warp[lane] : State{};
    return state.template across<kMaxWarps>();
  }

  TC_DEVICE void prepare_cluster(int blocks) {
    if (threadIdx.x == 0) {
      ptx::mbarrier_init(delivered, 1);
      ptx::mbarrier_arrive_expecting(delivered, blocks * sizeof(State));
      ptx::fence_mbarrier_init();
    }
  }

  // `state` is the whole block's. Each block sends it to all and waits for all that is sent to it,
  // so none exits while another still needs its memory.
  TC_DEVICE State across_cluster(State state, int rank, int blocks) {
    constexpr int kWords = sizeof(State) / sizeof(u32);
    struct Message {
      u32 words[kWords];
    };
    ptx::cluster_sync_relaxed();  // every block has been through prepare_cluster
    if (threadIdx.x < blocks) {
      const auto message = bit_cast<Message>(state);
      u32* slot = reinterpret_cast<u32*>(&of_block[rank]);
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        ptx::send_word(slot + i, message.words[i], delivered, threadIdx.x);
      }
    }
    ptx::mbarrier_wait(delivered, 0);
    const int source = threadIdx.x % kMaxCluster;
    state = source < blocks ? of_block[source] : State{};
    return state.template across<kMaxCluster>();
  }
};

}  // namespace tc
