// The parts that the wgmma rung uses when A is a quantized weight: its loads and its products.
// wgmma takes only A from registers, so a linear layer is computed as its transpose.
#pragma once

#include "gemm/wgmma.cuh"
#include "quantized/input.cuh"
#include "quantized/tile.cuh"

namespace tc::quantized {

// The map sees plain bytes: lines of 128, a band's lines, and bands. Past an edge it gives zeros,
// which are scales of 0.
template <bool kStreams, class Tile>
TC_DEVICE void load_tile(Tile& tile, const ptx::TensorMap& map, ptx::Mbarrier& barrier, int outer,
                         int k) {
  const int line = Tile::block_of(outer, k) * (Tile::Format::kBytes / 128);
  const int band = Tile::band_of(outer, k);
  if constexpr (kStreams) {
    ptx::tma_load_streaming(tile.bytes, map, barrier, 0, line, band);
  } else {
    ptx::tma_load(tile.bytes, map, barrier, 0, line, band);
  }
}

template <class Config>
struct TmaLoader {
  static_assert(Config::kClusterN == 1);

  const gemm::TensorMaps& maps;
  int row, col, batch;

  TC_DEVICE TmaLoader(const gemm::Problem<Config>& p, const gemm::TensorMaps& maps,
                      const gemm::Work<Config::kRank>& work)
      : maps(maps),
        row(work.row),
        col(work.col),
        batch(offset_of(work.batch, p.b.matrix.batch_strides)) {}

  TC_DEVICE void load(gemm::TmaStage<Config>& stage, ptx::Mbarrier& barrier, int k) const {
    quantized::load_tile<Config::kStreamsA>(stage.a[0], maps.a, barrier, row, k);
    gemm::load_tile<Config::kClusterM>(stage.b[0], maps.b, barrier, col, k, batch);
  }
};

}  // namespace tc::quantized

namespace tc::gemm {

// A step goes in an even number of rounds. Each round's fragments are dequantized while those of
// the one before are multiplied: unless kFinishesSteps, even if that was the last step's.
template <class Config, int kSlabs, class Format, class T, bool kTransposed>
struct OwnProducts<Config, kSlabs, Quantized<Format, T, kTransposed>> {
  using Loader = FragmentLoader<typename TmaStage<Config>::TileA, false>;
  static constexpr bool kExist = true, kNeedWait = Config::kFinishesSteps;
  static constexpr int kFragments = kSlabs * Config::kBlockK / 16;
  static constexpr int kRound = kFragments % 8 == 0 ? 4 : 2;

  u32 a[2][kRound][4];  // the instructions read these until they are waited for

  // Starts one step's products for the slabs from `row`, and the first kWidth columns. Only the
  // last round may be in flight.
  template <int kWidth, class Sums>
  TC_DEVICE void multiply(Sums& sums, const TmaStage<Config>& stage, u32 row, bool accumulate) {
    const Loader loader(row + threadIdx.x % kWarpgroupSize / kWarpSize * 16);
    typename Loader::Raw raw[kFragments];
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      raw[i] = loader.read(stage.a[0], i % kSlabs * 64, i / kSlabs * 16);
    }
#pragma unroll
    for (int first = 0; first < kFragments; first += kRound) {
      auto& fragments = a[first / kRound % 2];
      if (first > 0) {
        ptx::wgmma_commit();
        ptx::wgmma_wait<1>();  // the round before the last has left `fragments`
      }
#pragma unroll
      for (int i = 0; i < kRound; ++i) {
        Loader::dequantize(fragments[i], raw[first + i]);
        ptx::pin_registers(fragments[i]);
      }
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kRound; ++i) {
        const int slab = (first + i) % kSlabs, k = (first + i) / kSlabs * 16;
        ptx::WgmmaFromRegisters<T, T, kWidth>::template run<Config::kBKMajor>(
            reinterpret_cast<float (&)[kWidth / 2]>(sums[slab]), fragments[i],
            stage.b[0].descriptor(0, k), accumulate || k > 0);
      }
    }
  }
};

}  // namespace tc::gemm
