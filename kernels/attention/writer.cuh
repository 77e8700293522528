// Writes a warp's finished rows from its registers, so that no shared memory is held for them.
#pragma once

#include "attention/careful_row.cuh"
#include "attention/problem.cuh"
#include "attention/softmax.cuh"
#include "core/quad.cuh"

namespace tc::attention {

// A row that saw no key is zero, even if a NaN value met its zero weights.
template <class Config, class Sums, class Real, class T>
TC_DEVICE void write_row(T* target, i64 stride, Sums& sums, int r, int first_column, Real total,
                         bool exists) {
  const Real factor = quick_reciprocal(total);
  if constexpr (Config::kStoresVectors) {
    // The quad trades pairs, until each lane has 8 neighbours of every 32 columns.
#pragma unroll
    for (int c = 0; c < Sums::kColumns; c += 8) {
      Vector<float, 8> values;
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = sums(r, c + i) * factor;
      auto words = bit_cast<Vector<u32, 4>>(convert_vector<T>(values));
      transpose_in_quad(words);
      const int column = first_column + 4 * c + 8 * quad_lane();
      if (exists && column < Config::kValueSize) {
        *reinterpret_cast<Vector<u32, 4>*>(target + column) = total == 0 ? Vector<u32, 4>{} : words;
      }
    }
  } else {
    sums.each_of_row(r, [&](Real& sum, int c) {
      const int column = first_column + own_column(c);
      if (exists && column < Config::kValueSize) {
        target[column * stride] = convert<T>(total == 0 ? 0 : sum * factor);
      }
    });
  }
}

// NaN spreads through an FMA, which takes two sums at a time. No finite sums can make one.
template <class Sums>
TC_DEVICE bool may_hold_nan(Sums& sums, int r) {
  auto probe = sums(r, 0) * sums(r, 1);
#pragma unroll
  for (int c = 2; c < Sums::kColumns; c += 2) probe = fma(sums(r, c), sums(r, c + 1), probe);
  return probe != probe;
}

// `sums` are the columns from `first_column` of the rows from `warp_row` of the tile. Returns a bit
// for each of the thread's rows whose NaN may have come from a hidden value, for mend_rows.
template <class Config, class Sums>
[[nodiscard]] TC_DEVICE u32 write_rows(const Problem<Config>& p, const Work& work, int warp_row,
                                       Sums& sums, const OnlineSoftmax<Config>& softmax,
                                       int first_column = 0) {
  using Real = typename Problem<Config>::Real;
  if constexpr (Config::kDrops) {
    const Real boost = p.dropout.boost();
    sums.each([&](Real& sum, int) { sum *= boost; });
  }
  if constexpr (Problem<Config>::kIsFp8) {
    const Real scale = p.value_scale.of(p.key_head(work));
    sums.each([&](Real& sum, int) { sum *= scale; });
  }
  u32 spoiled = 0;
#pragma unroll
  for (int r = 0; r < Sums::kRows; ++r) {
    const int row = work.first_row + warp_row + own_row(r);
    const Real total = sum_across<4>(softmax.sum[r]), max = softmax.max[r] * softmax.scale;
    const bool leads = row >= 0 && quad_lane() == 0 && first_column == 0;
    spoiled |= u32(may_hold_nan(sums, r) & (total > 0) & (row >= 0)) << own_row(r);
    auto* target = p.result_of(p.out, work, row, Config::kPaddedValueSize);
    if constexpr (Config::kSplitsKeys) {
      // Not yet divided, and padded to the tile's width.
      target += first_column;
#pragma unroll
      for (int c = 0; c < Sums::kColumns; c += 2) {
        const Vector<Real, 2> pair = {sums(r, c), sums(r, c + 1)};
        if (row >= 0) store_vector(target + own_column(c), pair);
      }
      if (leads) *p.result_of(p.lse, work, row) = {max, total};
    } else if constexpr (Config::kHasSinks) {
      const RowEnd<Real> end = p.sinks.join(p.head_of(work, row), max, total);
      write_row<Config>(target, p.out.column_stride, sums, r, first_column, end.divisor, row >= 0);
      if (p.lse.data != nullptr && leads) *p.row_of(p.lse, work, row) = end.lse;
    } else {
      write_row<Config>(target, p.out.column_stride, sums, r, first_column, total, row >= 0);
      if (p.lse.data != nullptr && leads) *p.row_of(p.lse, work, row) = max + log(total);
    }
  }
  return spoiled;
}

// Computes the rows that write_rows found spoiled afresh, and writes them again.
template <class Config>
TC_DEVICE void mend_rows(const Problem<Config>& p, const Work& work, int warp_row, u32 spoiled) {
  if (__builtin_expect(!__any_sync(kAllLanes, spoiled != 0) || !p.hides_keys(), true)) return;
  __syncwarp();  // other lanes wrote these places first
#pragma unroll 1
  for (int i = 0; i < 16 * Config::kSlabs; ++i) {
    if (!__any_sync(kAllLanes, spoiled >> i & 1)) continue;
    const int row = work.first_row + warp_row + i;
    const CarefulRow<Config> careful(p, work, row);
    auto* target = p.result_of(p.out, work, row, Config::kPaddedValueSize);
#pragma unroll
    for (int c = 0; c < CarefulRow<Config>::kColumns; ++c) {
      const int column = careful.column(c);
      if constexpr (Config::kSplitsKeys) {
        target[column] = careful.sums[c];
        if (column == 0) *p.result_of(p.lse, work, row) = careful.total;
      } else if (column < Config::kValueSize) {
        auto divisor = careful.total.sum;
        if constexpr (Config::kHasSinks) {
          divisor = p.sinks.join(p.head_of(work, row), careful.total.max, divisor).divisor;
        }
        const auto value = careful.sums[c] * quick_reciprocal(divisor);
        target[column * p.out.column_stride] = convert<typename Config::Element>(value);
      }
    }
  }
}

}  // namespace tc::attention
