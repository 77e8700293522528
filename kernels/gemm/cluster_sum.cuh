// Adds up a tile whose K was shared among the kBlocks blocks of a cluster, with no second launch
// and no trip through global memory. Each block finishes an equal share of the warps' rows, and
// the other blocks' warps send their sums straight into its shared memory. Every block adds them as
// (0 + 1) + (2 + 3), so results repeat, and A^T A is symmetric. It serves one tile.
#pragma once

#include "core/ptx/cluster.cuh"

namespace tc::gemm {

template <int kBlocks, int kWarps, int kSlabs, int kSlabSums>
struct ClusterSum {
  static constexpr int kOwnWarps = kWarps / kBlocks, kSums = kSlabs * kSlabSums;
  static_assert((kBlocks == 2 || kBlocks == 4) && kWarps % kBlocks == 0 && kSlabSums % 4 == 0);

  Vector<u32, 4> inbox[kOwnWarps][kBlocks - 1][kSums / 4][kWarpSize];
  ptx::Mbarrier delivered;

  // One thread calls this; a fence and a cluster barrier must follow.
  TC_DEVICE void init() {
    ptx::mbarrier_init(delivered, 1);
    ptx::mbarrier_arrive_expecting(delivered, sizeof(inbox));
  }

  // Returns whether this warp now has the totals. If not, it has given its sums away.
  template <class Sum>
  TC_DEVICE bool combine(Sum (&sums)[kSlabs][kSlabSums], u32 warp) {
    const u32 rank = blockIdx.x % kBlocks, owner = warp / kOwnWarps, lane = threadIdx.x % kWarpSize;
    auto& senders = inbox[warp % kOwnWarps];
    if (rank != owner) {
      auto& slot = senders[rank - (rank > owner)];
#pragma unroll
      for (int i = 0; i < kSums; i += 4) {
        const Sum* own = &sums[i / kSlabSums][i % kSlabSums];
        const Vector<Sum, 4> four = {own[0], own[1], own[2], own[3]};
        ptx::send_16_bytes(&slot[i / 4][lane], bit_cast<Vector<u32, 4>>(four), delivered, owner);
      }
      return false;
    }
    ptx::mbarrier_wait(delivered, 0);
    const u32 pair = rank & 2;  // also the slot of this block's partner
#pragma unroll
    for (int i = 0; i < kSums; i += 4) {
      const auto sent = [&](u32 slot) {
        return bit_cast<Vector<Sum, 4>>(senders[slot][i / 4][lane]);
      };
      Sum* own = &sums[i / kSlabSums][i % kSlabSums];
      const auto partner = sent(pair);
#pragma unroll
      for (int j = 0; j < 4; ++j) own[j] += partner[j];
      if constexpr (kBlocks == 4) {
        const auto third = sent(1), fourth = sent(2 - pair);
#pragma unroll
        for (int j = 0; j < 4; ++j) own[j] += third[j] + fourth[j];
      }
    }
    return true;
  }
};

// A block that sums all of K has nothing to add.
template <int kWarps, int kSlabs, int kSlabSums>
struct ClusterSum<1, kWarps, kSlabs, kSlabSums> {
  TC_DEVICE void init() {}
  template <class Sums>
  TC_DEVICE bool combine(Sums&, u32) {
    return true;
  }
};

}  // namespace tc::gemm
