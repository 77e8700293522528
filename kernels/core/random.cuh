// Random bits from a counter.
#pragma once

#include "core/types.cuh"

namespace tc {

// The number at `place` in the sequence that SplitMix64 makes from `seed`.
TC_DEVICE u64 split_mix(u64 seed, u64 place = 0) {
  u64 x = seed + (place + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

}  // namespace tc
