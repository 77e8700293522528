// Copies each token to the rows of its experts. A thread has one vector of a token. The first block
// lists the tiles instead, which saves a launch.
#pragma once

#include "grouped/rows.cuh"
#include "grouped/tiles.cuh"

namespace tc::grouped {

template <class Config>
struct GatherTokens {
  static constexpr int kVector = Config::kVector;

  Rows<typename Config::Element, kVector> source, target;
  const i32* rows;
  i64 tokens, chosen;
  Length vectors;  // of a token
  TileList list;
  const i32* bounds;
  i64 experts;

  TC_DEVICE void run() const {
    ptx::await_earlier_kernels();
    if (blockIdx.x == 0) return list.fill(bounds, experts);
    const i64 index = i64(blockIdx.x - 1) * kThreads + threadIdx.x, token = vectors.divide(index);
    if (token >= tokens) return;
    const i64 col = (index - token * vectors.value) * kVector;
    const auto values = source.load(token, col);
#pragma unroll 2
    for (int i = 0; i < int(chosen); ++i) {
      const i32 row = rows[token * chosen + i];
      if (row >= 0) store_global(target.at(row, col), values);
    }
  }
};

}  // namespace tc::grouped
