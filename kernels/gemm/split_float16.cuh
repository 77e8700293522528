// Splits a float32 operand into two float16 parts, which need three products where bfloat16's
// three parts need six. float16 has little range, so each line (a row of A, or a column of B) is
// first scaled by a power of two that puts its largest element in [2^14, 2^15).
//
// The parts then hold an element to one unit in its last place, unless it is tiny: below 2^-2 and
// not zero. A tiny one is off by up to 2^-25, and its product by 2^-10. That is lost in the
// rounding of any product of two large elements, from 2^7 up. A line's shortfall counts its
// elements that are not large, and its tiny ones once more. So if the shortfalls of a row and a
// column add up to at most K, their sum has a large product for each tiny element, and is accurate.
//
// A block reads kLines lines twice. Each thread takes runs of 8 neighbours in the target: along one
// line if that is K-major, and else across 8 lines.
#pragma once

#include "gemm/pack.cuh"

namespace tc::gemm {

template <class Config>
struct SplitFloat16 {
  static constexpr int kRun = 8, kLines = Config::kLines;
  static constexpr int kOwnLines = Config::kKMajor ? 1 : kRun;
  static constexpr int kAcross = kLines / kOwnLines, kAlong = Config::kThreads / kAcross;
  static constexpr int kStep = kAlong * kRun / kOwnLines;  // of K, for the whole block
  static_assert(Config::kKMajor ? kAlong % kWarpSize == 0 : kAcross <= kWarpSize);
  // For a line's largest element. Within these, undoing the scales cannot overflow or underflow.
  static constexpr int kLeastExponent = -50, kMostExponent = 50;

  Matrix<const float, Config::kRank> source;  // a row is a line
  Matrix<Half, Config::kRank> target;
  i64 part_stride;
  Matrix<float, Config::kRank> unscales;  // one column: what to multiply each line's sums by
  i64 lines, k, blocks_per_batch;
  Axes<Config::kRank> batches;
  Verdict* verdict;
  i64 side;  // 0 for A, and 1 for B

  static TC_DEVICE int exponent_of(u32 magnitude) { return int(magnitude >> 23) - 127; }
  static TC_DEVICE int shift_of(u32 largest) {
    return 14 - fn::clamp(exponent_of(largest), kLeastExponent, kMostExponent);
  }

  // Zeros past the edges.
  TC_DEVICE Vector<float, kRun> load(const Axes<Config::kRank>& batch, i64 line, i64 place) const {
    const float* start = source.at(batch, line, place);
    const i64 left = Config::kKMajor ? k - place : lines - line;
    const i64 step = Config::kKMajor ? source.col_stride : source.row_stride;
    Vector<float, kRun> run;
    if (Config::kIsAligned && left >= kRun) {
      const auto low = load_vector<4>(start), high = load_vector<4>(start + 4);
#pragma unroll
      for (int i = 0; i < 4; ++i) run[i] = low[i], run[i + 4] = high[i];
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] = i < left ? start[i * step] : 0;
    }
    return run;
  }

  // Joins the values of the lanes that have the same lines. True in the first of each such set.
  template <class Join>
  static TC_DEVICE bool join_lanes(u32 (&values)[kOwnLines], Join join) {
    constexpr int kDistinct = Config::kKMajor ? 1 : kAcross;
#pragma unroll
    for (u32& value : values) {
#pragma unroll
      for (int flip = kWarpSize / 2; flip >= kDistinct; flip /= 2) {
        value = join(value, __shfl_xor_sync(kAllLanes, value, flip));
      }
    }
    return threadIdx.x % kWarpSize < kDistinct;
  }

  TC_DEVICE void run() const {
    __shared__ u32 largest[kLines], shortfall[kLines];
    const auto batch = unflatten(blockIdx.x / u32(blocks_per_batch), batches);
    const i64 first_line = i64(blockIdx.x % u32(blocks_per_batch)) * kLines;
    const u32 own = (Config::kKMajor ? threadIdx.x / kAlong : threadIdx.x % kAcross) * kOwnLines;
    const i64 first = Config::kKMajor ? threadIdx.x % kAlong * kRun : threadIdx.x / kAcross;
    const i64 line = first_line + own;
    const i64 runs = line < lines && first < k ? ceil_div<i64>(k - first, kStep) : 0;
    if (threadIdx.x < kLines) largest[threadIdx.x] = shortfall[threadIdx.x] = 0;
    __syncthreads();  // they are cleared
    ptx::await_earlier_kernels();

    u32 magnitudes[kOwnLines] = {};  // as integers, among which NaN is the largest
#pragma unroll 4
    for (i64 i = 0; i < runs; ++i) {
      const auto items = load(batch, line, first + i * kStep);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        u32& most = magnitudes[j % kOwnLines];
        most = max(most, bit_cast<u32>(items[j]) & 0x7fffffff);
      }
    }
    if (join_lanes(magnitudes, [](u32 a, u32 b) { return max(a, b); })) {
#pragma unroll
      for (int j = 0; j < kOwnLines; ++j) atomicMax(&largest[own + j], magnitudes[j]);
    }
    __syncthreads();  // each line's largest is known

    float scales[kOwnLines];
#pragma unroll
    for (int j = 0; j < kOwnLines; ++j) scales[j] = power_of_two(shift_of(largest[own + j]));
    u32 counts[kOwnLines] = {};
    bool has_tiny = false;
    // Backwards, since the caches still hold what was read last.
#pragma unroll 2
    for (i64 i = runs - 1; i >= 0; --i) {
      const i64 place = first + i * kStep;
      auto items = load(batch, line, place);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const bool is_zero = items[j] == 0, exists = !Config::kKMajor || place + j < k;
        items[j] *= scales[j % kOwnLines];
        const bool is_tiny = !is_zero && fn::abs(items[j]) < 0x1p-2f;
        counts[j % kOwnLines] += (exists && fn::abs(items[j]) < 0x1p7f) + is_tiny;
        has_tiny |= is_tiny;
      }
      store_parts<2>(target.at(batch, line, place), part_stride, items);
    }
    if (join_lanes(counts, [](u32 a, u32 b) { return a + b; })) {
#pragma unroll
      for (int j = 0; j < kOwnLines; ++j) atomicAdd(&shortfall[own + j], counts[j]);
    }
    has_tiny = __syncthreads_or(has_tiny);  // and each line's shortfall is known

    if (threadIdx.x >= kLines || first_line + threadIdx.x >= lines) return;
    const u32 most = largest[threadIdx.x];
    *unscales.at(batch, first_line + threadIdx.x, 0) = power_of_two(-shift_of(most));
    const bool is_too_large = exponent_of(most) > kMostExponent;
    // A line of zeros has exact sums.
    const i32 share =
        most == 0 ? 0 : ceil_div<i64>(i64(shortfall[threadIdx.x]) * Verdict::kAllOfK, k);
    atomicMax(&verdict->worst_shortfall[side], is_too_large ? 2 * Verdict::kAllOfK : share);
    if (is_too_large || (has_tiny && threadIdx.x == 0)) atomicOr(&verdict->has_tiny, 1);
  }
};

}  // namespace tc::gemm
