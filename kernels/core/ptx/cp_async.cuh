// Copies from global to shared memory that bypass registers (sm_80).
#pragma once

#include "core/ptx/shared.cuh"

namespace tc::ptx {

// Writes kBytes: the first `source_bytes` from `source`, then zeros. Both are aligned to kBytes,
// which is 4, 8 or 16. Only 16 can bypass the L1 cache.
template <int kBytes = 16>
TC_DEVICE void cp_async(void* target, const void* source, int source_bytes = kBytes) {
  if constexpr (kBytes == 16) {
    asm volatile(
        "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
        "l"(source), "r"(source_bytes)
        : "memory");
  } else {
    asm volatile(
        "cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(shared_address(target)),
        "l"(source), "n"(kBytes), "r"(source_bytes)
        : "memory");
  }
}

TC_DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns when at most the kPending newest of this thread's groups are still in flight.
template <int kPending>
TC_DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace tc::ptx
