// FlashAttention on the tensor cores of any GPU. Each warp owns kSlabs x 16 rows, and its weights
// go from one mma.sync to the next without leaving registers.
//
// Keys and values have kStages buffers each, which are refilled in turn: the values while the keys
// are multiplied, and the other way round. Decoding is the same loop with one slab of packed heads,
// more stages, and the keys split among many small blocks.
//
// In latent attention the values are the first columns of the keys, so one buffer serves for both.
//
// It needs 16-bit queries, and lines that are contiguous and 16-byte aligned.
#pragma once

#include "attention/fp8_products.cuh"
#include "attention/line_copier.cuh"
#include "attention/mask.cuh"
#include "attention/shares.cuh"
#include "attention/volta_products.cuh"
#include "attention/writer.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention {

template <class Config>
struct Mma {
  using Tiles = WarpTiles<Config>;
  using Multiplier = Choose<Problem<Config>::kIsFp8, Fp8Products<Config>,
                            Choose<TC_HAS_INT_WMMA, Products<Config>, VoltaProducts<Config>>>;
  using QueryTile = typename Tiles::QueryTile;
  using KeyTile = typename Tiles::KeyTile;
  using ValueTile = typename Tiles::ValueTile;
  using Scores = typename Tiles::Scores;
  static constexpr int kN = Config::kBlockN, kSlabs = Config::kSlabs, kStages = Config::kStages;
  static constexpr int kColumnWarps = Config::kColumnWarps;
  static constexpr bool kIsLatent = Config::kIsLatent;
  static_assert(TC_HAS_MMA ? kStages > kIsLatent : kStages == 1 && !kIsLatent);

  template <class Tile, int kLength>
  using Copier = Choose<TC_HAS_MMA, LineCopier<Tile, kLength, Config::kThreads>,
                        StagedCopier<Tile, kLength, Config::kThreads>>;

  struct Separate {
    KeyTile keys[kStages];
    ValueTile values[kStages];
  };
  union Latent {
    KeyTile keys[kStages];
    ValueTile values[kStages];
  };
  struct Buffers {
    QueryTile queries;
    Choose<kIsLatent, Latent, Separate> stages;
  };
  struct BuffersAndScores : Buffers {
    Vector<float, 4> scores[Config::kThreads / kWarpSize][kSlabs * kN / 8][kWarpSize];
  };
  using Shared = Choose<kColumnWarps == 1, Buffers, BuffersAndScores>;
  static_assert(sizeof(Shared) == Config::kSharedBytes);

  static TC_DEVICE void sync() {
    if constexpr (Config::kThreads == kWarpSize) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  // Waits for the oldest tile in flight. The barrier shows every thread's part of it, and says that
  // the tile before it is no longer read. Latent keys are copied in the turn of their values.
  template <bool kOfKeys>
  static TC_DEVICE void await_tile() {
    if constexpr (TC_HAS_MMA) ptx::cp_async_wait<2 * kStages - 2 - (kOfKeys && kIsLatent)>();
    sync();
  }

  static TC_DEVICE void end_tile() {
    if constexpr (TC_HAS_MMA) ptx::cp_async_commit();
  }

  static TC_DEVICE void run(const Problem<Config>& p) {
    Shared& shared = ptx::shared_storage<Shared>();
    // The shuffle tells the compiler that a warp's lanes agree, and so do not diverge.
    const u32 warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
    Work work;
    constexpr bool kLocatesEarly = Config::kForm == Form::kDense && !Config::kListsSteps;
    if constexpr (!kLocatesEarly) ptx::await_earlier_kernels();
    if constexpr (Config::kShares) {
      for (Share<Config> share(p); share.next(work);) {
        attend(p, work, shared, warp);
        sync();  // the tile's last reads of shared memory are over
      }
    } else {
      if (!p.locate(blockIdx.x, work)) return;
      if constexpr (kLocatesEarly) ptx::await_earlier_kernels();
      attend(p, work, shared, warp);
    }
  }

  static TC_DEVICE void attend(const Problem<Config>& p, const Work& work, Shared& shared,
                               u32 warp) {
    const int warp_row = warp / kColumnWarps * kSlabs * 16, column_warp = warp % kColumnWarps;
    auto& keys = shared.stages.keys;
    auto& values = shared.stages.values;

    // `ahead` is the step whose copies are next. Its pages are looked up one step earlier still.
    KeyStep<Config> ahead(p, work, 0), further(p, work, 1);
    const auto copy_keys = [&](int step, int stage) {
      Copier<KeyTile, Config::kSize> copier = {};
      if (!kIsLatent && step < work.steps) ahead.copy(copier, keys[stage], p.k, p, work);
      end_tile();
      return copier;
    };
    const auto copy_values = [&](int step, int stage) {
      Copier<ValueTile, kIsLatent ? Config::kSize : Config::kValueSize> copier = {};
      if (step < work.steps) ahead.copy(copier, values[stage], kIsLatent ? p.k : p.v, p, work);
      end_tile();
      ahead = further;
      further = KeyStep<Config>(p, work, step + 2);
      return copier;
    };

    Copier<QueryTile, Config::kSize> query_copier;
#pragma unroll
    for (int pass = 0; pass < query_copier.kPasses; ++pass) {
      const int row = work.first_row + query_copier.line_of(pass);
      query_copier.copy(shared.queries, pass, p.row_of(p.q, work, row), row >= 0);
    }
    query_copier.land(shared.queries);
    copy_keys(0, 0).land(keys[0]);
#pragma unroll 1
    for (int step = 1; step < kStages; ++step) {
      copy_values(step - 1, step - 1);
      copy_keys(step, step);
    }

    Mask<Config> mask(p, work, warp_row);
    OnlineSoftmax<Config> softmax(mask.remaining_scale(p));
    typename Tiles::Sums sums = {};
    await_tile<true>();
    Multiplier products(Tiles{shared.queries, warp_row, column_warp});

    int stage = 0, last_stage = kStages - 1;
#pragma unroll 1
    for (int step = 0, key = mask.first_key(); step < work.steps;
         ++step, key = mask.next_key(key)) {
      const auto value_copier = copy_values(step + kStages - 1, last_stage);
      mask.fetch(key);
      Scores scores = {};
      products.score(scores, keys[stage]);
      if constexpr (kColumnWarps > 1) offer_scores(shared, warp, scores);
      value_copier.land(values[last_stage]);

      await_tile<false>();
      const auto key_copier = copy_keys(step + kStages, stage);
      if constexpr (kIsLatent) {
        if (p.v.data != p.k.data) replace_keys(p, work, step, values[stage]);
      }
      if constexpr (kColumnWarps > 1) scores = add_scores(shared, warp - column_warp);
      mask.apply(scores, key);
      softmax.weigh(scores);
      mask.drop(scores, key);
      typename Tiles::Weights weights;
#pragma unroll
      for (int i = 0; i < kN / 16 * kSlabs; ++i) {
        scores.template to_operand<typename Multiplier::Weight>(weights[i / kSlabs][i % kSlabs],
                                                                i % kSlabs, i / kSlabs);
      }
      products.rescale(sums, softmax);
      products.add_values(sums, weights, values[stage]);
      key_copier.land(keys[stage]);

      await_tile<true>();
      last_stage = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    products.arrange(sums);
    u32 spoiled = write_rows(p, work, warp_row, sums, softmax, column_warp * Tiles::kWidth);
    if constexpr (kColumnWarps > 1) spoiled = hand_over(shared, warp, spoiled);
    mend_rows(p, work, warp_row, spoiled);
  }

 private:
  // The plan sees only layouts, so values that look like a view of the keys may yet lie elsewhere.
  static TC_DEVICE void replace_keys(const Problem<Config>& p, const Work& work, int step,
                                     ValueTile& tile) {
    LineCopier<ValueTile, Config::kValueSize, Config::kThreads> copier;
    KeyStep<Config>(p, work, step).copy(copier, tile, p.v, p, work);
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
    sync();
  }

  static TC_DEVICE void offer_scores(Shared& shared, int warp, Scores& scores) {
#pragma unroll
    for (int i = 0; i < kSlabs * kN / 8; ++i) {
      const auto& block = scores.block(i % kSlabs, i / kSlabs);
      shared.scores[warp][i][threadIdx.x % kWarpSize] = {block[0], block[1], block[2], block[3]};
    }
  }

  // Every column warp adds in the same order, and so gets the same weights.
  static TC_DEVICE Scores add_scores(const Shared& shared, int first_warp) {
    Scores scores = {};
#pragma unroll
    for (int i = 0; i < kSlabs * kN / 8; ++i) {
#pragma unroll
      for (int warp = 0; warp < kColumnWarps; ++warp) {
        const Vector<float, 4> part = shared.scores[first_warp + warp][i][threadIdx.x % kWarpSize];
#pragma unroll
        for (int j = 0; j < 4; ++j) scores.block(i % kSlabs, i / kSlabs)[j] += part[j];
      }
    }
    return scores;
  }

  // Rows are mended whole, so the first column warp takes on those of the others.
  static TC_DEVICE u32 hand_over(Shared& shared, int warp, u32 spoiled) {
    const auto slot = [&](int of_warp) -> float& {
      return shared.scores[of_warp][0][threadIdx.x % kWarpSize][0];
    };
    slot(warp) = bit_cast<float>(spoiled);
    __syncthreads();  // every warp has also written its columns
    if (warp % kColumnWarps != 0) return 0;
#pragma unroll
    for (int i = 1; i < kColumnWarps; ++i) spoiled |= bit_cast<u32>(slot(warp + i));
    return spoiled;
  }
};

}  // namespace tc::attention
