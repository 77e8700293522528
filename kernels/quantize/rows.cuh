// Quantizing with one scale for each row, as an operation for rows/skeleton.cuh.
#pragma once

#include "core/reduce.cuh"
#include "quantize/scaling.cuh"
#include "rows/share.cuh"

namespace tc::rows {

template <class Config>
struct Quantize {
  using Real = Accumulator<typename Config::Element>;
  using Scaling = quantize::Scaling<typename Config::Result>;

  struct State {
    float peak = 0;

    template <int kCount>
    TC_DEVICE void add(const Vector<Real, kCount>& x) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) peak = quantize::with_finite(peak, x[i]);
    }

    template <int kLanes>
    TC_DEVICE State across() const {
      return {max_across<kLanes>(peak)};
    }
  };

  template <int kCount>
  using Terms = NoTerms;

  Array<float, Config::kRank> scales;

  TC_DEVICE Scaling finish(const State& state, const Share<Config>& share) const {
    const float scale = Scaling::scale_for(state.peak);
    if (share.leads()) *share.row_of(scales) = scale;
    return Scaling::by(scale);
  }

  template <int kCount>
  static TC_DEVICE Words<kCount> apply(const Vector<Real, kCount>& x, const Scaling& scaling,
                                       NoTerms) {
    Vector<float, kCount> quotients;
#pragma unroll
    for (int i = 0; i < kCount; ++i) quotients[i] = scaling.divide(x[i]);
    return Scaling::round(quotients);
  }
};

}  // namespace tc::rows
