// A pass on Hopper (sm_90a). One producer thread finds tiles and has TMA load them, and two
// consumer warpgroups own 64 lines each. Blocks are persistent, so a tile's loads start during the
// tile before.
//
// Each stretch of ordinary arithmetic runs under a product that does not need it: P under dP, dS
// under dV, and the departure of dQ under dK. Small heads take a step in two parts, and start the
// second part's products among the first's. With kOverlapsSteps, a step's first products also
// start before the last of the step before has ended.
//
// With kAddsQueries, dS also goes to shared memory. Each warpgroup multiplies it by the block's
// keys into 64 x 64 of dQ, which TMA adds to memory.
//
// It needs 16-bit elements, in lines that are contiguous and 16-byte aligned.
#pragma once

#include "attention/backward/scorer.cuh"
#include "attention/backward/tiles.cuh"
#include "attention/backward/writer.cuh"
#include "attention/planes.cuh"
#include "core/fragment.cuh"
#include "core/ptx/control.cuh"
#include "core/ptx/wgmma.cuh"
#include "core/ring.cuh"
#include "gemm/tma_loader.cuh"

namespace tc::attention::backward {

struct SideMaps {
  const ptx::TensorMap &qk, &vg;
  Planes qk_planes, vg_planes;
};

template <class Config>
struct Wgmma {
  using T = typename Config::Element;
  using Scores = typename Scorer<Config>::Scores;
  using Notes = typename Problem<Config>::Notes;
  static constexpr int kOwn = Config::kOwn, kStep = Config::kStep, kPart = Config::kPart;
  static constexpr int kSize = Config::kPaddedSize, kValueSize = Config::kPaddedValueSize;
  static constexpr int kParts = kStep / kPart, kWarps = kOwn / 16;
  static constexpr int kStages = Config::kStages, kOwnStages = Config::kOwnStages;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys, kAddsQueries = Config::kAddsQueries;
  static constexpr bool kSumsQk = Config::kSumsQk, kSumsValues = Config::kSumsValues;
  static_assert(kOwn == 128 && (!kAddsQueries || kStep * kSize == 2 * 64 * 64));

  // A tile's Work is published with its lines, and read until its sums are written.
  static constexpr u32 kWorkSlots = 8;
  static_assert(kOwnStages + 2 < kWorkSlots);

  // One warpgroup may write the next step's dS while the other still multiplies this one's.
  struct Exchange {
    SlopeTile<Config> slopes[2];
    float query_sums[kWarps][16 * 64];
  };

  struct Shared {
    Side<Config, kOwn> own[kOwnStages];
    Side<Config, kStep> stages[kStages];
    Choose<kAddsQueries, Exchange, u8> exchange;
    alignas(16) Notes notes[kStages][kStep / 2];
    Work works[kWorkSlots];  // one with negative steps ends the stream
    Ring<kOwnStages> own_ring;
    Ring<kStages> ring;
  };
  static_assert(sizeof(Shared) <= Config::kSharedBytes);

  template <class Tiles>
  static TC_DEVICE void load(Tiles& side, const SideMaps& maps, ptx::Mbarrier& barrier, int batch,
                             int head, int first) {
    gemm::load_tile<1>(side.qk, maps.qk, barrier, first, 0, maps.qk_planes.of(batch, head));
    gemm::load_tile<1>(side.vg, maps.vg, barrier, first, 0, maps.vg_planes.of(batch, head));
  }

  static TC_DEVICE void produce(const Problem<Config>& p, const SideMaps& own_maps,
                                const SideMaps& maps, Shared& shared) {
    constexpr u32 kNoteBytes = kOwnsKeys ? sizeof(shared.notes[0]) : 0;
    RingPosition<kOwnStages> own_position;
    RingPosition<kStages> position;
    u32 tile = 0;
    for (u32 index = blockIdx.x; index < p.schedule.count;
         index = gridDim.x + atomicAdd(p.schedule.tickets + p.pass, 1u)) {
      Work& work = shared.works[tile % kWorkSlots];
      if (!p.locate(index, work)) continue;
      ++tile;
      const Sequence& s = work.sequence;
      Step step = p.first_step(work);
      const auto load_step = [&] {
        auto& barrier = shared.ring.acquire(position, sizeof(shared.stages[0]) + kNoteBytes);
        load(shared.stages[position.stage], maps, barrier, kOwnsKeys ? s.batch : s.key_batch,
             step.head, step.first);
        if constexpr (kOwnsKeys) {
          const Notes* notes = p.notes + p.padded_row(s, step.head, step.first) / 2;
          ptx::tma_load_bytes(shared.notes[position.stage], notes, kNoteBytes, barrier);
        }
        position.advance();
        step = p.after(step, work.streamed_head);
      };

      // A stage is free before the owned lines are.
      if (work.steps > 0) load_step();
      auto& barrier = shared.own_ring.acquire(own_position, sizeof(shared.own[0]));
      load(shared.own[own_position.stage], own_maps, barrier, kOwnsKeys ? s.key_batch : s.batch,
           work.own_head, work.first);
      own_position.advance();
#pragma unroll 1
      for (int left = work.steps - 1; left > 0; --left) load_step();
    }
    shared.works[tile % kWorkSlots].steps = -1;
    shared.own_ring.acquire(own_position, 0);
  }

  struct Consumer {
    using Operands = u32[kPart / 16][4];

    const Problem<Config>& p;
    Shared& shared;
    const u32 warp, warpgroup;
    RingPosition<kOwnStages> own_position;
    RingPosition<kStages> position;
    u32 slope_stage;
    Operands rounded_weights[kParts], rounded_slopes[kParts];
    Fragments<float, 1, kSize> qk_sums;
    Fragments<float, 1, kValueSize> value_sums;
    u32 own_qk[kSize / 16][4], own_vg[kValueSize / 16][4];  // with kOwnInRegisters

    template <int kSteps, class Tile>
    TC_DEVICE void read_own(u32 (&fragments)[kSteps][4], const Tile& tile) const {
      const FragmentLoader<Tile, false> loader(16 * warp);
#pragma unroll
      for (int i = 0; i < kSteps; ++i) loader.load(fragments[i], tile, 0, 16 * i);
    }

    // Each owned line times each streamed one of a part.
    template <int kSteps, class Own, class Streamed>
    TC_DEVICE void start_products(Scores& products, const u32 (&fragments)[kSteps][4],
                                  const Own& own, const Streamed& streamed, int part) const {
#pragma unroll
      for (int i = 0; i < kSteps; ++i) {
        const u64 b = streamed.descriptor(part * kPart, 16 * i);
        if constexpr (Config::kOwnInRegisters) {
          ptx::WgmmaFromRegisters<T, T, kPart>::template run<true>(products.slabs[0], fragments[i],
                                                                   b, i > 0);
        } else {
          const u64 a = own.descriptor(0, 16 * i) + warpgroup * (64 * Own::kPanelBytes / 16);
          ptx::Wgmma<T, T, kPart>::template run<true, true>(products.slabs[0], a, b, i > 0);
        }
      }
    }

    // Adds a part's streamed lines, weighted, to the sums.
    template <int kWidth, class Streamed>
    static TC_DEVICE void start_sums(Fragments<float, 1, kWidth>& sums, const Operands& weights,
                                     const Streamed& streamed, int part) {
#pragma unroll
      for (int k = 0; k < kPart; k += 16) {
        ptx::WgmmaFromRegisters<T, T, kWidth>::template run<false>(
            sums.slabs[0], weights[k / 16], transposed(streamed).descriptor(0, part * kPart + k),
            true);
      }
    }

    static TC_DEVICE void round(Operands& operands, const Scores& scores) {
#pragma unroll
      for (int i = 0; i < kPart / 16; ++i) {
        scores.template to_operand<T>(operands[i], 0, i);
        ptx::pin_registers(operands[i]);
      }
    }

    TC_DEVICE void share_slopes(const Operands& slopes, int part) const {
      auto& tile = shared.exchange.slopes[slope_stage];
      const u32 lane = threadIdx.x % kWarpSize;
      const u32 offset = tile.offset(16 * warp + lane % 16, lane / 16 * 8);
#pragma unroll
      for (int k = 0; k < kPart; k += 16) {
        ptx::stmatrix(tile.at(tile.moved(offset, 0, part * kPart + k)), slopes[k / 16]);
      }
    }

    // The warpgroups divide dQ's rows, or else its columns.
    TC_DEVICE u32 query_row() const { return kStep == 128 ? 64 * warpgroup : 0; }
    TC_DEVICE u32 query_column() const { return kStep == 128 ? 0 : 64 * warpgroup; }

    TC_DEVICE void start_query_sums(Fragments<float, 1, 64>& sums) {
      const auto& slopes = shared.exchange.slopes[slope_stage];
      const auto& keys = transposed(shared.own[own_position.stage].qk);
      slope_stage ^= 1;
      ptx::fence_async_proxy();
      ptx::barrier_sync(1, 2 * kWarpgroupSize);  // dS is complete
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < kOwn; k += 16) {
        ptx::Wgmma<T, T, 64>::template run<false, false>(sums.slabs[0],
                                                         slopes.descriptor(query_row(), k),
                                                         keys.descriptor(query_column(), k), k > 0);
      }
      ptx::wgmma_commit();
    }

    // Each warp sends its own rows, and so waits for no other.
    TC_DEVICE void add_to_queries(Fragments<float, 1, 64>& sums, const Work& work,
                                  Step step) const {
      const int query = step.first + query_row() + warp % 4 * 16;
      const auto target = QuerySums<Config>::of(p, work.sequence, step.head, query, query_column());
      if constexpr (Config::kAddsByTma) {
        float* staged = shared.exchange.query_sums[warp];
        ptx::tma_store_wait_read<0>();
        __syncwarp();  // the last step's sums have left
        QuerySums<Config>{staged}.store(sums);
        ptx::fence_async_proxy();
        __syncwarp();  // these are complete
        if (ptx::elect_one()) {
          ptx::tma_add_floats(target.start, staged, sizeof(shared.exchange.query_sums[0]));
          ptx::tma_store_commit();
        }
      } else {
        target.template store<true>(sums);
      }
    }

    TC_DEVICE void take_step(const Scorer<Config>& scorer, const Work& work, Step step,
                             bool is_first) {
      const auto& own = shared.own[own_position.stage];
      const auto& stage = shared.stages[position.stage];
      typename Scorer<Config>::Part parts[kParts];
      Scores scores[kParts], slopes[kParts];
      Fragments<float, 1, 64> query_sums;
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        parts[i] = scorer.fetch(step, i * kPart, shared.notes[position.stage]);
      }

      shared.ring.await(position);
      ptx::wgmma_fence();
      start_products(scores[0], own_qk, own.qk, stage.qk, 0);
      ptx::wgmma_commit();
      if constexpr (kSumsQk) {
        start_products(slopes[0], own_vg, own.vg, stage.vg, 0);
        ptx::wgmma_commit();
      }
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const bool is_last = i == kParts - 1;
        ptx::wgmma_wait<kSumsQk>();
        ptx::pin_registers(scores[i].slabs[0]);
        if (Config::kOverlapsSteps && i == 0 && !is_first) release_stage();
        const Scores weights = scorer.weigh(scores[i], parts[i]);
        if constexpr (kSumsValues) round(rounded_weights[i], weights);
        if constexpr (kSumsQk) ptx::pin_registers(scores[i].slabs[0]);
        if (kSumsValues || !is_last) {
          ptx::wgmma_fence();
          if constexpr (kSumsValues) start_sums(value_sums, rounded_weights[i], stage.vg, i);
          if (!is_last) start_products(scores[kParts - 1], own_qk, own.qk, stage.qk, i + 1);
          ptx::wgmma_commit();
          ptx::wgmma_wait<1>();
        } else {
          ptx::wgmma_wait<0>();
        }

        if constexpr (kSumsQk) {
          ptx::pin_registers(slopes[i].slabs[0]);
          scorer.differentiate(slopes[i], scores[i], parts[i]);
          round(rounded_slopes[i], slopes[i]);
          if constexpr (kAddsQueries) {
            share_slopes(rounded_slopes[i], i);
            if (is_last) start_query_sums(query_sums);
          }
          ptx::wgmma_fence();
          start_sums(qk_sums, rounded_slopes[i], stage.qk, i);
          if (!is_last) start_products(slopes[kParts - 1], own_vg, own.vg, stage.vg, i + 1);
          ptx::wgmma_commit();
        }
      }
      if constexpr (kAddsQueries) {
        ptx::wgmma_wait<1>();
        ptx::pin_registers(query_sums.slabs[0]);
        add_to_queries(query_sums, work, step);
      }
      position.advance();
      if constexpr (!Config::kOverlapsSteps) finish_sums(true);
    }

    // Of the step before `position`.
    TC_DEVICE void release_stage() {
      __syncwarp();  // every lane has read its notes
      shared.ring.release(position.stage == 0 ? kStages - 1 : position.stage - 1);
    }

    TC_DEVICE void finish_sums(bool holds_stage) {
      ptx::wgmma_wait<0>();
      pin_sums();
      if (holds_stage) release_stage();
    }

    TC_DEVICE void pin_sums() {
      if constexpr (kSumsQk) ptx::pin_registers(qk_sums.slabs[0]);
      if constexpr (kSumsValues) ptx::pin_registers(value_sums.slabs[0]);
    }

    TC_DEVICE void run() {
      static_assert(kParts <= 2);
      for (u32 tile = 0;; ++tile) {
        shared.own_ring.await(own_position);
        const Work& work = shared.works[tile % kWorkSlots];
        // The shuffles tell the compiler that a warp's lanes agree.
        const int steps = __shfl_sync(kAllLanes, work.steps, 0);
        if (steps < 0) break;
        const int first_head = __shfl_sync(kAllLanes, work.streamed_head, 0);
        Step step = {__shfl_sync(kAllLanes, p.first_step(work).first, 0), first_head};
        if constexpr (Config::kListsSteps) {
          step = p.listed_step(__shfl_sync(kAllLanes, work.top, 0), first_head);
        }
        if constexpr (Config::kOwnInRegisters) {
          read_own(own_qk, shared.own[own_position.stage].qk);
          if constexpr (kSumsQk) read_own(own_vg, shared.own[own_position.stage].vg);
        }
        const Scorer<Config> scorer(p, work, 16 * warp);
        qk_sums = {};
        value_sums = {};
        pin_sums();
#pragma unroll 1
        for (int i = 0; i < steps; ++i, step = p.after(step, first_head)) {
          take_step(scorer, work, step, i == 0);
        }
        if constexpr (Config::kOverlapsSteps) finish_sums(steps > 0);
        shared.own_ring.release(own_position.stage);
        own_position.advance();
        if constexpr (kSumsQk) write_qk(p, work, 16 * warp, qk_sums);
        if constexpr (kSumsValues) write_values(p, work, 16 * warp, value_sums);
      }
      if constexpr (kAddsQueries && Config::kAddsByTma) ptx::tma_store_wait_read<0>();
    }
  };

  static TC_DEVICE void run(const Problem<Config>& p, const SideMaps& own_maps,
                            const SideMaps& maps) {
    Shared& shared = ptx::shared_storage<Shared>();
    const u32 warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
    if (warp == kWarps && ptx::elect_one()) {
      ptx::prefetch_tensor_map(maps.qk);
      ptx::prefetch_tensor_map(maps.vg);
      ptx::prefetch_tensor_map(own_maps.qk);
      ptx::prefetch_tensor_map(own_maps.vg);
      shared.own_ring.init(kWarps);
      shared.ring.init(kWarps);
    }
    __syncthreads();  // the rings are ready
    ptx::await_earlier_kernels();

    if (warp >= kWarps) {
      ptx::shrink_registers<24>();
      if (warp == kWarps && ptx::elect_one()) produce(p, own_maps, maps, shared);
    } else {
      ptx::grow_registers<240>();
      Consumer{p, shared, warp, warp / 4}.run();
    }
  }
};

}  // namespace tc::attention::backward
