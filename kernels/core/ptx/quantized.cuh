// What the kernels for quantized weights need besides.
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

// (word & mask) ^ bits. Written in C++ with two constants, it would take two instructions.
TC_DEVICE u32 and_xor(u32 word, u32 mask, u32 bits) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

// One half of a word, twice. Arithmetic on pairs can take its operand so, at no cost.
template <int kHalf>
TC_DEVICE u32 both_halves(u32 word) {
  u32 result;
  asm("{.reg .b16 h0, h1; mov.b32 {h0, h1}, %1; mov.b32 %0, {h%2, h%2};}"
      : "=r"(result)
      : "r"(word), "n"(kHalf));
  return result;
}

// sm_75: a warp transposes 8 x 8 elements of 16 bits, which it holds as ldmatrix leaves them.
TC_DEVICE u32 movmatrix(u32 pair) {
  u32 result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

// sm_90: brings a run of bytes into the L2 cache. Its size and address are multiples of 16. That is
// only a hint, so it may come before the data is final.
TC_DEVICE void prefetch_to_l2(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(source)),
               "r"(bytes));
}

}  // namespace tc::ptx
