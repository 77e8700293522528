// A sink is a logit for each query head, which joins the softmax's sum and has no value. It is
// added once a row is complete, so the main loops know nothing of it.
#pragma once

#include "core/convert.cuh"
#include "core/real.cuh"

namespace tc::attention {

// What a finished row's sums are divided by, or 0 if it saw no key; and its log-sum-exp.
template <class Real>
struct RowEnd {
  Real divisor, lse;
};

template <class T>
struct Sinks {
  const T* data;  // or null
  i64 stride;

  template <class Real>
  TC_DEVICE Real of(int head) const {
    return convert<Real>(data[head * stride]);
  }

  // For a row whose weights, exp(score - max), add up to `sum`.
  template <class Real>
  TC_DEVICE RowEnd<Real> join(int head, Real max, Real sum) const {
    const Real sink = of<Real>(head);
    if (sum == 0) return {0, sink};
    const Real top = fmax(max, sink);
    return {sum + quick_exp(sink - max),
            top + log(sum * quick_exp(max - top) + quick_exp(sink - top))};
  }
};

}  // namespace tc::attention
