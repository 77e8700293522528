// LayerNorm and RMSNorm, as operations for rows/skeleton.cuh.
#pragma once

#include "core/access.cuh"
#include "core/convert.cuh"
#include "fusion/functions.cuh"
#include "normalization/moments.cuh"
#include "rows/share.cuh"
#include "rows/staging.cuh"

namespace tc::rows {

template <class Config, template <class> class Summary>
struct Norm {
  using Real = Accumulator<typename Config::Element>;
  using State = Summary<Real>;

  // A weight or a bias. T is void if there is none, and then every element is kNeutral.
  template <class T>
  struct Parameter {
    const T* data;
    i64 step;
  };

  template <class T, int kCount, int kNeutral, bool kAbsent = kSame<T, void>>
  struct Term {
    // Narrow units take more loads but less shifting, which pays where loads are cheap.
    static constexpr int kNarrowest = Config::kTeam == Team::kLanes ? 4 : 16;
    static constexpr int kUnitBytes =
        sizeof(T) * kCount > 16 ? 16 : greater<int>(sizeof(T), kNarrowest);
    static constexpr bool kShifted = Config::kShiftsTerms && kCount > 1;
    using Copy = Staged<T, kCount, Config::kSlots, kShifted>;
    static constexpr int kStagedBytes = Copy::kBytes;
    Fetch<T, kCount, kShifted, kUnitBytes> fetch;

    static TC_DEVICE u32 stage(u8* copy, const Parameter<T>& parameter, i64 column, int vectors,
                               ptx::Mbarrier& landed) {
      return Copy::copy(copy, parameter.data + column, vectors, landed);
    }
    TC_DEVICE void take(u8* copy, int slot, const Parameter<T>& parameter, i64 column) {
      const T* start = parameter.data + column;
      fetch.issue_past(Copy::of_lane(copy, start, slot), Copy::shift(start));
    }
    TC_DEVICE void issue(const Parameter<T>& parameter, i64 column, int offset, bool exists) {
      const i64 step = Config::kWidth > 1 ? 1 : parameter.step;
      fetch.issue(parameter.data + column * step, offset * step, exists);
    }
    TC_DEVICE Vector<Real, kCount> get() const { return convert_vector<Real>(fetch.get()); }
  };

  template <class T, int kCount, int kNeutral>
  struct Term<T, kCount, kNeutral, true> {
    static constexpr int kStagedBytes = 0;
    static TC_DEVICE u32 stage(u8*, const Parameter<T>&, i64, int, ptx::Mbarrier&) { return 0; }
    TC_DEVICE void take(u8*, int, const Parameter<T>&, i64) {}
    TC_DEVICE void issue(const Parameter<T>&, i64, int, bool) {}
    TC_DEVICE Term get() const { return {}; }
    // Adding -0 changes nothing, so the compiler drops it.
    TC_DEVICE Real operator[](int) const { return kNeutral ? Real(kNeutral) : Real(-0.0); }
  };

  template <int kCount>
  struct Terms {
    using Weight = Term<typename Config::Weight, kCount, 1>;
    using Bias = Term<typename Config::Bias, kCount, 0>;
    static constexpr int kStagedBytes = Weight::kStagedBytes + Bias::kStagedBytes;
    Weight weight;
    Bias bias;

    static TC_DEVICE u32 stage(u8* copy, const Norm& norm, i64 column, int vectors,
                               ptx::Mbarrier& landed) {
      return Weight::stage(copy, norm.weight, column, vectors, landed) +
             Bias::stage(copy + Weight::kStagedBytes, norm.bias, column, vectors, landed);
    }
    TC_DEVICE void take(u8* copy, int slot, const Norm& norm, i64 column) {
      weight.take(copy, slot, norm.weight, column);
      bias.take(copy + Weight::kStagedBytes, slot, norm.bias, column);
    }
    TC_DEVICE void issue(const Norm& norm, i64 column, int offset, bool exists) {
      weight.issue(norm.weight, column, offset, exists);
      bias.issue(norm.bias, column, offset, exists);
    }
  };

  struct Finished {
    Real center, scale;
  };

  Parameter<typename Config::Weight> weight;
  Parameter<typename Config::Bias> bias;
  Scalar<Real> eps;

  TC_DEVICE Finished finish(const State& state, const Share<Config>& share) const {
    const Real length = share.length;
    return {state.center(), rsqrt(state.squares * quick_reciprocal(length) + eps.value)};
  }

  template <int kCount>
  static TC_DEVICE Vector<Real, kCount> apply(Vector<Real, kCount> x, const Finished& finished,
                                              const Terms<kCount>& terms) {
    const auto weight = terms.weight.get();
    const auto bias = terms.bias.get();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      x[i] = (x[i] - finished.center) * finished.scale * weight[i] + bias[i];
    }
    return x;
  }
};

template <class Config>
using LayerNorm = Norm<Config, Moments>;
template <class Config>
using RmsNorm = Norm<Config, Squares>;

}  // namespace tc::rows
