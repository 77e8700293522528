// Softmax and log-softmax, as operations for rows/skeleton.cuh.
#pragma once

#include "core/real.cuh"
#include "core/reduce.cuh"
#include "rows/share.cuh"

namespace tc::rows {

// The largest of some values, and the sum of exp(value - largest). Starting from the lowest finite
// number, and not from -inf, keeps a run of -inf from making inf - inf. NaN spreads by the sum.
template <class Real>
struct Exponentials {
  Real largest = kSame<Real, float> ? -3.4028234663852886e38 : -1.7976931348623157e308;
  Real sum = 0;

  TC_DEVICE Real sum_relative_to(Real top) const { return sum * quick_exp(largest - top); }

  template <int kCount>
  TC_DEVICE void add(Vector<Real, kCount> x) {
    Real top = largest;
#pragma unroll
    for (int i = 0; i < kCount; ++i) top = max(top, x[i]);
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = quick_exp(x[i] - top);
    *this = {top, sum_relative_to(top) + sum_of(x)};
  }

  TC_DEVICE void merge(const Exponentials& other) {
    const Real top = max(largest, other.largest);
    *this = {top, sum_relative_to(top) + other.sum_relative_to(top)};
  }

  template <int kLanes>
  TC_DEVICE Exponentials across() const {
    const Real top = max_across<kLanes>(largest);
    return {top, sum_across<kLanes>(sum_relative_to(top))};
  }
};

template <class Config, bool kLog>
struct SoftmaxOf {
  using Real = Accumulator<typename Config::Element>;
  using State = Exponentials<Real>;

  struct Finished {
    Real largest, correction;
    TC_DEVICE Real operator()(Real x) const {
      return kLog ? x - largest - correction : quick_exp(x - largest) * correction;
    }
  };

  template <int kCount>
  using Terms = NoTerms;

  template <class Place>
  static TC_DEVICE Finished finish(const State& state, const Place&) {
    return {state.largest, kLog ? log(state.sum) : quick_reciprocal(state.sum)};
  }

  template <int kCount>
  static TC_DEVICE Vector<Real, kCount> apply(Vector<Real, kCount> x, const Finished& finished,
                                              NoTerms) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = finished(x[i]);
    return x;
  }
};

template <class Config>
using Softmax = SoftmaxOf<Config, false>;
template <class Config>
using LogSoftmax = SoftmaxOf<Config, true>;

}  // namespace tc::rows
