// FlashAttention with ordinary arithmetic, for any dtype, layout and GPU. Read this one first.
//
// A block keeps kBlockM queries in shared memory and walks the keys kBlockN at a time. Each step
// multiplies queries by keys, turns those scores into weights, and adds the weighted values to sums
// that stay in registers. The whole matrix of scores never exists. Each warp owns 16 rows.
#pragma once

#include "attention/mask.cuh"
#include "attention/writer.cuh"
#include "core/ptx/control.cuh"
#include "core/ptx/shared.cuh"

namespace tc::attention {

template <class Config>
struct Simple {
  using Real = typename Problem<Config>::Real;
  static constexpr int kM = Config::kBlockM, kN = Config::kBlockN, kSize = Config::kPaddedSize;
  // Wide values take several passes over the keys, as their sums would not fit in registers.
  static constexpr int kWidth = Config::kPassWidth;
  static constexpr int kVector = 16 / sizeof(Real);
  using Scores = typename Mask<Config>::Scores;
  using Sums = Fragments<Real, 1, kWidth>;

  // Lines that lanes read side by side are padded, to start in different banks.
  struct alignas(16) Shared {
    Real queries[kM][kSize + kVector];
    Real keys[kN][kSize + kVector];
    Real values[kN][kWidth];
    Real weights[kM][kN + kVector];
  };
  static_assert(sizeof(Shared) == Config::kSharedBytes);

  // Each warp takes lines in turn, from column `first`. A line whose source is null becomes zeros.
  template <int kLines, int kLength, class Source>
  static TC_DEVICE void load(Real (&tile)[kLines][kLength], i64 stride, int first, int end,
                             Source source) {
#pragma unroll 4
    for (int line = threadIdx.x / kWarpSize; line < kLines; line += Config::kThreads / kWarpSize) {
      const auto* from = source(line);
      for (int i = threadIdx.x % kWarpSize; i < kLength; i += kWarpSize) {
        tile[line][i] =
            from != nullptr && first + i < end ? convert<Real>(from[(first + i) * stride]) : 0;
      }
    }
  }

  static TC_DEVICE Scores multiply_keys(const Shared& shared, int warp_row) {
    Scores scores = {};
#pragma unroll 2
    for (int d = 0; d < kSize; d += kVector) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const auto query = load_vector<kVector>(&shared.queries[warp_row + own_row(r)][d]);
        scores.each_of_row(r, [&](Real& score, int c) {
          const auto key = load_vector<kVector>(&shared.keys[own_column(c)][d]);
#pragma unroll
          for (int i = 0; i < kVector; ++i) score += query[i] * key[i];
        });
      }
    }
    return scores;
  }

  static TC_DEVICE void add_values(Sums& sums, Scores& weights, Shared& shared, int warp_row) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Real* line = shared.weights[warp_row + own_row(r)];
      weights.each_of_row(r, [&](Real& weight, int c) { line[own_column(c)] = weight; });
    }
    __syncwarp();  // each lane needs the weights of its whole quad
#pragma unroll 2
    for (int key = 0; key < kN; ++key) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const Real weight = shared.weights[warp_row + own_row(r)][key];
        sums.each_of_row(
            r, [&](Real& sum, int c) { sum += weight * shared.values[key][own_column(c)]; });
      }
    }
  }

  static TC_DEVICE void run(const Problem<Config>& p) {
    Shared& shared = ptx::shared_storage<Shared>();
    const int warp_row = threadIdx.x / kWarpSize * 16;
    ptx::await_earlier_kernels();
    Work work;
    if (!p.locate(blockIdx.x, work)) return;
    load(shared.queries, p.q.column_stride, 0, Config::kSize,
         [&](int line) { return p.row_of(p.q, work, work.first_row + line); });
    Mask<Config> mask(p, work, warp_row);

    u32 spoiled = 0;
#pragma unroll 1
    for (int column = 0; column < Config::kValueSize; column += kWidth) {
      OnlineSoftmax<Config> softmax(mask.remaining_scale(p));
      Sums sums = {};
      for (int step = 0, key = mask.first_key(); step < work.steps;
           ++step, key = mask.next_key(key)) {
        load(shared.keys, p.k.column_stride, 0, Config::kSize,
             [&](int line) { return p.line_of(p.k, work, key + line); });
        load(shared.values, p.v.column_stride, column, Config::kValueSize,
             [&](int line) { return p.line_of(p.v, work, key + line); });
        mask.fetch(key);
        __syncthreads();  // the tiles are complete

        Scores scores = multiply_keys(shared, warp_row);
        mask.apply(scores, key);
        softmax.weigh(scores);
        mask.drop(scores, key);
        softmax.rescale(sums);
        add_values(sums, scores, shared, warp_row);
        __syncthreads();  // every warp is done with them
      }
      spoiled |= write_rows(p, work, warp_row, sums, softmax, column);
    }
    mend_rows(p, work, warp_row, spoiled);
  }
};

}  // namespace tc::attention
