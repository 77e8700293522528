// The gate between an expert's two products, where it is not fused into the first, and its
// gradient. A row of `products` has the gate's half and then the other. In the gate a thread has
// one vector, and in the gradient a warp has one pair of a token and an expert.
#pragma once

#include "core/reduce.cuh"
#include "core/space.cuh"
#include "fusion/functions.cuh"
#include "grouped/rows.cuh"

namespace tc::grouped {

template <class Config>
struct Gate {
  using Real = typename Config::Real;
  static constexpr int kVector = Config::kVector;

  Rows<typename Config::Element, kVector> products, gated;
  const i32* bounds;
  i64 experts;
  Length vectors;  // of a half

  TC_DEVICE void run() const {
    ptx::await_earlier_kernels();
    const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x, row = vectors.divide(index);
    if (row >= bounds[experts]) return;
    const i64 col = (index - row * vectors.value) * kVector;
    auto values = convert_vector<Real>(products.load(row, col));
    const auto up = convert_vector<Real>(products.load(row, vectors.value * kVector + col));
#pragma unroll
    for (int i = 0; i < kVector; ++i) values[i] = Config::evaluate(values[i], up[i], 0).value;
    gated.store(row, col, values);
  }
};

// `inner` comes with the gradient of the gated values, but for the pair's weight. It leaves with
// those values times the weight, which the second product's gradient needs.
template <class Config>
struct GateGradient {
  using Real = typename Config::Real;
  using Weight = typename Config::Weight;
  static constexpr int kVector = Config::kVector;

  Rows<typename Config::Element, kVector> products, inner, d_products;
  Rows<Weight> weights, d_weights;  // the second may be null
  const i32* rows;
  Length chosen;
  i64 pairs, width;

  TC_DEVICE void run() const {
    ptx::await_earlier_kernels();
    const i64 pair = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / kWarpSize;
    if (pair >= pairs) return;
    const i32 token = chosen.divide(i32(pair)), choice = chosen.remainder(pair), row = rows[pair];
    const int lane = threadIdx.x % kWarpSize;
    const Real weight = convert<Real>(*weights.at(token, choice));
    Real sum = 0;
    for (i64 col = lane * kVector; row >= 0 && col < width; col += kWarpSize * kVector) {
      auto gate = convert_vector<Real>(products.load(row, col));
      auto up = convert_vector<Real>(products.load(row, width + col));
      auto seed = convert_vector<Real>(inner.load(row, col));
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        const auto found = Config::evaluate(gate[i], up[i], weight * seed[i]);
        sum += seed[i] * found.value;
        seed[i] = weight * found.value;
        gate[i] = found.d_gate;
        up[i] = found.d_up;
      }
      inner.store(row, col, seed);
      d_products.store(row, col, gate);
      d_products.store(row, width + col, up);
    }
    sum = sum_across<kWarpSize>(sum);
    if (lane == 0 && d_weights.data) *d_weights.at(token, choice) = convert<Weight>(sum);
  }
};

template <class Real>
struct Gated {
  Real value, d_gate, d_up;
};

}  // namespace tc::grouped
