// wgmma (sm_90a): a warpgroup starts a 64 x K by K x kN product, K being 32 bytes, on operands in
// shared memory, and collects it later. The order is fence, products, commit, wait; until the wait
// neither the sums nor the operands may be touched.
//
// With w the warp's place in its group, d[i] is row 16 w + lane / 4 + 8 (i / 2 % 2) and column
// 8 (i / 4) + 2 (lane % 4) + i % 2.
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

// Wgmma<A, B, kN>::run<kAKMajor, kBKMajor>(d, a, b, accumulate) takes two matrix descriptors. Only
// 16-bit operands may be other than K-major.
template <class A, class B, int kN>
struct Wgmma;

// C++ cannot build an operand list of kN / 2 registers, so templates/wgmma.j2 calls this macro
// for each instruction that a kernel needs, in namespace tc::ptx.
#define TC_DEFINE_WGMMA(A, B, n, instruction, accumulate_operand, operands, ...)           \
  template <>                                                                              \
  struct Wgmma<A, B, n> {                                                                  \
    template <bool kAKMajor, bool kBKMajor>                                                \
    static TC_DEVICE void run(Accumulator<A> (&d)[n / 2], u64 a, u64 b, bool accumulate) { \
      asm volatile("{.reg .pred p; setp.ne.b32 p, " accumulate_operand                     \
                   ", 0;"                                                                  \
                   " wgmma.mma_async.sync.aligned." instruction " " operands ";}"          \
                   : __VA_ARGS__                                                           \
                   : "l"(a), "l"(b), "r"(int(accumulate)), "n"(int(!kAKMajor)),            \
                     "n"(int(!kBKMajor)));                                                 \
    }                                                                                      \
  };

// WgmmaFromRegisters<A, B, kN>::run<kBKMajor>(d, a, b, accumulate) takes each warp's 16 rows of A
// as a fragment of mma.sync. Those registers too must be left alone until the wait.
template <class A, class B, int kN>
struct WgmmaFromRegisters;

#define TC_DEFINE_WGMMA_FROM_REGISTERS(A, B, n, instruction, accumulate_operand, operands, ...) \
  template <>                                                                                   \
  struct WgmmaFromRegisters<A, B, n> {                                                          \
    template <bool kBKMajor>                                                                    \
    static TC_DEVICE void run(Accumulator<A> (&d)[n / 2], const u32 (&a)[4], u64 b,             \
                              bool accumulate) {                                                \
      asm volatile("{.reg .pred p; setp.ne.b32 p, " accumulate_operand                          \
                   ", 0;"                                                                       \
                   " wgmma.mma_async.sync.aligned." instruction " " operands ";}"               \
                   : __VA_ARGS__                                                                \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)),  \
                     "n"(int(!kBKMajor)));                                                      \
    }                                                                                           \
  };

TC_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

TC_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns when at most the kPending newest groups are still in flight.
template <int kPending>
TC_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Before CUDA 12.9, ptxas serializes a loop's products (note C7515) if their sums start undefined,
// though the first product overwrites them. Later releases give a shorter loop without the zeros.
template <class T>
TC_DEVICE void prepare_to_overwrite(T& value) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 9
  value = {};
#endif
}

template <class T, int kCount>
TC_DEVICE void prepare_to_overwrite(T (&values)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) prepare_to_overwrite(values[i]);
}

// Stops the compiler from moving uses of these registers across a fence or a wait.
template <class T, int kCount>
TC_DEVICE void pin_registers(T (&d)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if constexpr (kSame<T, float>) {
      asm volatile("" : "+f"(d[i])::"memory");
    } else {
      asm volatile("" : "+r"(d[i])::"memory");
    }
  }
}

}  // namespace tc::ptx
