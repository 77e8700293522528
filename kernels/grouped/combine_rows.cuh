// Adds up each token's rows, in the order of its choices. A thread has one vector of a token.
#pragma once

#include "core/space.cuh"
#include "grouped/rows.cuh"

namespace tc::grouped {

template <class Config>
struct CombineRows {
  using Element = typename Config::Element;
  using Real = Accumulator<Element>;
  static constexpr int kVector = Config::kVector;
  static constexpr int kBatch = Config::kBatch;  // rows that a thread has in flight

  Rows<Element, kVector> source, target;
  const i32* rows;
  i64 tokens, chosen;
  Length vectors;                         // of a token
  Rows<typename Config::Weight> weights;  // null for a plain sum

  TC_DEVICE void run() const {
    ptx::await_earlier_kernels();
    const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x, token = vectors.divide(index);
    if (token >= tokens) return;
    const i64 col = (index - token * vectors.value) * kVector;
    Vector<Real, kVector> sums = {};
    for (int first = 0; first < int(chosen); first += kBatch) {
      i32 own[kBatch];
      Real factors[kBatch];
      Fetch<Element, kVector> terms[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int choice = lesser(first + i, int(chosen) - 1);
        own[i] = rows[token * chosen + choice];
        if (first + i != choice) own[i] = -1;
        factors[i] = weights.data ? convert<Real>(*weights.at(token, choice)) : 1;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) terms[i].issue(source.at(own[i], col), 0, own[i] >= 0);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Real factor = own[i] >= 0 ? factors[i] : 0;  // a skipped choice's may be NaN
        const auto term = convert_vector<Real>(terms[i].get());
#pragma unroll
        for (int j = 0; j < kVector; ++j) sums[j] += factor * term[j];
      }
    }
    target.store(token, col, sums);
  }
};

}  // namespace tc::grouped
