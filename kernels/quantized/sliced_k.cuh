// A linear layer for a few tokens, whose time is that of reading the weight once (sm_80).
//
// A block owns kBlockM rows of the weight. Its warps, and with kClusterK those of a cluster's other
// blocks, take the stored blocks along K in turn. Each loads codes and activations straight into
// registers and multiplies with mma.sync, so no warp waits for another until the sums are added. On
// sm_90 the L2 cache serves as the pipeline: a warp asks for its next kStages - 1 blocks ahead, and
// for its first while the last kernel is still draining.
//
// A sum does not care which lane holds which k. So lane q of a quad takes the whole of fragment q
// of every four, and both operands come in loads of 16 bytes.
//
// The activations' rows must be contiguous, and whole aligned units of 16 bytes.
#pragma once

#include "core/ptx/mma.cuh"
#include "gemm/cluster_sum.cuh"
#include "quantized/dequantize.cuh"
#include "quantized/input.cuh"

namespace tc::quantized {

template <class Config>
struct SlicedK {
  using Format = typename Config::Format;
  using T = typename Config::B;
  using Quad = Vector<u32, 4>;
  static constexpr int kWarps = Config::kBlockK / Format::kColumns;
  static constexpr int kRows = Config::kBlockM / 16, kCols = Config::kBlockN / 8;  // in fragments
  static constexpr int kSpans = Config::kSpans;  // of 64 columns, that are loaded together
  static constexpr int kFactorSets = Format::kGroup == Format::kColumns ? 1 : kSpans;
  using Sums = float[kRows][kCols][4];
  static_assert(kWarps >= kRows);

  struct Shared {
    Vector<float, 4> sums[kWarps][kRows][kCols][kWarpSize];
    gemm::ClusterSum<Config::kClusterK, kRows, 1, 4 * kCols> cluster_sum;
  };
  static_assert(sizeof(Shared) == Config::kSharedBytes);

  struct Operands {
    Quad codes[kSpans][kRows][Format::kWords];
    typename Format::Factors factors[kFactorSets][kRows];
    Quad x[kSpans][kCols][2];
  };

  static TC_DEVICE u32 lane_row() { return threadIdx.x % kWarpSize / 4; }
  static TC_DEVICE u32 lane_column() { return threadIdx.x % 4 * 16; }

  // The rows from `row` of one stored block.
  static TC_DEVICE void prefetch([[maybe_unused]] const u8* block, [[maybe_unused]] u32 row) {
#if TC_HAS_TMA
    constexpr u32 kShares = Format::kRows / Config::kBlockM;
    if (!ptx::elect_one()) return;
    if constexpr (kShares == 1) {
      ptx::prefetch_to_l2(block, Format::kBytes);
    } else {
      ptx::prefetch_to_l2(block + Format::codes_offset(row, 0), Format::kCodeBytes / kShares);
      ptx::prefetch_to_l2(block + Format::kCodeBytes + Format::factors_offset(row, 0),
                          (Format::kBytes - Format::kCodeBytes) / kShares);
    }
#endif
  }

  // The spans from `column` of a stored block. The pointers are this lane's, for column 0.
  static TC_DEVICE void load(Operands& to, const u8* codes, const u8* factors,
                             const T* const (&tokens)[kCols], int k, int k_end, int column) {
#pragma unroll
    for (int span = 0; span < kSpans; ++span, column += 64) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll
        for (int word = 0; word < Format::kWords; ++word) {
          to.codes[span][i][word] = bit_cast<Quad>(ptx::load_16_bytes_once(
              codes + Format::codes_offset(16 * i, column) + word * Format::kWordStride));
        }
        if (span >= kFactorSets) continue;
        to.factors[span][i] = *reinterpret_cast<const typename Format::Factors*>(
            factors + Format::factors_offset(16 * i, column));
      }
#pragma unroll
      for (int j = 0; j < 2 * kCols; ++j) {
        const int distance = column + j % 2 * 8;
        Quad& x = to.x[span][j / 2][j % 2];
        x = {};
        if (k + distance < k_end) x = *reinterpret_cast<const Quad*>(tokens[j / 2] + k + distance);
      }
    }
  }

  static TC_DEVICE void multiply(Sums& sums, const Operands& from) {
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Dequantizer<Format, T> dequantizer(from.factors[span % kFactorSets][i]);
#pragma unroll
        for (int first = 0; first < 4; first += 2) {
          u32 stored[2][4];
#pragma unroll
          for (int next = 0; next < 2; ++next) {
            typename Format::Codes codes;
#pragma unroll
            for (int word = 0; word < Format::kWords; ++word) {
              codes[word] = from.codes[span][i][word][first + next];
            }
            dequantizer.fragment(stored[next], codes);
          }
          // Regrouped to suit x, whose two registers must be neighbours, or else be moved.
#pragma unroll
          for (int j = 0; j < 2 * kCols; ++j) {
            const int half = j / kCols;
            const Quad& x = from.x[span][j % kCols][half];
            const u32 a[4] = {stored[0][2 * half], stored[0][2 * half + 1], stored[1][2 * half],
                              stored[1][2 * half + 1]};
            const u32 b[2] = {x[first], x[first + 1]};
            ptx::Mma<T, T>::run(sums[i][j % kCols], a, b);
          }
        }
      }
    }
  }

  // Warp i adds up the 16 rows from 16 i, in the order of the warps, and stores them.
  static TC_DEVICE void finish(const gemm::Problem<Config>& p,
                               const gemm::Work<Config::kRank>& work, Shared& shared,
                               const Sums& sums, u32 warp) {
    const u32 lane = threadIdx.x % kWarpSize;
#pragma unroll
    for (int i = 0; i < kRows * kCols; ++i) {
      const float* four = sums[i / kCols][i % kCols];
      shared.sums[warp][i / kCols][i % kCols][lane] = {four[0], four[1], four[2], four[3]};
    }
    __syncthreads();  // every warp's sums are there
    if (warp >= kRows) return;

    float totals[1][4 * kCols] = {};
#pragma unroll
    for (int i = 0; i < kWarps * kCols; ++i) {
      const Vector<float, 4> four = shared.sums[i / kCols][warp][i % kCols][lane];
#pragma unroll
      for (int j = 0; j < 4; ++j) totals[0][i % kCols * 4 + j] += four[j];
    }
    if (!shared.cluster_sum.combine(totals, warp)) return;

    using Output = typename Config::Output;
    const Writer<Output> writer(p.output, work.batch, work.row + 16 * warp + lane / 4,
                                work.col + lane % 4 * 2);
    // All are finished first: no load of the epilogue's could move ahead of a store.
    Vector<typename Output::Element, 2> pairs[2 * kCols];
#pragma unroll
    for (int i = 0; i < 2 * kCols; ++i) {
      pairs[i] = writer.template finish<2>(totals[0] + 2 * i, i % 2 * 8, i / 2 * 8);
    }
#pragma unroll
    for (int i = 0; i < 2 * kCols; ++i) writer.store(pairs[i], i % 2 * 8, i / 2 * 8);
  }

  static TC_DEVICE void run(const gemm::Problem<Config>& p) {
    constexpr int kCluster = Config::kClusterK, kTurn = kWarps * kCluster;
    auto& shared = ptx::shared_storage<Shared>();
    // The shuffle tells the compiler that a warp's lanes agree, and so do not diverge.
    const u32 warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
    const auto work = p.schedule.locate(blockIdx.x / kCluster, Config::kBlockM, Config::kBlockN);
    const u32 row = u32(work.row) % Format::kRows;
    const u8* band = p.a.blocks.at(u32(work.row) / Format::kRows, 0);
    const int k_end = work.k_begin + work.k_count, end = ceil_div<u32>(k_end, Format::kColumns);
    int index = u32(work.k_begin) / Format::kColumns + blockIdx.x % kCluster * kWarps + warp;
    const auto ask_for = [&](int ahead) {
      const int later = index + ahead * kTurn;
      if (later < end) prefetch(band + i64(later) * Format::kBytes, row);
    };

#pragma unroll
    for (int ahead = 0; ahead < greater(1, Config::kStages - 1); ++ahead) ask_for(ahead);
    if constexpr (kCluster > 1) {
      if (threadIdx.x == 0) {
        shared.cluster_sum.init();
        ptx::fence_mbarrier_init();
      }
      ptx::cluster_sync_relaxed();  // the barrier is ready in every block
    }

    // Past the last token, lanes repeat it. Their sums are not stored.
    const T* tokens[kCols];
#pragma unroll
    for (int j = 0; j < kCols; ++j) {
      const i64 token = lesser<i64>(work.col + 8 * j + lane_row(), p.b.outer - 1);
      tokens[j] = p.b.matrix.at(work.batch, token, 0);
    }
    const u8* codes = band + Format::codes_offset(row + lane_row(), lane_column());
    const u8* factors =
        band + Format::kCodeBytes + Format::factors_offset(row + lane_row(), lane_column());
    Sums sums = {};

    ptx::await_earlier_kernels();
#pragma unroll 1
    for (; index < end; index += kTurn) {
      if constexpr (Config::kStages > 1) ask_for(Config::kStages - 1);
      const i64 offset = i64(index) * Format::kBytes;
      const int k = index * Format::kColumns + lane_column();
#pragma unroll
      for (int column = 0; column < Format::kColumns; column += 64 * kSpans) {
        Operands operands;
        load(operands, codes + offset, factors + offset, tokens, k, k_end, column);
        multiply(sums, operands);
      }
    }
    finish(p, work, shared, sums, warp);
    if constexpr (kCluster > 1) ptx::cluster_sync_relaxed();  // its partners have had their sums
  }
};

}  // namespace tc::quantized
