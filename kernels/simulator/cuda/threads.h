// Thread indices, block barriers, and what the lanes of a warp exchange.
#pragma once

#include "cuda/keywords.h"
#include "machine.h"

using tc::sim::blockDim;
using tc::sim::blockIdx;
using tc::sim::gridDim;
using tc::sim::threadIdx;
constexpr int warpSize = 32;

// The last parameter of anything that can wait or fault, so that reports name the caller's line.
#define TC_SITE ::tc::sim::Site site = ::tc::sim::here()

inline void __trap(TC_SITE) { tc::sim::trap(site); }

inline void __syncthreads(TC_SITE) { tc::sim::sync_block(false, site); }
inline int __syncthreads_count(int vote, TC_SITE) { return tc::sim::sync_block(vote, site).yes; }
inline int __syncthreads_or(int vote, TC_SITE) { return __syncthreads_count(vote, site) != 0; }
inline int __syncthreads_and(int vote, TC_SITE) { return !__syncthreads_or(!vote, site); }

// One thread runs at a time, so memory is always in order. Only the race check heeds these.
inline void __threadfence() { tc::sim::fence(true); }
inline void __threadfence_block() { tc::sim::fence(false); }

inline void __syncwarp(unsigned mask = ~0u, TC_SITE) { tc::sim::sync_warp(mask, site); }

inline unsigned __ballot_sync(unsigned mask, int vote, TC_SITE) {
  return tc::sim::ballot(mask, vote, site);
}
inline int __any_sync(unsigned mask, int vote, TC_SITE) {
  return __ballot_sync(mask, vote, site) != 0;
}
inline int __all_sync(unsigned mask, int vote, TC_SITE) { return !__any_sync(mask, !vote, site); }

namespace tc::sim {

template <class T>
T value_of_lane(u32 mask, T value, int source, Site site) {
  static_assert(sizeof(T) <= sizeof(u64));
  u64 bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = shuffle(mask, bits, source, site);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace tc::sim

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32, TC_SITE) {
  const int first = tc::sim::lane & -width;
  return tc::sim::value_of_lane(mask, value, first + (source & (width - 1)), site);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, TC_SITE) {
  const int lane = tc::sim::lane, source = lane - delta % 32;
  return tc::sim::value_of_lane(mask, value, source < (lane & -width) ? lane : source, site);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, TC_SITE) {
  const int lane = tc::sim::lane, source = lane + delta % 32;
  return tc::sim::value_of_lane(mask, value, source > (lane | (width - 1)) ? lane : source, site);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flips, int width = 32, TC_SITE) {
  const int lane = tc::sim::lane, source = lane ^ (flips & 31);
  return tc::sim::value_of_lane(mask, value, source > (lane | (width - 1)) ? lane : source, site);
}
