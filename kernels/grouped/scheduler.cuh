// Hands out the tiles of a grouped product to persistent blocks, as each comes free.
//
// Tiles differ in size. Blocks that took them in a fixed order would drift apart, and those that
// need the same weights would no longer meet in the L2 cache. So producers draw tickets from a
// counter, and pass each tile on to their consumers beside its first stage. Who computes a tile
// has no effect on its bits.
#pragma once

#include "core/ptx/cluster.cuh"
#include "gemm/shape.cuh"
#include "grouped/tiles.cuh"

namespace tc::grouped {

// What consumers need of a tile.
struct alignas(16) Job {
  i32 row, rows, col;
};

template <class Config>
struct JobRing : Ring<Config::kStages, Config::kClusterM> {
  // A cluster's first block draws for both. The ring keeps it less than this many tiles ahead.
  static constexpr int kTickets = Config::kStages + 2;

  Job jobs[Config::kStages];
  ptx::Mbarrier delivered[kTickets];
  u32 tickets[kTickets];
  u32 is_dismissed[2];  // in ping-pong: the other warpgroup has found that the jobs have run out

  TC_DEVICE void init(int consumer_warps) {
    is_dismissed[0] = is_dismissed[1] = 0;
    if constexpr (Config::kClusterM > 1) {
#pragma unroll
      for (ptx::Mbarrier& barrier : delivered) ptx::mbarrier_init(barrier, 1);
    }
    Ring<Config::kStages, Config::kClusterM>::init(consumer_warps);
  }

  // The producer calls this before it acquires the stage.
  TC_DEVICE void post(RingPosition<Config::kStages> position, const Job& job) {
    ptx::mbarrier_wait(this->empty[position.stage], position.parity ^ 1);
    jobs[position.stage] = job;
  }

  // A whole consumer warp calls this. The shuffles tell the compiler that its lanes agree.
  TC_DEVICE Job receive(RingPosition<Config::kStages> position) {
    this->await(position);
    Job job = {};
    if (threadIdx.x % kWarpSize == 0) job = jobs[position.stage];
    return {__shfl_sync(kAllLanes, job.row, 0), __shfl_sync(kAllLanes, job.rows, 0),
            __shfl_sync(kAllLanes, job.col, 0)};
  }
};

template <class Config>
struct JobShape : gemm::FixedShape<Config> {
  using Ring = JobRing<Config>;
};

// A producer's place among the jobs. Its first needs no ticket.
template <class Config>
struct Tickets {
  using Shape = JobShape<Config>;
  static constexpr int kCluster = Config::kClusterM;

  JobRing<Config>& ring;
  u32* counter;
  u32 job = blockIdx.x / kCluster, drawn = 0;
  RingPosition<JobRing<Config>::kTickets> slot = {};

  static TC_DEVICE u32 rank() { return blockIdx.x % kCluster; }

  // Called a few steps before a tile ends, so that its loads hide the wait for the counter.
  TC_DEVICE void draw() {
    if (rank() != 0) return;
    drawn = gridDim.x / kCluster + atomicAdd(counter, 1u);
    if constexpr (kCluster > 1) {
      ptx::send_word(&ring.tickets[slot.stage], drawn, ring.delivered[slot.stage], 1);
    }
  }

  TC_DEVICE void advance() {
    job = drawn;
    if constexpr (kCluster > 1) {
      if (rank() != 0) {
        ptx::mbarrier_arrive_expecting(ring.delivered[slot.stage], sizeof(u32));
        ptx::mbarrier_wait(ring.delivered[slot.stage], slot.parity);
        job = ring.tickets[slot.stage];
      }
      slot.advance();
    }
  }
};

}  // namespace tc::grouped
