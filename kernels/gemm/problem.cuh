// What every GEMM rung is given, and which part of it a block computes.
//
// Both operands are seen as (outer, K) matrices: A is M x K, and B is N x K. A rung is a function
// of one Config, which templates/gemm.cu.j2 fills in.
#pragma once

#include "core/ptx/control.cuh"
#include "core/space.cuh"
#include "fusion/output.cuh"

namespace tc::gemm {

// One block's share: a tile of the result, summed over a range of K.
template <int kRank>
struct Work {
  Axes<kRank> batch;
  i64 row, col;
  i64 k_begin, k_count;
};

// When K is split, the first batch axis numbers the parts, and the result holds partial sums.
template <int kRank>
struct Schedule {
  i64 k;
  i64 k_per_part, k_part_stride;  // k and 0 if K is not split
  i64 tile_count;
  // In tiles. Tensor cores would stand idle during ordinary divisions by these.
  Length per_batch, per_band, band_height, last_band_height;
  i64 last_band;
  Axes<kRank> batches;

  // Tiles are numbered down a band of a few tile rows and then across it, so that the blocks that
  // run together share both operands in the L2 cache.
  TC_DEVICE Work<kRank> locate(i32 index, int tile_m, int tile_n) const {
    const i32 in_batch = per_batch.remainder(index);
    const i32 band = per_band.divide(in_batch), in_band = per_band.remainder(in_batch);
    const Length height = band == i32(last_band) ? last_band_height : band_height;
    Work<kRank> work;
    work.batch = unflatten(u32(per_batch.divide(index)), batches);
    work.row = i64(band * i32(band_height.value) + height.remainder(in_band)) * tile_m;
    work.col = i64(height.divide(in_band)) * tile_n;
    work.k_begin = work.batch.at[0] * k_part_stride;
    work.k_count = lesser(k_per_part, k - work.k_begin);
    return work;
  }
};

template <class T, int kRank>
struct Input {
  Matrix<const T, kRank> matrix;
  i64 outer;        // M or N
  i64 part_stride;  // between the parts of a split float32; see Terms
  // One scale for each 128 of K, and for each row of A or each 128 columns of B.
  Matrix<const float, kRank> scales;
};

template <class Config>
struct Problem {
  Schedule<Config::kRank> schedule;
  typename Config::InputA a;  // each an Input, or derived from one
  typename Config::InputB b;
  typename Config::Output output;

  static constexpr int kScaleBlock = 128;

  // The block scales of A[row, k] and B[col, k]; past an edge, those of the edge.
  TC_DEVICE float scale_a(const Work<Config::kRank>& work, i64 row, i64 k) const {
    if constexpr (!Config::kScaledA) return 1.0f;
    return *a.scales.at(work.batch, lesser(row, a.outer - 1), scale_column(k));
  }
  TC_DEVICE float scale_b(const Work<Config::kRank>& work, i64 col, i64 k) const {
    if constexpr (!Config::kScaledB) return 1.0f;
    return *b.scales.at(work.batch, u64(lesser(col, b.outer - 1)) / kScaleBlock, scale_column(k));
  }
  TC_DEVICE i64 scale_column(i64 k) const { return u64(lesser(k, schedule.k - 1)) / kScaleBlock; }
};

// The products that make up one step. A float32 that is split into three bfloat16 parts, largest
// first, needs six: the other three fall below its last bit. Two float16 parts need the last three
// of those. They run smallest first, because tensor cores truncate when they add.
template <int kParts>
struct Terms {
  static_assert(1 <= kParts && kParts <= 3);
  static constexpr int kCount = kParts * (kParts + 1) / 2;
  static TC_DEVICE int a(int term) {
    term += 6 - kCount;
    return term == 0 ? 2 : term == 2 || term == 3;
  }
  static TC_DEVICE int b(int term) {
    term += 6 - kCount;
    return term == 1 ? 2 : term == 2 || term == 4;
  }
};

}  // namespace tc::gemm
