// Gives each pair of a token and a chosen expert its row, among rows that are sorted by expert and
// then by pair. A block serves one expert and reads all the choices twice: first to count, then to
// number its own. So there are no atomics, and the order repeats.
//
// One more block serves the choices that name no expert. Their row is -1.
#pragma once

#include "core/reduce.cuh"
#include "core/space.cuh"
#include "grouped/rows.cuh"

namespace tc::grouped {

template <class Config>
struct SortPairs {
  static constexpr int kBatch = 8;  // loads that a thread has in flight

  Rows<typename Config::Index> choices;
  Length chosen;
  i64 pairs, experts;
  i32 *bounds, *rows;

  // Calls visit(pair, its expert) for a warp's pairs, in order and with all lanes.
  template <class Visit>
  TC_DEVICE void walk(u32 begin, u32 end, Visit visit) const {
    for (u32 first = begin; first < end; first += kBatch * kWarpSize) {
      const u32 own = first + threadIdx.x % kWarpSize;
      i64 found[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const i32 pair = lesser(own + i * kWarpSize, end - 1);
        found[i] = *choices.at(chosen.divide(pair), chosen.remainder(pair));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const u32 pair = own + i * kWarpSize;
        visit(pair, pair < end ? u32(lesser<u64>(found[i], experts)) : ~0u);
      }
    }
  }

  TC_DEVICE void run() const {
    __shared__ i32 lower_of_warp[kMaxWarps], own_of_warp[kMaxWarps];
    const u32 lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    const u32 expert = blockIdx.x, share = ceil_div<u32>(pairs, blockDim.x) * kWarpSize;
    const u32 begin = warp * share, end = lesser<u32>(begin + share, pairs);
    ptx::await_earlier_kernels();

    i32 lower = 0, own = 0;
    walk(begin, end, [&](u32, u32 choice) {
      lower += choice < expert;
      own += choice == expert;
    });
    lower = sum_across<kWarpSize>(lower);
    own = sum_across<kWarpSize>(own);
    if (lane == 0) lower_of_warp[warp] = lower, own_of_warp[warp] = own;
    __syncthreads();  // every warp has counted
    const i32 start =
        sum_across<kWarpSize>(lane < blockDim.x / kWarpSize ? lower_of_warp[lane] : 0);
    if (threadIdx.x == 0) bounds[expert] = start;
    if (own == 0) return;

    i32 next = start + sum_across<kWarpSize>(lane < warp ? own_of_warp[lane] : 0);
    walk(begin, end, [&](u32 pair, u32 choice) {
      const u32 takers = __ballot_sync(kAllLanes, choice == expert);
      const i32 row = next + __popc(takers & ((1u << lane) - 1));
      if (choice == expert) rows[pair] = expert < experts ? row : -1;
      next += __popc(takers);
    });
  }
};

}  // namespace tc::grouped
