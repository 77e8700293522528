// Which weights dropout keeps: a hash of the seed, the batch, the head, the query and the key.
//
// No tile or thread enters it, so every kernel draws the same, and the gradient stores nothing.
// The seed and the head are mixed thoroughly, once. A weight then costs two multiplications.
#pragma once

#include "core/random.cuh"

namespace tc::attention {

// The draws of one head.
struct Draws {
  u32 query_start, key_start, salt, threshold;

  // The same, with queries counted from this one.
  TC_DEVICE Draws from(u32 query) const {
    return {query_start + query * 0x9e3779bau, key_start, salt, threshold};
  }

  // The starts are odd and the steps even, so that neither factor is ever zero.
  TC_DEVICE bool keeps(u32 query, u32 key) const {
    const u64 product = u64(from(query).query_start) * (key_start + key * 0x6a09e666u);
    return (u32(product) ^ u32(product >> 32) ^ salt) * 0x2c1b3c6du >= threshold;
  }
};

template <class Real>
struct Dropout {
  const i64* seed_array;  // or null
  i64 seed;
  alignas(8) Real rate;

  TC_DEVICE u64 read_seed() const { return split_mix(seed_array != nullptr ? *seed_array : seed); }

  TC_DEVICE Draws draws(u64 mixed_seed, u32 batch, u32 head) const {
    const u64 own = split_mix(mixed_seed ^ (u64(batch) << 32 | head));
    const u32 threshold = lesser(float(rate) * 4294967296.0f, 4294967040.0f);
    return {u32(own) | 1, u32(mixed_seed) | 1, u32(own >> 32), threshold};
  }

  // What the kept weights are multiplied by.
  TC_DEVICE Real boost() const { return rate < 1 ? 1 / (1 - rate) : 0; }
};

}  // namespace tc::attention
