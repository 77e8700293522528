// The host twin of core/ptx/mma.cuh.
#pragma once

#include "core/types.cuh"
#include "operand_formats.h"

namespace tc::ptx {

template <class A, class B>
struct Mma {
  static_assert(sim::kMayMultiply<A, B>);
  using Register = Choose<kSame<A, double>, double, u32>;

  static void run(Accumulator<A> (&d)[4], const Register (&a)[16 / sizeof(Register)],
                  const Register (&b)[8 / sizeof(Register)], TC_SITE) {
    static constexpr sim::Product kProduct{sim::kFormat<A>, sim::kFormat<B>, 16, 8, 32};
    sim::require(sim::kIsFp8<A> ? TC_HAS_FP8 : TC_HAS_MMA, "mma.sync of this type", site);
    sim::mma(kProduct, d, a, b, site);
  }

  template <class Double>
  static void run(Double (&d)[4], const double (&a)[4], const double (&b)[2], TC_SITE) {
    run(d, {a[0], a[1]}, {b[0]}, site);
    run(d, {a[2], a[3]}, {b[1]}, site);
  }
};

}  // namespace tc::ptx
