// The parts that the wgmma rung uses when A is pruned: its loads and its products.
#pragma once

#include "core/pruned.cuh"
#include "core/ptx/sparse_mma.cuh"
#include "core/ptx/wgmma.cuh"
#include "gemm/tma_loader.cuh"

namespace tc::gemm {

// A's tensor map sees plain bytes: lines of 128, a band's lines, and bands of 64 rows. One box
// brings both elements and positions.
template <class Config>
struct PrunedTmaLoader : TmaLoader<Config> {
  using TmaLoader<Config>::TmaLoader;
  using TileA = typename TmaStage<Config>::TileA;

  TC_DEVICE void load(TmaStage<Config>& stage, ptx::Mbarrier& barrier, int k) const {
    constexpr int kBlocks = Config::kClusterN;  // they share A, and each loads some of its bands
    const u32 own = blockIdx.x % kBlocks * (TileA::kBands / kBlocks);
    const int line = u32(k) / 64 * (PrunedBlock::kBytes / 128), band = u32(this->row) / 64 + own;
    void* target = stage.a[0].at(own * TileA::kBandBytes);
    if constexpr (kBlocks == 1) {
      ptx::tma_load(target, this->maps.a, barrier, 0, line, band);
    } else {
      ptx::tma_load_multicast(target, this->maps.a, barrier, 0, line, band, (1 << kBlocks) - 1);
    }
    load_tile<Config::kClusterM>(stage.b[0], this->maps.b, barrier, this->col, k, this->batch_b);
  }
};

template <class Config, int kSlabs, class T>
struct OwnProducts<Config, kSlabs, Pruned<T>> {
  static constexpr bool kExist = true, kNeedWait = true;

  // One word for each block of A. The instructions read them until they are waited for.
  u32 positions[kSlabs * ceil_div(Config::kBlockK, 64)];

  // Starts one step's products for the slabs from `row`. The last step's must be complete.
  template <int kWidth, class Sums>
  TC_DEVICE void multiply(Sums& sums, const TmaStage<Config>& stage, u32 row, bool accumulate) {
    using Instruction = ptx::SparseWgmma<typename Config::B, kWidth>;
    constexpr int kWords = sizeof(positions) / sizeof(u32);
    const auto& a = stage.a[0];
    const auto& b = stage.b[0];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      positions[i] = a.own_positions(row + i % kSlabs * 64, i / kSlabs * 64);
    }
    ptx::pin_registers(positions);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      const u32 slab = i % kSlabs, top = row + 64 * slab, k = i / kSlabs * 64;
      Instruction::template run<Config::kBKMajor, 0>(
          sums[slab], a.descriptor(top, k), b.descriptor(0, k), positions[i], accumulate || k > 0);
      Instruction::template run<Config::kBKMajor, 1>(sums[slab], a.descriptor(top, k + 32),
                                                     b.descriptor(0, k + 32), positions[i], true);
    }
  }
};

}  // namespace tc::gemm
