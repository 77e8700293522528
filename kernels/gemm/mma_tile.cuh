// The parts that the mma rung's two loops share: a stage in shared memory, and a warp's tile of
// sums.
#pragma once

#include "core/fragment.cuh"
#include "core/ptx/mma.cuh"
#include "gemm/pruned_mma.cuh"
#include "gemm/tile_reader.cuh"

namespace tc::gemm {

template <class Config>
struct MmaStage {
  using TileA =
      FragmentTile<typename Config::A, Config::kBlockM, Config::kBlockK, Config::kAKMajor>;
  using TileB =
      FragmentTile<typename Config::B, Config::kBlockN, Config::kBlockK, Config::kBKMajor>;
  TileA a[Config::kParts];
  TileB b[Config::kParts];
};

// Results on their way out. The padding moves each row to other banks.
template <class Config>
using RowBuffer = typename Config::Output::Element[16][Config::kWarpN + 8];

// What the warps of one tile share. They need the buffers only when they are done with the stages.
template <class Config>
union MmaShared {
  static constexpr int kWarpsN = Config::kBlockN / Config::kWarpN;
  static constexpr int kWarps = Config::kBlockM / Config::kWarpM * kWarpsN;
  static constexpr bool kBuffersRows = Config::kStages == 1 || Config::kNarrowLoads;

  MmaStage<Config> stages[Config::kStages];
  Choose<kBuffersRows, RowBuffer<Config>[kWarps], u8> buffers;
};

// A warp's kWarpM x kWarpN sums, as fragments of 16 x 8.
template <class Config>
struct MmaTile {
  using Stage = MmaStage<Config>;
  using LoaderA = FragmentLoader<typename Stage::TileA, false>;
  using LoaderB = Choose<kIsPruned<typename Config::A>, DeepFragmentLoader<typename Stage::TileB>,
                         FragmentLoader<typename Stage::TileB, true>>;
  using Register = typename LoaderA::Register;
  static constexpr int kRows = Config::kWarpM / 16, kCols = Config::kWarpN / 8;
  static constexpr int kDepth = kMmaDepth<typename Config::A>;
  // A step is this many slices of kDepth, counting each term of a split float32.
  static constexpr int kSlicesPerTerm = Config::kBlockK / kDepth;
  static constexpr int kSlices = kSlicesPerTerm * Terms<Config::kParts>::kCount;

  using Sums = Accumulator<typename Config::A>[kRows][kCols][4];
  struct Slice {
    Register a[kRows][LoaderA::kRegisters], b[kCols / 2][LoaderB::kRegisters];
  };

  LoaderA loader_a;
  LoaderB loader_b;

  TC_DEVICE MmaTile(u32 row, u32 col) : loader_a(row), loader_b(col) {}

  TC_DEVICE void load(Slice& slice, const Stage& stage, int index) const {
    const int term = index / kSlicesPerTerm, k = index % kSlicesPerTerm * kDepth;
    const auto& a = stage.a[Terms<Config::kParts>::a(term)];
    const auto& b = stage.b[Terms<Config::kParts>::b(term)];
#pragma unroll
    for (int i = 0; i < kRows; ++i) loader_a.load(slice.a[i], a, 16 * i, k);
#pragma unroll
    for (int j = 0; j < kCols / 2; ++j) loader_b.load(slice.b[j], b, 16 * j, k);
  }

  static TC_DEVICE void add(Sums& sums, const Slice& slice) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int turn = 0; turn < kCols; ++turn) {
        // Back and forth, so that each instruction reuses a register of the one before.
        const int j = i % 2 == 0 ? turn : kCols - 1 - turn;
        constexpr int kHalf = LoaderB::kRegisters / 2;
        Register b[kHalf];
#pragma unroll
        for (int r = 0; r < kHalf; ++r) b[r] = slice.b[j / 2][j % 2 * kHalf + r];
        ptx::Mma<typename Config::A, typename Config::B>::run(sums[i][j], slice.a[i], b);
      }
    }
  }

  // Tensor cores add with less than float32's care. Where that matters, one step's `partial` sums
  // are scaled and added to the total here, with ordinary instructions, and then cleared.
  template <class Scale>
  static TC_DEVICE void promote(Sums& sums, Sums& partial, Scale scale_of_row) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float scales[2] = {scale_of_row(16 * i), scale_of_row(16 * i + 8)};
#pragma unroll
      for (int j = 0; j < kCols * 4; ++j) {
        sums[i][j / 4][j % 4] += partial[i][j / 4][j % 4] * scales[j % 4 / 2];
        partial[i][j / 4][j % 4] = 0;
      }
    }
  }

  template <class Output>
  static TC_DEVICE void write(const Sums& sums, const Writer<Output>& writer) {
#pragma unroll
    for (int half = 0; half < 2 * kRows; ++half) {
      // A whole row is finished first: no load of the epilogue's could move ahead of a store.
      Vector<typename Output::Element, 2> pairs[kCols];
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        pairs[j] = writer.template finish<2>(&sums[half / 2][j][half % 2 * 2], 8 * half, 8 * j);
      }
#pragma unroll
      for (int j = 0; j < kCols; ++j) writer.store(pairs[j], 8 * half, 8 * j);
    }
  }

  // A row of a fragment is only half a sector of 16-bit results. Where the stores are much of the
  // work, a warp passes 16 rows at a time through `buffer`, and stores them in order.
  static TC_DEVICE void write_through(RowBuffer<Config>& buffer, const Sums& sums,
                                      const typename Config::Output& output,
                                      const Axes<Config::kRank>& batch, i64 row, i64 col) {
    using Output = typename Config::Output;
    using Element = typename Output::Element;
    constexpr int kRun = lesser<int>(Output::kVector, 16 / sizeof(Element));
    using Share = TileShare<Element, 16, Config::kWarpN, true, kRun, kWarpSize>;
    const u32 lane = threadIdx.x % kWarpSize, own_row = lane / 4, own_col = lane % 4 * 2;
    const Writer<Output> finisher(output, batch, row + own_row, col + own_col);
    // A Writer would work each address out anew, which costs more than narrow stores do.
    const int rows_left = lesser<i64>(output.m - row, Config::kWarpM);
    const int cols_left = lesser<i64>(output.n - col, Config::kWarpN);
    const i64 down = output.out.row_stride, along = kRun > 1 ? 1 : output.out.col_stride;
    Element* target = output.out.at(batch, row + Share::line(0), col + Share::place(0));
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int pair = 0; pair < 2 * kCols; ++pair) {
        const int j = pair / 2, dr = pair % 2 * 8;
        store_vector(&buffer[own_row + dr][own_col + 8 * j],
                     finisher.template finish<2>(&sums[i][j][pair % 2 * 2], 16 * i + dr, 8 * j));
      }
      __syncwarp();  // the rows are whole
      Vector<Element, kRun> runs[Share::kCount];
#pragma unroll
      for (int v = 0; v < Share::kCount; ++v) {
        runs[v] = load_vector<kRun>(&buffer[Share::line(v)][Share::place(v)]);
      }
      __syncwarp();  // they have been read
#pragma unroll
      for (int v = 0; v < Share::kCount; ++v) {
        const int line = 16 * i + Share::line(v), place = Share::place(v);
        if (line < rows_left && place < cols_left) store_global(target, runs[v]);
        target +=
            (Share::line(v + 1) - Share::line(v)) * down + (Share::place(v + 1) - place) * along;
      }
    }
  }
};

}  // namespace tc::gemm
