// Writes a quantized weight's values, eight to a thread, for QuantizedWeight.dequantize.
#pragma once

#include "core/ptx/control.cuh"
#include "fusion/output.cuh"
#include "quantized/dequantize.cuh"

namespace tc::quantized {

template <class Config>
struct Expand {
  using Format = typename Config::Format;
  using T = typename Config::Element;

  Blocks<Format> blocks;
  const i32* order;  // each stored column's place, or null
  Matrix<T, 1> out;
  i64 count, rows, columns;
  i64 stores_vectors;

  TC_DEVICE void run() const {
    const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    const i64 per_row = ceil_div<i64>(columns, 8), line = index / per_row;
    const i64 expert = line / rows, row = line % rows, first = index % per_row * 8;
    ptx::await_earlier_kernels();
    if (index >= count) return;

    const auto values = read_eight<T>(blocks, expert * blocks.bands * Format::kRows + row, first);
    if (stores_vectors) return store_global(out.at({expert}, row, first), values);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const i64 column = first + i;
      if (column < columns) *out.at({expert}, row, order ? order[column] : column) = values[i];
    }
  }
};

}  // namespace tc::quantized
