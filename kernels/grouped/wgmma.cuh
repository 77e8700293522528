// Groups of rows, each times its own weights, on the wgmma rung's main loop (sm_90a).
//
// It computes the transpose. The weights are wgmma's A, kBlockM of the result's columns, and up to
// kBlockN rows are its B, since an instruction's width can follow a group's size in steps of 16.
// So a group of three rows only streams its weights, and a large one wastes no part of a tile.
//
// Two consumers split a tile by columns, or play ping-pong. The two blocks of a cluster take
// neighbouring columns, and each loads half of the rows for both. With kGates, a group's weights
// are those of a gate and then as many more, and the result is activate(first) * second.
//
// The rows must be contiguous along K, and every operand aligned to 16 bytes.
#pragma once

#include "gemm/wgmma.cuh"
#include "grouped/writer.cuh"

namespace tc::grouped {

template <class Config>
struct Problem {
  Tiles tiles;
  u32* counters;
  i64 counter;
  i64 steps;
  i64 batch_step;  // from one group's weights to the next, along their map's third axis
  typename Config::Output output;
};

template <class Config>
struct Wgmma {
  using Loop = gemm::Wgmma<Config, Tickets<Config>>;
  using Shared = typename Loop::Shared;
  using Stage = typename Loop::Stage;
  using Weights = typename Config::Weights;
  static constexpr int kCluster = Config::kClusterM;
  static constexpr int kColumns = Config::kBlockM / (Config::kGates ? 2 : 1);  // of the result
  static constexpr int kStepsAhead = 3;  // at which the next ticket is drawn

  template <bool kStreams>
  static TC_DEVICE void load_weights(Stage& stage, const ptx::TensorMap& map,
                                     ptx::Mbarrier& barrier, int col, int columns, int k, int batch,
                                     int batch_step) {
#pragma unroll
    for (int slab = 0; slab < Config::kBlockM / 64; ++slab) {
      const int first = Config::kGates ? slab / 2 * 64 + slab % 2 * columns : slab * 64;
      Weights::template load<kStreams>(stage.a[0], slab, map, barrier, col + first, k, batch,
                                       batch_step);
    }
  }

  // The last box may run on into the next group, whose sums are not stored.
  static TC_DEVICE void load_rows(Stage& stage, const ptx::TensorMap& map, ptx::Mbarrier& barrier,
                                  int row, int rows, int k) {
#pragma unroll
    for (int box = 0; box < Config::kBlockN / Config::kBoxRows; box += kCluster) {
      const int line = (box + Tickets<Config>::rank()) * Config::kBoxRows;
      if (line >= rows) break;
      gemm::for_each_panel<typename Stage::TileB>(row, k, line, [&](u32 offset, int x, int y) {
        if constexpr (kCluster == 1) {
          ptx::tma_load(stage.b[0].at(offset), map, barrier, x, y, 0);
        } else {
          ptx::tma_load_multicast(stage.b[0].at(offset), map, barrier, x, y, 0, 0b11);
        }
      });
    }
  }

  static TC_DEVICE void produce(const Problem<Config>& p, const ptx::TensorMap& rows,
                                const ptx::TensorMap& weights, Shared& shared) {
    const int steps = p.steps, columns = p.output.n;
    typename Loop::Position position;
    ptx::await_earlier_kernels();
    for (Tickets<Config> tickets = {shared.ring, p.counters + p.counter};; tickets.advance()) {
      const Tile tile = p.tiles.template locate<Config::kBlockN>(tickets.job);
      const int col = (tile.column * kCluster + tickets.rank()) * kColumns;
      shared.ring.post(position, {tile.row, tile.rows, col});
      if (tile.rows == 0) break;
      const int batch = tile.group * int(p.batch_step);
      const u32 lines = ceil_div<u32>(tile.rows, Config::kBoxRows) * Config::kBoxRows;
      const u32 bytes = Weights::kBytes + lines * Stage::TileB::kLineBytes;
#pragma unroll 1
      for (int step = 0; step < steps; ++step, position.advance()) {
        Stage& stage = shared.stage({}, position);
        ptx::Mbarrier& barrier = shared.ring.acquire(position, bytes);
        const int k = step * Config::kBlockK;
        if (Config::kStreams && tile.is_alone) {
          load_weights<true>(stage, weights, barrier, col, columns, k, batch, p.batch_step);
        } else {
          load_weights<false>(stage, weights, barrier, col, columns, k, batch, p.batch_step);
        }
        load_rows(stage, rows, barrier, tile.row, tile.rows, k);
        if (step == greater(steps - kStepsAhead, 0)) tickets.draw();
      }
    }
    shared.ring.acquire(position, 0);  // an empty stage brings the news
  }

  static TC_DEVICE void consume(const Problem<Config>& p, Shared& shared, u32 warpgroup) {
    const u32 first_line = Config::kPingPong ? 0 : warpgroup * Loop::kSlabs * 64;
    const u32 other = 1 - warpgroup;
    const int steps = p.steps;
    typename Loop::TileWriter writer(p.output, shared.staging + 4 * warpgroup);
    typename Loop::Position position;
    ptx::await_earlier_kernels();
    for (bool waits = warpgroup != 0;; waits = true) {
      if (Config::kPingPong && waits) {
        Loop::await_turn(warpgroup);
        if (__shfl_sync(kAllLanes, shared.ring.is_dismissed[warpgroup], 0)) return;
        position.skip(steps);
      }
      const Job job = shared.ring.receive(position);
      if (job.rows == 0) break;
      typename Loop::Sums sums;
      ptx::prepare_to_overwrite(sums);
      gemm::with_constant<kRowUnit, Config::kBlockN, kRowUnit>(job.rows, [&](auto width) {
        Loop::template sum_tile<decltype(width)::kValue>(sums, shared, {}, position, steps,
                                                         first_line, writer, 1 + other);
      });
      writer.write(sums, job.row, job.rows, job.col + first_line / (Config::kBlockM / kColumns));
    }
    if constexpr (Config::kPingPong) {
      if (threadIdx.x % kWarpgroupSize == 0) shared.ring.is_dismissed[other] = 1;
      Loop::await_turn(other);  // unlike passing the turn, this orders the write
    }
  }
};

template <class Config>
TC_DEVICE void wgmma(const Problem<Config>& p, const ptx::TensorMap& rows,
                     const ptx::TensorMap& weights) {
  using Kernel = Wgmma<Config>;
  constexpr int kConsumerWarps = 4 * Config::kWarpgroups;
  auto& shared = ptx::shared_storage<typename Kernel::Shared>();
  const u32 warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp == kConsumerWarps && ptx::elect_one()) {
    ptx::prefetch_tensor_map(rows);
    ptx::prefetch_tensor_map(weights);
    shared.ring.init(4 * Kernel::Loop::kSharers);
  }
  __syncthreads();                                                  // the ring is ready
  if constexpr (Kernel::kCluster > 1) ptx::cluster_sync_relaxed();  // and so is the partner's

  if (warp >= kConsumerWarps) {
    ptx::shrink_registers<40>();
    if (warp == kConsumerWarps && ptx::elect_one()) Kernel::produce(p, rows, weights, shared);
  } else {
    ptx::grow_registers<232>();
    Kernel::consume(p, shared, warp / 4);
  }
  // A block must outlive its partner's arrivals on its barriers.
  if constexpr (Kernel::kCluster > 1) ptx::cluster_sync_relaxed();
}

}  // namespace tc::grouped
