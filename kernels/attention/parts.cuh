// Joins what the splits of the keys have left for a row: each one's largest score, the sum of its
// weights and the sums of its weighted values. They are added in a fixed order, as steps of the
// online softmax would be.
#pragma once

#include "attention/problem.cuh"
#include "attention/softmax.cuh"

namespace tc::attention {

// A lane's kWidth neighbouring columns of a part.
template <class Real, int kWidth>
struct Part {
  static constexpr int kMostWarps = kWidth == 1 ? 16 : 8;  // their parts take shared memory

  RowTotal<Real> total = {minus_infinity(), 0};
  Vector<Real, kWidth> sums = {};

  // The block's warps share out the `count` parts. The first gets the result, and true.
  template <class Load>
  TC_DEVICE bool gather(int count, Load load) {
    __shared__ Real of_warp[kMostWarps][2 + kWidth][kWarpSize];
    const int warp = threadIdx.x / kWarpSize, lane = threadIdx.x % kWarpSize;
    const int warps = blockDim.x / kWarpSize;
    *this = join(warp, count, warps, load);
    if (warps == 1) return true;
    of_warp[warp][0][lane] = total.max;
    of_warp[warp][1][lane] = total.sum;
#pragma unroll
    for (int c = 0; c < kWidth; ++c) of_warp[warp][2 + c][lane] = sums[c];
    __syncthreads();  // every warp's part is written
    if (warp > 0) return false;
    *this = join(0, warps, 1, [&](int i) {
      Part part = {{of_warp[i][0][lane], of_warp[i][1][lane]}};
#pragma unroll
      for (int c = 0; c < kWidth; ++c) part.sums[c] = of_warp[i][2 + c][lane];
      return part;
    });
    return true;
  }

  // The columns from `column` of a row of the results.
  template <class T, class Sink>
  TC_DEVICE void write(const Array<T>& out, const Array<Real>& lse, const Sinks<Sink>& sinks,
                       int batch, int head, int query, int column, int value_size) const {
    const RowEnd<Real> end = sinks.data != nullptr
                                 ? sinks.join(head, total.max, total.sum)
                                 : RowEnd<Real>{total.sum, total.max + log(total.sum)};
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      const Real value = total.sum == 0 ? 0 : sums[c] * quick_reciprocal(end.divisor);
      if (column + c < value_size) {
        out.row(batch, head, query)[(column + c) * out.column_stride] = convert<T>(value);
      }
    }
    if (lse.data != nullptr && column == 0) *lse.row(batch, head, query) = end.lse;
  }

  // One warp's work, with kChunk loads in flight.
  template <int kChunk = 8, class Load>
  static TC_DEVICE Part join(int first, int end, int stride, Load load) {
    Part joined;
    for (; first < end; first += kChunk * stride) {
      Part parts[kChunk + 1];
      parts[kChunk] = joined;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) {
        if (first + i * stride < end) parts[i] = load(first + i * stride);
      }
      joined = {};
#pragma unroll
      for (const Part& part : parts) joined.total.max = fmax(joined.total.max, part.total.max);
      const Real base = joined.total.max == minus_infinity() ? 0 : joined.total.max;
#pragma unroll
      for (const Part& part : parts) {
        const Real weight = quick_exp(part.total.max - base);
        joined.total.sum += weight * part.total.sum;
#pragma unroll
        for (int c = 0; c < kWidth; ++c) {
          joined.sums[c] += part.total.sum == 0 ? 0 : weight * part.sums[c];
        }
      }
    }
    return joined;
  }
};

}  // namespace tc::attention
