// The float16 forms of mma.sync that came before sm_80. Later GPUs run them too, more slowly.
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

// sm_75: half the K of Mma<Half, Half>, in the same layout.
TC_DEVICE void mma_k8(float (&d)[4], u32 a0, u32 a1, u32 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6},"
      " {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a0), "r"(a1), "r"(b));
}

// sm_70: four products of 8 x 4 by 4 x 8, each made by a quad and the quad 16 lanes further on.
//
// With q = lane % 4 and h = lane / 16:
//   a holds row q + 4 h
//   b holds column q + 4 h if kBKMajor, and else four columns of row q, from 4 h
//   d[i] is row (q & 1) + (i & 2) + 4 h, column (i & 1) + (q & 2) + (i & 4)
template <bool kBKMajor>
TC_DEVICE void mma_k4(float (&d)[8], u32 a0, u32 a1, u32 b0, u32 b1) {
#define TC_MMA_K4(order)                                                                  \
  asm volatile("mma.sync.aligned.m8n8k4.row." order                                       \
               ".f32.f16.f16.f32 {%0, %1, %2, %3, %4, %5, %6, %7}, {%8, %9}, {%10, %11}," \
               " {%0, %1, %2, %3, %4, %5, %6, %7};"                                       \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]),  \
                 "+f"(d[6]), "+f"(d[7])                                                   \
               : "r"(a0), "r"(a1), "r"(b0), "r"(b1))
  if constexpr (kBKMajor) {
    TC_MMA_K4("col");
  } else {
    TC_MMA_K4("row");
  }
#undef TC_MMA_K4
}

}  // namespace tc::ptx
