// mma.sync (sm_80): a warp adds a 16 x K by K x 8 product to d. K is 32 bytes.
//
// With g = lane / 4, q = lane % 4 and e elements to a register (doubles need half the registers):
//   a[j] holds row g + 8 (j % 2), from k = e (q + 4 (j / 2))
//   b[j] holds column g, from k = e (q + 4 j)
//   d[j] is row g + 8 (j / 2), column 2 q + j % 2
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

template <class A, class B>
struct Mma;

#define TC_DEFINE_MMA(A, B, constraint, shape, types)                                         \
  template <>                                                                                 \
  struct Mma<A, B> {                                                                          \
    static TC_DEVICE void run(Accumulator<A> (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) { \
      asm volatile("mma.sync.aligned." shape ".row.col." types                                \
                   " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"         \
                   : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])   \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));       \
    }                                                                                         \
  };

TC_DEFINE_MMA(Half, Half, "+f", "m16n8k16", "f32.f16.f16.f32")
TC_DEFINE_MMA(BFloat16, BFloat16, "+f", "m16n8k16", "f32.bf16.bf16.f32")
TC_DEFINE_MMA(Tf32, Tf32, "+f", "m16n8k8", "f32.tf32.tf32.f32")
TC_DEFINE_MMA(i8, i8, "+r", "m16n8k32", "s32.s8.s8.s32")
TC_DEFINE_MMA(u8, u8, "+r", "m16n8k32", "s32.u8.u8.s32")
TC_DEFINE_MMA(Int4x2, Int4x2, "+r", "m16n8k64", "s32.s4.s4.s32")
TC_DEFINE_MMA(UInt4x2, UInt4x2, "+r", "m16n8k64", "s32.u4.u4.s32")
TC_DEFINE_MMA(BitsAnd, BitsAnd, "+r", "m16n8k256", "s32.b1.b1.s32.and.popc")
TC_DEFINE_MMA(BitsXor, BitsXor, "+r", "m16n8k256", "s32.b1.b1.s32.xor.popc")
// sm_89.
TC_DEFINE_MMA(E4M3, E4M3, "+f", "m16n8k32", "f32.e4m3.e4m3.f32")
TC_DEFINE_MMA(E4M3, E5M2, "+f", "m16n8k32", "f32.e4m3.e5m2.f32")
TC_DEFINE_MMA(E5M2, E4M3, "+f", "m16n8k32", "f32.e5m2.e4m3.f32")
TC_DEFINE_MMA(E5M2, E5M2, "+f", "m16n8k32", "f32.e5m2.e5m2.f32")
#undef TC_DEFINE_MMA

template <>
struct Mma<double, double> {
  static TC_DEVICE void run(double (&d)[4], const double (&a)[2], const double (&b)[1]) {
#if TC_HAS_WIDE_FP64_MMA
    asm volatile(
        "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
        " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(b[0]));
#else
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                   : "+d"(d[2 * j]), "+d"(d[2 * j + 1])
                   : "d"(a[j]), "d"(b[0]));
    }
#endif
  }

  // Twice the K. As one instruction, it reads and writes the sums half as often.
  static TC_DEVICE void run(double (&d)[4], const double (&a)[4], const double (&b)[2]) {
#if TC_HAS_WIDE_FP64_MMA
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
    run(d, {a[0], a[1]}, {b[0]});
    run(d, {a[2], a[3]}, {b[1]});
#endif
  }
};

}  // namespace tc::ptx
