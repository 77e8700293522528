// The host twin of core/ptx/cp_async.cuh.
#pragma once

#include "core/ptx/shared.cuh"

namespace tc::ptx {

template <int kBytes = 16>
void cp_async(void* target, const void* source, int source_bytes = kBytes, TC_SITE) {
  static_assert(kBytes == 4 || kBytes == 8 || kBytes == 16);
  sim::require(TC_HAS_MMA, "cp.async", site);
  sim::cp_async(target, source, kBytes, source_bytes, site);
}

inline void cp_async_commit(TC_SITE) {
  sim::require(TC_HAS_MMA, "cp.async.commit_group", site);
  sim::cp_async_commit();
}

template <int kPending>
void cp_async_wait(TC_SITE) {
  sim::require(TC_HAS_MMA, "cp.async.wait_group", site);
  sim::cp_async_wait(kPending);
}

}  // namespace tc::ptx
