// FlashAttention on the tensor cores of sm_80 and later. Each warp owns kSlabs x 16 rows, and its
// weights go from one mma.sync to the next without leaving registers.
//
// Keys and values have kStages buffers each, which cp.async refills in turn: the values while the
// keys are multiplied, and the other way round. Decoding is the same loop with one slab of packed
// heads, more stages, and the keys split among many small blocks.
//
// It needs 16-bit elements, in lines that are contiguous and 16-byte aligned.
#pragma once

#include "attention/line_copier.cuh"
#include "attention/mask.cuh"
#include "attention/shares.cuh"
#include "attention/writer.cuh"
#include "core/fragment.cuh"
#include "core/ptx/control.cuh"
#include "core/ptx/mma.cuh"

namespace tc::attention {

template <class Config>
struct Mma {
  using T = typename Config::Element;
  static constexpr int kN = Config::kBlockN, kSlabs = Config::kSlabs, kStages = Config::kStages;
  static constexpr int kSize = Config::kPaddedSize, kValueSize = Config::kPaddedValueSize;
  using QueryTile = FragmentTile<T, Config::kBlockM, kSize, true>;
  using KeyTile = FragmentTile<T, kN, kSize, true>;
  using ValueTile = FragmentTile<T, kValueSize, kN, false>;
  using Scores = typename Mask<Config>::Scores;
  using Sums = Fragments<float, kSlabs, kValueSize>;
  using Operands = u32[kSlabs][4];  // 16 of K, for every row of the warp

  struct Shared {
    QueryTile queries;
    KeyTile keys[kStages];
    ValueTile values[kStages];
  };
  static_assert(sizeof(Shared) == Config::kSharedBytes);

  // Adds the product of `a` and 16 of the tile's K, from `k`, to every column of `sums`.
  template <class Result, class Tile>
  static TC_DEVICE void multiply(Result& sums, const Operands& a, const Tile& tile, int k) {
    const FragmentLoader<Tile, true> loader(0);
#pragma unroll
    for (int j = 0; j < Result::kColumns / 4; ++j) {
      u32 b[4];
      loader.load(b, tile, 16 * j, k);
#pragma unroll
      for (int i = 0; i < 2 * kSlabs; ++i) {
        const u32 half[2] = {b[i % 2 * 2], b[i % 2 * 2 + 1]};
        ptx::Mma<T, T>::run(sums.block(i / 2, 2 * j + i % 2), a[i / 2], half);
      }
    }
  }

  static TC_DEVICE void read_queries(Operands& a, const Shared& shared, int warp_row, int k) {
    const FragmentLoader<QueryTile, false> loader(warp_row);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) loader.load(a[slab], shared.queries, 16 * slab, k);
  }

  static TC_DEVICE void sync() {
    if constexpr (Config::kThreads == kWarpSize) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  // Waits for the oldest tile in flight. The barrier shows every thread's part of it, and says that
  // the tile before it is no longer read.
  static TC_DEVICE void await_tile() {
    ptx::cp_async_wait<2 * kStages - 2>();
    sync();
  }

  static TC_DEVICE void run(const Problem<Config>& p) {
    Shared& shared = ptx::shared_storage<Shared>();
    // The shuffle tells the compiler that a warp's lanes agree, and so do not diverge.
    const int warp_row = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0) * kSlabs * 16;
    Work work;
    if constexpr (Config::kForm != Form::kDense) ptx::await_earlier_kernels();
    if constexpr (Config::kShares) {
      for (Share<Config> share(p); share.next(work);) {
        attend(p, work, shared, warp_row);
        sync();  // even with no steps, the queries have been read
      }
    } else if (p.locate(blockIdx.x, work)) {
      if constexpr (Config::kForm == Form::kDense) ptx::await_earlier_kernels();
      attend(p, work, shared, warp_row);
    }
  }

  static TC_DEVICE void attend(const Problem<Config>& p, const Work& work, Shared& shared,
                               int warp_row) {
    // `ahead` is the step whose copies are next. Its pages are looked up one step earlier still.
    KeyStep<Config> ahead(p, work, 0), further(p, work, 1);
    const auto copy_keys = [&](int step, int stage) {
      if (step < work.steps) ahead.template copy<Config::kSize>(shared.keys[stage], p.k, p, work);
      ptx::cp_async_commit();
    };
    const auto copy_values = [&](int step, int stage) {
      if (step < work.steps) {
        ahead.template copy<Config::kValueSize>(shared.values[stage], p.v, p, work);
      }
      ptx::cp_async_commit();
      ahead = further;
      further = KeyStep<Config>(p, work, step + 2);
    };

    using Copier = LineCopier<QueryTile, Config::kSize, Config::kThreads>;
#pragma unroll
    for (int pass = 0; pass < Copier::kPasses; ++pass) {
      const int row = work.first_row + Copier::line_of(pass);
      Copier::copy(shared.queries, pass, p.row_of(p.q, work, row), row >= 0);
    }
    copy_keys(0, 0);
#pragma unroll 1
    for (int step = 1; step < kStages; ++step) {
      copy_values(step - 1, step - 1);
      copy_keys(step, step);
    }

    Mask<Config> mask(p, work, warp_row);
    OnlineSoftmax<Config> softmax(mask.remaining_scale(p));
    Sums sums = {};
    Operands queries[kSize / 16];
    await_tile();
    if constexpr (Config::kQInRegisters) {
#pragma unroll
      for (int k = 0; k < kSize; k += 16) read_queries(queries[k / 16], shared, warp_row, k);
    }

    int stage = 0, last_stage = kStages - 1;
#pragma unroll 1
    for (int step = 0, key = work.top - kN; step < work.steps; ++step, key -= kN) {
      copy_values(step + kStages - 1, last_stage);
      mask.fetch(key);
      Scores scores = {};
#pragma unroll
      for (int k = 0; k < kSize; k += 16) {
        if constexpr (!Config::kQInRegisters) read_queries(queries[k / 16], shared, warp_row, k);
        multiply(scores, queries[k / 16], shared.keys[stage], k);
      }

      await_tile();
      copy_keys(step + kStages, stage);
      mask.apply(scores, key);
      softmax.weigh(scores);
      mask.drop(scores, key);
      Operands weights[kN / 16];
#pragma unroll
      for (int i = 0; i < kN / 16 * kSlabs; ++i) {
        scores.template to_operand<T>(weights[i / kSlabs][i % kSlabs], i % kSlabs, i / kSlabs);
      }
      softmax.rescale(sums);
#pragma unroll
      for (int k = 0; k < kN; k += 16) multiply(sums, weights[k / 16], shared.values[stage], k);

      await_tile();
      last_stage = stage;
      stage = stage + 1 == kStages ? 0 : stage + 1;
    }
    mend_rows(p, work, warp_row, write_rows(p, work, warp_row, sums, softmax));
  }
};

}  // namespace tc::attention
