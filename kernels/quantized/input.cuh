// A quantized weight as a GEMM rung's first operand.
#pragma once

#include "gemm/problem.cuh"
#include "quantized/format.cuh"

namespace tc::quantized {

// The kernel multiplies it as a matrix of A, but loaders read only `blocks`.
template <class Format, bool kTransposed, class A, int kRank>
struct Input : gemm::Input<A, kRank> {
  Blocks<Format> blocks;
};

// gemm.cu.j2 gives an input only the last two of its arguments.
template <class Format, bool kTransposed>
struct Stored {
  template <class A, int kRank>
  using As = Input<Format, kTransposed, A, kRank>;
};

}  // namespace tc::quantized
