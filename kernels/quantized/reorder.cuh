// Puts a matrix's columns in the order in which a weight stores its own, or with kBack undoes that.
#pragma once

#include "core/ptx/control.cuh"
#include "fusion/output.cuh"

namespace tc::quantized {

template <class Config>
struct Reorder {
  using T = typename Config::Element;
  static constexpr int kRank = Config::kRank, kRows = Config::kRows;  // the latter to a thread

  Matrix<const T, kRank> source;
  Matrix<T, kRank> target;
  const i32* order;  // each stored column's place
  Axes<kRank> batches;
  i64 count, rows, columns;

  TC_DEVICE void run() const {
    const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    const i64 bands = ceil_div<i64>(rows, kRows), band = index / columns, stored = index % columns;
    const i64 top = band % bands * kRows;
    const auto batch = unflatten(band / bands, batches);
    ptx::await_earlier_kernels();
    if (index >= count) return;

    const i64 from = Config::kBack ? stored : order[stored];
    const i64 to = Config::kBack ? order[stored] : stored;
    T values[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) values[i] = *source.at(batch, lesser(top + i, rows - 1), from);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (top + i < rows) *target.at(batch, top + i, to) = values[i];
    }
  }
};

}  // namespace tc::quantized
