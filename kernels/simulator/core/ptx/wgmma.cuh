// The host twin of core/ptx/wgmma.cuh.
#pragma once

#include "core/types.cuh"
#include "operand_formats.h"

namespace tc::ptx {

#define TC_DEFINE_WGMMA(...)
#define TC_DEFINE_WGMMA_FROM_REGISTERS(...)

template <class A, class B, int kN>
struct Wgmma {
  static_assert(sim::kMayMultiply<A, B>);
  static_assert(!kSame<A, double> && (!kIsPacked<A> || kSame<A, BitsAnd>),
                "wgmma has no form for this type");
  static_assert(kN % 8 == 0 && kN >= 8 && kN <= 256);
  static_assert(kSame<Accumulator<A>, float> || kN <= 32 || kN % 16 == 0);

  template <bool kAKMajor, bool kBKMajor>
  static void run(Accumulator<A> (&d)[kN / 2], u64 a, u64 b, bool accumulate, TC_SITE) {
    static_assert(sizeof(A) == 2 || (kAKMajor && kBKMajor), "only 16-bit operands may be MN-major");
    // One warp's share of the 64 rows.
    static constexpr sim::Product kProduct{sim::kFormat<A>, sim::kFormat<B>, 16, kN, 32,
                                           kAKMajor,        kBKMajor};
    sim::require(TC_HAS_WGMMA, "wgmma", site);
    sim::wgmma(kProduct, d, a, b, accumulate, site);
  }
};

template <class A, class B, int kN>
struct WgmmaFromRegisters {
  static_assert(sizeof(A) == 2 && kSame<A, B> && kN % 8 == 0 && kN >= 8 && kN <= 256);

  template <bool kBKMajor>
  static void run(float (&d)[kN / 2], const u32 (&a)[4], u64 b, bool accumulate, TC_SITE) {
    static constexpr sim::Product kProduct{sim::kFormat<A>, sim::kFormat<B>, 16, kN, 32, true,
                                           kBKMajor};
    sim::require(TC_HAS_WGMMA, "wgmma", site);
    sim::wgmma_from_registers(kProduct, d, a, b, accumulate, site);
  }
};

inline void wgmma_fence(TC_SITE) { sim::require(TC_HAS_WGMMA, "wgmma.fence", site); }

inline void wgmma_commit(TC_SITE) {
  sim::require(TC_HAS_WGMMA, "wgmma.commit_group", site);
  sim::wgmma_commit();
}

template <int kPending>
void wgmma_wait(TC_SITE) {
  sim::require(TC_HAS_WGMMA, "wgmma.wait_group", site);
  sim::wgmma_wait(kPending, site);
}

template <class T>
void prepare_to_overwrite(T&) {}

// The scheduler holds the array's address, so the compiler already assumes that a wait changes it.
template <class T, int kCount>
void pin_registers(T (&)[kCount]) {}

}  // namespace tc::ptx
