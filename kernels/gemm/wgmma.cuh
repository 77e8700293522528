// Rung 6: specialization (sm_90a). One producer thread has TMA fill a ring of stages, while
// consumer warpgroups run wgmma straight from shared memory. Neither waits for the other except
// through the ring. Blocks are persistent, so the next tile's loads overlap this one's epilogue.
//
// The consumers either split each kBlockM x kBlockN tile by rows, or with kPingPong take whole
// tiles in turn, so that one's epilogue runs under the other's products. The blocks of a cluster
// either take neighbouring tiles, each loading part of an operand that they share for all, or
// with kClusterK take turns along the K of one tile, when there are too few tiles to go round.
//
// A Scheduler hands out the work, its Shape sizes it, and Config::Loader fills the stages.
//
// Operands must be contiguous and 16-byte aligned along one axis.
#pragma once

#include "core/ptx/wgmma.cuh"
#include "core/ring.cuh"
#include "gemm/cluster_sum.cuh"
#include "gemm/fitted.cuh"
#include "gemm/pruned_wgmma.cuh"
#include "gemm/stream_k.cuh"
#include "gemm/tma_loader.cuh"
#include "gemm/tma_writer.cuh"

namespace tc::gemm {

template <class Config, class Scheduler>
struct Wgmma {
  using Sum = Accumulator<typename Config::A>;
  using Work = gemm::Work<Config::kRank>;
  using Stage = TmaStage<Config>;
  using Shape = typename Scheduler::Shape;
  static constexpr int kConsumers = Config::kWarpgroups;
  static constexpr int kSharers = Config::kPingPong ? 1 : kConsumers;  // warpgroups on one tile
  static constexpr int kSlabs = Config::kBlockM / kSharers / 64;       // of 64 rows, for each
  static constexpr int kSlabSums = Config::kBlockN / 2;                // for each thread
  using Sums = Sum[kSlabs][kSlabSums];
  using Ring = typename Shape::Ring;
  using Position = typename Ring::Position;
  using TileWriter = TmaWriter<Config, kSlabs, Shape>;

  struct Shared {
    typename TileWriter::Staging staging[kConsumers * 4];
    Ring ring;
    ClusterSum<Config::kClusterK, 4 * kConsumers, kSlabs, kSlabSums> cluster_sum;

    // The stages come last, as a shape may size them at run time.
    TC_DEVICE Stage& stage(Shape shape, Position position) {
      u8* first = reinterpret_cast<u8*>(this + 1);
      return *reinterpret_cast<Stage*>(first + position.stage * shape.stage_bytes());
    }
  };
  static_assert(sizeof(Shared) + Config::kStages * sizeof(Stage) == Config::kSharedBytes);

  static TC_DEVICE int steps_of(const Work& work) {
    return ceil_div<u32>(work.k_count, Config::kBlockK * Config::kClusterK);
  }
  // A block's last step may lie wholly past the end of K, where TMA gives zeros.
  static TC_DEVICE int k_of(const Work& work, int step) {
    return work.k_begin +
           (step * Config::kClusterK + blockIdx.x % Config::kClusterK) * Config::kBlockK;
  }

  static TC_DEVICE void produce(const Problem<Config>& p, const TensorMaps& maps, Shared& shared,
                                Scheduler jobs) {
    const Shape shape = jobs.shape;
    Position position;
    Work work = jobs.job();
    constexpr bool kIsPlain = kSame<typename Config::Loader, TmaLoader<Config>>;
    if constexpr (kIsPlain) {
      // The first loads would miss L2, so ask for them while the last kernel is still draining.
      shape.loader(p, maps, work).prefetch(steps_of(work), [&](int i) { return k_of(work, i); });
    }
    ptx::await_earlier_kernels();
    for (; jobs.has_job(); jobs.advance(), work = jobs.job()) {
      shape.with_loader(p, maps, work, [&](const auto& loader) {
        u32 bytes = Stage::kBytes;
        if constexpr (kIsPlain) bytes = loader.bytes();
        const auto load = [&](int step) {
          loader.load(shared.stage(shape, position), shared.ring.acquire(position, bytes),
                      k_of(work, step));
          position.advance(shape.stages());
        };
        if constexpr (Shape::kIsFitted) {  // it has nine loaders to compile
#pragma unroll 1
          for (int step = 0; step < steps_of(work); ++step) load(step);
        } else {
          for (int step = 0; step < steps_of(work); ++step) load(step);
        }
      });
    }
  }

  template <int kWidth>
  static TC_DEVICE auto& first_sums(Sum (&sums)[kSlabSums]) {
    return reinterpret_cast<Sum(&)[kWidth / 2]>(sums);
  }

  // Starts one step's products for the 64 rows from `row`, and the first kWidth columns.
  template <int kWidth = Config::kBlockN>
  static TC_DEVICE void multiply(Sum (&sums)[kSlabSums], const Stage& stage, u32 row,
                                 bool accumulate) {
    using Instruction = ptx::Wgmma<typename Config::A, typename Config::B, kWidth>;
    using Terms = gemm::Terms<Config::kParts>;
#pragma unroll
    for (int term = 0; term < Terms::kCount; ++term) {
#pragma unroll
      for (int k = 0; k < Config::kBlockK; k += 32 / sizeof(typename Config::A)) {
        Instruction::template run<Config::kAKMajor, Config::kBKMajor>(
            first_sums<kWidth>(sums), stage.a[Terms::a(term)].descriptor(row, k),
            stage.b[Terms::b(term)].descriptor(0, k), accumulate || term > 0 || k > 0);
      }
    }
  }

  // The main loop. A warpgroup that has the tensor cores to itself issues each step while the last
  // is still in flight. Warpgroups that share them do better to wait for each step, and so take
  // turns: on an H100 that is 2% quicker than competing.
  template <int kWidth>
  static TC_DEVICE void sum_tile(Sums& sums, Shared& shared, Shape shape, Position& position,
                                 int steps, u32 row, TileWriter& writer, u32 next_turn) {
    using Own = OwnProducts<Config, kSlabs>;
    constexpr bool kTakesTurns = Own::kExist ? Own::kNeedWait : kSharers > 1;
    [[maybe_unused]] Own own;
    u32 previous = 0;
    int step = 0;
    do {
      shared.ring.await(position);
      const Stage& stage = shared.stage(shape, position);
      if constexpr (Own::kExist) {
        own.template multiply<kWidth>(sums, stage, row, step > 0);
      } else {
        ptx::wgmma_fence();
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          multiply<kWidth>(sums[slab], stage, row + 64 * slab, step > 0);
        }
      }
      ptx::wgmma_commit();
      if constexpr (kTakesTurns) {
        writer.continue_last_tile();
        ptx::wgmma_wait<0>();
        shape.release(shared.ring, position.stage);
      } else {
        ptx::wgmma_wait<1>();
        if (step > 0) shape.release(shared.ring, previous);
        writer.continue_last_tile();
      }
      previous = position.stage;
      position.advance(shape.stages());
    } while (++step < steps);
    pass_turn(next_turn);
    ptx::wgmma_wait<0>();
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) ptx::pin_registers(first_sums<kWidth>(sums[slab]));
    if constexpr (!kTakesTurns) shape.release(shared.ring, previous);
  }

  // The main loop for fp8 and split float32, where tensor cores would add too coarsely. They sum
  // one step at a time; that is scaled and added with ordinary instructions, while the other
  // warpgroup has the tensor cores.
  static TC_DEVICE void sum_tile_promoting(Sums& sums, const Problem<Config>& p, const Work& work,
                                           Shared& shared, Position& position, u32 row,
                                           u32 next_turn) {
    const i64 own_row = work.row + row + threadIdx.x % kWarpgroupSize / kWarpSize * 16 +
                        threadIdx.x % kWarpSize / 4;
#pragma unroll
    for (int i = 0; i < kSlabs * kSlabSums; ++i) sums[i / kSlabSums][i % kSlabSums] = 0;
    for (int step = 0; step < steps_of(work); ++step, position.advance()) {
      // Asked for first, so that they arrive while the products run.
      const int k = k_of(work, step);
      const float scale_b = p.scale_b(work, work.col, k);
      float scales_a[2 * kSlabs];
#pragma unroll
      for (int i = 0; i < 2 * kSlabs; ++i) {
        scales_a[i] = p.scale_a(work, own_row + i / 2 * 64 + i % 2 * 8, k);
      }

      shared.ring.await(position);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        Sum partial[kSlabSums];
        ptx::wgmma_fence();
        multiply(partial, shared.stage({}, position), row + 64 * slab, false);
        ptx::wgmma_commit();
        ptx::wgmma_wait<0>();
        ptx::pin_registers(partial);
        if (slab == kSlabs - 1) shared.ring.release(position.stage);
#pragma unroll
        for (int i = 0; i < kSlabSums; ++i) {
          sums[slab][i] += partial[i] * (scales_a[2 * slab + i / 2 % 2] * scale_b);
        }
        ptx::pin_registers(sums[slab]);
      }
    }
    pass_turn(next_turn);
  }

  // In ping-pong, named barrier 1 + w admits warpgroup w to the ring. Without it, a warpgroup that
  // is a whole lap ahead would take an old phase of a stage for the one it wants.
  static TC_DEVICE void await_turn(u32 warpgroup) {
    ptx::barrier_sync(1 + warpgroup, 2 * kWarpgroupSize);
  }
  static TC_DEVICE void pass_turn(u32 barrier) {
    if (Config::kPingPong && barrier != 0) ptx::barrier_arrive(barrier, 2 * kWarpgroupSize);
  }

  static TC_DEVICE void consume(const Problem<Config>& p, const TensorMaps& maps, Shared& shared,
                                Scheduler jobs, u32 warp) {
    const u32 warpgroup = warp / 4;
    const u32 row = Config::kPingPong ? 0 : warpgroup * kSlabs * 64;
    const Shape shape = jobs.shape;
    TileWriter writer(p.output, maps.out, shared.staging[warp], shape);
    Position position;
    u32 turn = 0;
    ptx::await_earlier_kernels();
    for (; jobs.has_job(); jobs.advance(), turn ^= 1) {
      const Work work = jobs.job();
      if (Config::kPingPong && turn != warpgroup) {
        position.skip(steps_of(work), shape.stages());
        continue;
      }
      if (Config::kPingPong && !jobs.is_first_job()) await_turn(warpgroup);
      Scheduler later = jobs;
      later.advance();
      const u32 next_turn = later.has_job() ? 2 - warpgroup : 0;
      Sums sums;
      ptx::prepare_to_overwrite(sums);
      if constexpr (Config::kPromotes) {
        sum_tile_promoting(sums, p, work, shared, position, row, next_turn);
      } else {
        const int steps = steps_of(work);
        shape.with_width([&](auto width) {
          sum_tile<decltype(width)::kValue>(sums, shared, shape, position, steps, row, writer,
                                            next_turn);
        });
      }
      if constexpr (Scheduler::kSharesTiles) {
        writer.release_registers();
        const u32 own = warp % (4 * kSharers);
        if (jobs.is_share() && !jobs.template combine<4 * kSharers>(sums, own)) continue;
      }
      if (shared.cluster_sum.combine(sums, warp)) {
        writer.write(sums, work.batch, work.row + row + warp % 4 * 16, work.col);
      }
    }
    writer.close();
  }
};

template <template <class> class Scheduler = WholeTiles, class Config, class... Parameters>
TC_DEVICE void wgmma(const Problem<Config>& p, const TensorMaps& maps,
                     const Parameters&... for_scheduler) {
  using Kernel = Wgmma<Config, Scheduler<Config>>;
  constexpr int kConsumerWarps = 4 * Config::kWarpgroups;
  auto& shared = ptx::shared_storage<typename Kernel::Shared>();
  // The shuffle tells the compiler that a warp's lanes agree, and so do not diverge.
  const u32 warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const Scheduler<Config> jobs = {p.schedule, for_scheduler...};
  const auto shape = jobs.shape;

  if (warp == kConsumerWarps && ptx::elect_one()) {
    ptx::prefetch_tensor_map(maps.a);
    ptx::prefetch_tensor_map(maps.b);
    if constexpr (Config::kStoresByTma) ptx::prefetch_tensor_map(maps.out);
    shared.cluster_sum.init();
    shape.init(shared.ring, 4 * Kernel::kSharers);
  }
  // The barriers are ready, in every block that this one will write to.
  if (shape.has_cluster()) {
    ptx::cluster_sync_relaxed();
  } else {
    __syncthreads();
  }

  // Several consumers need more than an equal share of the registers. The producer comes with a
  // whole warpgroup then, which gives most of its share up.
  if (warp >= kConsumerWarps) {
    if constexpr (Config::kWarpgroups > 1) ptx::shrink_registers<Config::kProducerRegisters>();
    if (warp == kConsumerWarps && ptx::elect_one()) {
      Kernel::produce(p, maps, shared, jobs);
    }
  } else {
    if constexpr (Config::kWarpgroups > 1) ptx::grow_registers<Config::kConsumerRegisters>();
    Kernel::consume(p, maps, shared, jobs, warp);
  }

  // A block must outlive its partners' arrivals on its barriers.
  if (shape.has_cluster()) ptx::cluster_sync_relaxed();
}

}  // namespace tc::gemm
