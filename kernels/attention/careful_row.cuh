// One row of attention by a whole warp, a key at a time, without reading the keys that it hides.
//
// The kernels give a hidden key a weight of zero, but still multiply its value, and zero times NaN
// or infinity is NaN. So a row that comes out as NaN is done again here. That is rare, so this is
// written to take few registers, and is slow.
#pragma once

#include "attention/mask.cuh"

namespace tc::attention {

template <class Config>
struct CarefulRow {
  using Real = typename Problem<Config>::Real;
  using Element = typename Config::Element;
  static constexpr int kColumns = Config::kPaddedValueSize / kWarpSize;

  RowTotal<Real> total = {minus_infinity(), 0};
  Real sums[kColumns] = {};

  static TC_DEVICE int column(int c) { return c * kWarpSize + threadIdx.x % kWarpSize; }

  TC_DEVICE CarefulRow(const Problem<Config>& p, const Work& work, int row) {
    const Element* query = p.row_of(p.q, work, row);
    const int first = max(p.first_visible(work, row), p.bottom_of(work));
    const int end = min(p.first_hidden(work, row), p.top_of(work));
#pragma unroll 1
    for (int key = first; key < end; ++key) {
      const Real term = Mask<Config>::term_of(p, work, row, key);
      if (term == minus_infinity()) continue;
      const auto *k = p.line_of(p.k, work, key), *v = p.line_of(p.v, work, key);
      Real product = 0, values[kColumns];
#pragma unroll
      for (int c = 0; c < Config::kPaddedSize / kWarpSize; ++c) {
        product += read<Config::kSize>(query, p.q, c) * read<Config::kSize>(k, p.k, c);
      }
#pragma unroll
      for (int c = 0; c < kColumns; ++c) values[c] = read<Config::kValueSize>(v, p.v, c);
      if constexpr (Problem<Config>::kIsFp8) {
        product *= p.key_scale.of(p.key_head(work));
#pragma unroll
        for (Real& value : values) value *= p.value_scale.of(p.key_head(work));
      }
      if constexpr (Config::kDrops) {
        const bool is_kept = p.draws_of(work, row).keeps(p.query_of(row), key);
#pragma unroll
        for (Real& value : values) value *= is_kept ? p.dropout.boost() : 0;
      }
      const Position at = p.position_of(work, row, key);
      const Real score = Mask<Config>::score_of(p, sum_across<kWarpSize>(product), at);
      if (!Config::kHasScore || score != minus_infinity()) add(score + term, values);
    }
  }

 private:
  template <int kLength, class T>
  static TC_DEVICE Real read(const T* line, const Array<const T>& array, int c) {
    if (line == nullptr || column(c) >= kLength) return 0;
    return convert<Real>(line[column(c) * array.column_stride]);
  }

  // A step of the online softmax.
  TC_DEVICE void add(Real score, const Real (&values)[kColumns]) {
    const Real max = fmax(total.max, score), base = max == minus_infinity() ? 0 : max;
    const Real shrink = quick_exp(total.max - base), weight = quick_exp(score - base);
    total = {max, total.sum * shrink + weight};
#pragma unroll
    for (int c = 0; c < kColumns; ++c) sums[c] = sums[c] * shrink + weight * values[c];
  }
};

}  // namespace tc::attention
