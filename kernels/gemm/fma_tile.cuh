// The parts that the two FMA rungs share: a stage in shared memory, and a thread's tile of sums.
#pragma once

#include "gemm/tile_reader.cuh"

namespace tc::gemm {

// The compiler fuses the two, except in tc.batch_invariant(), where it must be asked to.
template <class Sum>
TC_DEVICE void add_product(Sum& sum, Sum a, Sum b) {
#ifdef TC_EXPLICIT_FMA
  if constexpr (!kIsInteger<Sum>) {
    sum = fma(a, b, sum);
    return;
  }
#endif
  sum += a * b;
}

// One step of both operands, widened, with K outermost so that a thread reads its share of a
// column of A and a row of B in 16-byte pieces.
template <class Config>
struct alignas(16) FmaStage {
  using Sum = Accumulator<typename Config::A>;
  // Spreads the transposing stores of a K-major operand over the banks.
  static constexpr int kPadding = 16 / sizeof(Sum);

  alignas(16) Sum a[Config::kBlockK][Config::kBlockM + kPadding];
  alignas(16) Sum b[Config::kBlockK][Config::kBlockN + kPadding];

  // Stores what was fetched for `step`.
  TC_DEVICE void fill(const Prefetch<Config>& next, const Problem<Config>& p,
                      const Work<Config::kRank>& work, int step) {
    const i64 k = work.k_begin + i64(step) * Config::kBlockK;
    put<ReaderA<Config>, Config::kAKMajor, Config::kScaledA>(
        a, next.a, [&](u32 row, u32 dk) { return p.scale_a(work, work.row + row, k + dk); });
    put<ReaderB<Config>, Config::kBKMajor, Config::kScaledB>(
        b, next.b, [&](u32 col, u32 dk) { return p.scale_b(work, work.col + col, k + dk); });
  }

  template <class Reader, bool kKMajor, bool kScaled, class Tile, class Scale>
  static TC_DEVICE void put(Tile& tile, const typename Reader::Raw (&vectors)[Reader::kCount],
                            Scale scale) {
#pragma unroll
    for (int i = 0; i < Reader::kCount; ++i) {
      if (!Reader::has(i)) continue;
      const u32 outer = Reader::outer(i), k = Reader::k(i);
      auto values = convert_vector<Sum>(Reader::elements(vectors[i]));
#pragma unroll
      for (int j = 0; j < int(sizeof(values) / sizeof(Sum)); ++j) {
        if constexpr (kScaled) values[j] *= kKMajor ? scale(outer, k + j) : scale(outer + j, k);
        if constexpr (kKMajor) tile[k + j][outer] = values[j];
      }
      if constexpr (!kKMajor) store_vector(&tile[k][outer], values);
    }
  }
};

// kThreadM x kThreadN sums in registers. They are not adjacent in the block's tile: they lie in
// strips of 16 bytes, interleaved with the other threads', so a warp's reads have no bank
// conflicts.
template <class Config>
struct FmaTile {
  using Sum = Accumulator<typename Config::A>;
  static constexpr int kM = Config::kThreadM, kN = Config::kThreadN;
  static constexpr int kThreadsM = Config::kBlockM / kM, kThreadsN = Config::kBlockN / kN;
  static constexpr int kStripM = lesser<int>(kM & -kM, 16 / sizeof(Sum));
  static constexpr int kStripN = lesser<int>(kN & -kN, 16 / sizeof(Sum));

  // The operands of one k.
  struct Slice {
    Vector<Sum, kStripM> a[kM / kStripM];
    Vector<Sum, kStripN> b[kN / kStripN];
  };

  Sum sums[kM][kN] = {};
  u32 row, col;

  TC_DEVICE FmaTile() {
    // Lanes pair up over two rows. Shared memory serves a 16-byte read in half the time when
    // lanes 1 or 2 apart want the same address, and now that holds for both operands.
    constexpr u32 kPair = kThreadsM % 2 == 0 ? 2 : 1;
    row = (threadIdx.x / (kPair * kThreadsN) * kPair + threadIdx.x % kPair) * kStripM;
    col = threadIdx.x / kPair % kThreadsN * kStripN;
  }

  // From this thread's first row or column to its i-th.
  static TC_DEVICE int row_of(int i) { return i / kStripM * kStripM * kThreadsM + i % kStripM; }
  static TC_DEVICE int col_of(int j) { return j / kStripN * kStripN * kThreadsN + j % kStripN; }

  TC_DEVICE Slice load(const FmaStage<Config>& stage, int k) const {
    Slice slice;
#pragma unroll
    for (int i = 0; i < kM; i += kStripM) {
      slice.a[i / kStripM] = load_vector<kStripM>(&stage.a[k][row + row_of(i)]);
    }
#pragma unroll
    for (int j = 0; j < kN; j += kStripN) {
      slice.b[j / kStripN] = load_vector<kStripN>(&stage.b[k][col + col_of(j)]);
    }
    return slice;
  }

  // An outer product: kM + kN loaded values feed kM x kN multiply-adds.
  // The order only sways how registers are assigned: by columns, double_buffer is 7% quicker at
  // 4096^3 on an H100, but tiled spills on sm_75 and sm_80.
  template <bool kByColumns>
  TC_DEVICE void add(const Slice& slice) {
    constexpr int kLength = kByColumns ? kM : kN;
#pragma unroll
    for (int turn = 0; turn < kM * kN; ++turn) {
      // Back and forth, so that each instruction reuses a register of the one before.
      const int line = turn / kLength, step = turn % kLength;
      const int place = line % 2 == 0 ? step : kLength - 1 - step;
      const int i = kByColumns ? place : line, j = kByColumns ? line : place;
      add_product(sums[i][j], slice.a[i / kStripM][i % kStripM], slice.b[j / kStripN][j % kStripN]);
    }
  }

  TC_DEVICE void write(const Problem<Config>& p, const Work<Config::kRank>& work) const {
    const Writer<typename Config::Output> writer(p.output, work.batch, work.row + row,
                                                 work.col + col);
#pragma unroll
    for (int i = 0; i < kM; ++i) {
#pragma unroll
      for (int j = 0; j < kN; j += kStripN) {
        const auto values = writer.template finish<kStripN>(&sums[i][j], row_of(i), col_of(j));
        writer.store(values, row_of(i), col_of(j));
      }
    }
  }
};

}  // namespace tc::gemm
