// FlashAttention on Hopper (sm_90a). One producer thread finds tiles and has TMA load them, and
// each consumer warpgroup owns 64 rows. The tensor cores are kept busy in three ways:
//
//  - A warpgroup starts a step's scores together with the weighted values of the step before, and
//    works on the softmax while the second product runs.
//  - With kPingPong, warpgroups start their products in turn, so that one's softmax falls under
//    another's products.
//  - Blocks are persistent, and the steps of all their tiles form one stream: the first step of a
//    tile overlaps the last of the one before, just as any other two do.
//
// For a paged cache the producer loads only the queries. Two more warps follow its tiles, and load
// the keys and the values page by page.
//
// It needs 16-bit elements, in lines that are contiguous and 16-byte aligned.
#pragma once

#include "attention/mask.cuh"
#include "attention/page_loader.cuh"
#include "attention/planes.cuh"
#include "attention/writer.cuh"
#include "core/fragment.cuh"
#include "core/ptx/control.cuh"
#include "core/ptx/wgmma.cuh"
#include "core/ring.cuh"
#include "gemm/tma_loader.cuh"

namespace tc::attention {

struct TensorMaps {
  const ptx::TensorMap &q, &k, &v;
  Planes q_planes, k_planes, v_planes;
};

template <class Config>
struct Wgmma {
  using T = typename Config::Element;
  static constexpr int kN = Config::kBlockN, kStages = Config::kStages;
  static constexpr int kSize = Config::kPaddedSize, kValueSize = Config::kPaddedValueSize;
  static constexpr int kConsumers = Config::kBlockM / 64, kQueryStages = Config::kQueryStages;
  static constexpr bool kPaged = Config::kForm == Form::kPaged;
  using QueryTile = OperandTile<T, 64, kSize, true>;
  using KeyTile = OperandTile<T, kN, kSize, true>;
  using ValueTile = OperandTile<T, kValueSize, kN, false>;

  // A tile's Work is published with its queries, and read until it is written out during the next
  // tile. The producer is then at most kQueryStages + 2 tiles ahead.
  static constexpr u32 kWorkSlots = 8;
  static_assert(kQueryStages + 2 < kWorkSlots);

  struct Shared {
    QueryTile queries[kConsumers][kQueryStages];
    KeyTile keys[kStages];
    ValueTile values[kStages];
    Work works[kWorkSlots];  // one with no steps ends the stream
    Ring<kQueryStages> query_rings[kConsumers];
    Ring<kStages> key_ring, value_ring;
    Ring<2> work_ring;  // with kPaged: tells the loaders of pages that there is another Work
  };
  static_assert(sizeof(Shared) == Config::kSharedBytes);

  // Tiles of unequal length go to whichever block asks first. Without tickets they are dealt
  // forwards and backwards in turn, which evens out lengths that fall steadily.
  static TC_DEVICE u32 next_index(const Schedule& schedule, u32 index) {
    if (schedule.tickets != nullptr) return gridDim.x + atomicAdd(schedule.tickets, 1u);
    return index + 2 * (gridDim.x - index % gridDim.x) - 1;
  }

  template <class Tile, int kCount>
  static TC_DEVICE void load(Tile (&tiles)[kCount], Ring<kCount>& ring,
                             RingPosition<kCount> position, const ptx::TensorMap& map, int row,
                             int plane) {
    gemm::load_tile<1>(tiles[position.stage], map, ring.acquire(position, Tile::kBytes),
                       Tile::kKMajor ? row : 0, Tile::kKMajor ? 0 : row, plane);
  }

  // Loads go in the order of their use: values follow the keys of the next step.
  static TC_DEVICE void produce(const Problem<Config>& p, const TensorMaps& maps, Shared& shared) {
    RingPosition<kQueryStages> query_position;
    RingPosition<kStages> key_position, value_position;
    RingPosition<2> work_position;
    int value_row = 0, value_plane = -1;
    const auto load_values = [&] {
      if (value_plane < 0) return;
      load(shared.values, shared.value_ring, value_position, maps.v, value_row, value_plane);
      value_position.advance();
    };

    u32 tile = 0;
    for (u32 index = blockIdx.x; index < p.schedule.count; index = next_index(p.schedule, index)) {
      Work work;
      if (!p.locate(index, work)) continue;
      // Rows with no keys still need their zeros: they take one step, of keys that do not exist.
      if (work.steps == 0) work.top = 0, work.steps = 1;
      shared.works[tile++ % kWorkSlots] = work;
      const int key_head = p.key_head(work), key_plane = maps.k_planes.of(work.key_batch, key_head);
      const auto load_step = [&](int key) {
        load(shared.keys, shared.key_ring, key_position, maps.k, key, key_plane);
        key_position.advance();
        load_values();
        value_row = key;
      };

      Walk<Config> walk;
      if constexpr (kPaged) {
        shared.work_ring.acquire(work_position, 0);
        work_position.advance();
      } else {
        load_step(walk.first(p, work));
        value_plane = maps.v_planes.of(work.key_batch, key_head);
      }
#pragma unroll 1
      for (int i = 0; i < kConsumers; ++i) {
        load(shared.queries[i], shared.query_rings[i], query_position, maps.q,
             work.first_row + 64 * i, maps.q_planes.of(work.batch, work.head));
      }
      query_position.advance();
#pragma unroll 1
      for (int step = 1; step < work.steps && !kPaged; ++step) load_step(walk.after(p, value_row));
    }
    // Consumers look one step and one tile ahead, so empty ones follow the last.
    if constexpr (!kPaged) shared.key_ring.acquire(key_position, 0);
    load_values();
    shared.works[tile % kWorkSlots].steps = 0;
    for (auto& ring : shared.query_rings) ring.acquire(query_position, 0);
    if constexpr (kPaged) shared.work_ring.acquire(work_position, 0);
  }

  // A warp loads the keys, or the values, of all the block's tiles.
  template <class Tile>
  static TC_DEVICE void load_pages(const Problem<Config>& p, Shared& shared, Tile (&tiles)[kStages],
                                   Ring<kStages>& ring, const ptx::TensorMap& map, Planes planes) {
    // For want of registers, one counts both: loads by kWorkSlots, and the tile's slot below that.
    u32 count = 0;
    const auto position = [&] {
      const u32 loads = count / kWorkSlots;
      return RingPosition<kStages>{loads % kStages, loads / kStages % 2};
    };
    for (;; count += count % kWorkSlots == kWorkSlots - 1 ? 1 - kWorkSlots : 1) {
      shared.work_ring.await({count % 2, count / 2 % 2});
      __syncwarp();  // every lane has seen that phase
      shared.work_ring.release(count % 2);
      const Work& work = shared.works[count % kWorkSlots];
      if (work.steps == 0) break;
#pragma unroll 1
      for (u32 step = 0; step < work.steps;) {
        const PageLoader<Config> loader(p, work, work.top - (step + 1) * kN, planes,
                                        !Tile::kKMajor);
#pragma unroll 1
        do {
          loader.load(step % loader.kSteps, p, work, tiles, ring, position(), map);
          count += kWorkSlots;
        } while (++step % loader.kSteps != 0 && step < work.steps);
      }
    }
    if (Tile::kKMajor && ptx::elect_one()) ring.acquire(position(), 0);
  }

  struct Consumer {
    using Softmax = OnlineSoftmax<Config>;

    const Problem<Config>& p;
    Shared& shared;
    const u32 warp, warpgroup;
    RingPosition<kQueryStages> query_position;
    RingPosition<kStages> key_position, value_position;
    typename Mask<Config>::Scores scores;
    Fragments<float, 1, kValueSize> sums;
    bool has_sums;               // false until a tile's first weighted values overwrite them
    u32 weights[kN / 16][4];     // of the step before
    u32 queries[kSize / 16][4];  // with kQInRegisters

    // Named barrier 1 + w admits warpgroup w to the tensor cores.
    TC_DEVICE void await_turn() const {
      if constexpr (Config::kPingPong) ptx::barrier_sync(1 + warpgroup, 2 * kWarpgroupSize);
    }
    TC_DEVICE void pass_turn() const {
      const u32 next = warpgroup + 1 == kConsumers ? 0 : warpgroup + 1;
      if constexpr (Config::kPingPong) ptx::barrier_arrive(1 + next, 2 * kWarpgroupSize);
    }

    // Returns the number of the tile's steps, once its queries have come.
    TC_DEVICE int await_tile(u32 tile) {
      shared.query_rings[warpgroup].await(query_position);
      const int steps = __shfl_sync(kAllLanes, shared.works[tile % kWorkSlots].steps, 0);
      if constexpr (Config::kQInRegisters) {
        const FragmentLoader<QueryTile, false> loader(warp % 4 * 16);
#pragma unroll
        for (int k = 0; k < kSize; k += 16) {
          loader.load(queries[k / 16], shared.queries[warpgroup][query_position.stage], 0, k);
        }
      }
      return steps;
    }

    TC_DEVICE void start_scores() {
      const KeyTile& keys = shared.keys[key_position.stage];
      await_turn();
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < kSize; k += 16) {
        if constexpr (Config::kQInRegisters) {
          ptx::WgmmaFromRegisters<T, T, kN>::template run<true>(scores.slabs[0], queries[k / 16],
                                                                keys.descriptor(0, k), k > 0);
        } else {
          const QueryTile& tile = shared.queries[warpgroup][query_position.stage];
          ptx::Wgmma<T, T, kN>::template run<true, true>(scores.slabs[0], tile.descriptor(0, k),
                                                         keys.descriptor(0, k), k > 0);
        }
      }
      ptx::wgmma_commit();
    }

    TC_DEVICE void start_sums() {
      const ValueTile& values = shared.values[value_position.stage];
      shared.value_ring.await(value_position);
      ptx::wgmma_fence();
#pragma unroll
      for (int k = 0; k < kN; k += 16) {
        ptx::WgmmaFromRegisters<T, T, kValueSize>::template run<false>(
            sums.slabs[0], weights[k / 16], values.descriptor(0, k), has_sums || k > 0);
      }
      ptx::wgmma_commit();
      has_sums = true;
    }

    TC_DEVICE void finish_sums() {
      ptx::wgmma_wait<0>();
      ptx::pin_registers(sums.slabs[0]);
      shared.value_ring.release(value_position.stage);
      value_position.advance();
    }

    // Leaves the weights of the keys from `key` in `scores`, and adds the step before to `sums`.
    template <bool kHasStepBefore>
    TC_DEVICE void step(Mask<Config>& mask, Softmax& softmax, int key, bool frees_queries) {
      mask.fetch(key);
      start_scores();
      if constexpr (kHasStepBefore) start_sums();
      pass_turn();
      ptx::wgmma_wait<kHasStepBefore>();
      ptx::pin_registers(scores.slabs[0]);
      shared.key_ring.release(key_position.stage);
      key_position.advance();
      if (frees_queries) {
        shared.query_rings[warpgroup].release(query_position.stage);
        query_position.advance();
      }
      mask.apply(scores, key);
      softmax.weigh(scores);
      mask.drop(scores, key);
      ptx::pin_registers(scores.slabs[0]);
      // Waiting for the next keys here also ends the basic block. Otherwise ptxas would move the
      // wait for the sums ahead of the exponentials.
      shared.key_ring.await(key_position);
      if constexpr (kHasStepBefore) finish_sums();
    }

    TC_DEVICE void keep_weights() {
#pragma unroll
      for (int i = 0; i < kN / 16; ++i) {
        scores.template to_operand<T>(weights[i], 0, i);
        ptx::pin_registers(weights[i]);
      }
    }

    TC_DEVICE void write_tile(u32 tile, const Softmax& softmax) {
      const Work& work = shared.works[tile % kWorkSlots];
      mend_rows(p, work, 16 * warp, write_rows(p, work, 16 * warp, sums, softmax));
    }

    TC_DEVICE void run() {
      const float scale = Mask<Config>::remaining_scale(p);
      int steps = await_tile(0);
      if (steps == 0) return;
      if (warpgroup == kConsumers - 1) pass_turn();
      shared.key_ring.await(key_position);
      Softmax softmax(scale);
      u32 tile = 0;
      for (; steps != 0; steps = await_tile(++tile)) {
        const Work& work = shared.works[tile % kWorkSlots];
        Mask<Config> mask(p, work, 16 * warp);
        int key = mask.first_key();
        const Softmax finished = softmax;
        softmax = Softmax(scale);
        if (tile == 0) {
          step<false>(mask, softmax, key, Config::kQInRegisters || steps == 1);
          keep_weights();
        } else {
          step<true>(mask, softmax, key, Config::kQInRegisters || steps == 1);
          keep_weights();
          write_tile(tile - 1, finished);
        }
        has_sums = false;

#pragma unroll 1
        while (--steps != 0) {
          step<true>(mask, softmax, key = mask.next_key(key), !Config::kQInRegisters && steps == 1);
          softmax.rescale(sums);
          ptx::pin_registers(sums.slabs[0]);
          keep_weights();
        }
      }
      await_turn();
      start_sums();
      if (warpgroup != kConsumers - 1) pass_turn();
      finish_sums();
      write_tile(tile - 1, softmax);
    }
  };

  static TC_DEVICE void run(const Problem<Config>& p, const TensorMaps& maps) {
    Shared& shared = ptx::shared_storage<Shared>();
    // The shuffle tells the compiler that a warp's lanes agree, and so do not diverge.
    const u32 warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
    if (warp == 4 * kConsumers && ptx::elect_one()) {
      ptx::prefetch_tensor_map(maps.q);
      ptx::prefetch_tensor_map(maps.k);
      ptx::prefetch_tensor_map(maps.v);
      for (auto& ring : shared.query_rings) ring.init(4);
      shared.key_ring.init(4 * kConsumers);
      shared.value_ring.init(4 * kConsumers);
      if constexpr (kPaged) shared.work_ring.init(2);
    }
    __syncthreads();  // the rings are ready
    ptx::await_earlier_kernels();

    if (warp >= 4 * kConsumers) {
      if constexpr (kConsumers > 1) ptx::shrink_registers<Config::kProducerRegisters>();
      if (warp == 4 * kConsumers && ptx::elect_one()) produce(p, maps, shared);
      if constexpr (kPaged) {
        if (warp == 4 * kConsumers + 1) {
          load_pages(p, shared, shared.keys, shared.key_ring, maps.k, maps.k_planes);
        } else if (warp == 4 * kConsumers + 2) {
          load_pages(p, shared, shared.values, shared.value_ring, maps.v, maps.v_planes);
        }
      }
    } else {
      if constexpr (kConsumers > 1) ptx::grow_registers<Config::kConsumerRegisters>();
      Consumer{p, shared, warp, warp / 4}.run();
    }
  }
};

}  // namespace tc::attention
