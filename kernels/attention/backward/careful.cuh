// One query against the keys that it sees, by a whole warp and a key at a time. It serves rare
// rows, and is slow.
#pragma once

#include "attention/backward/scorer.cuh"

namespace tc::attention::backward {

template <class Config>
struct CarefulQuery {
  using Real = typename Problem<Config>::Real;
  using Source = Lines<const typename Config::Element>;

  const Problem<Config>& p;
  const Sequence& sequence;
  int head, query;

  template <int kLength>
  TC_DEVICE Real dot(const Source& queries, const Source& keys, int key) const {
    Real sum = 0;
    for (int i = threadIdx.x % kWarpSize; i < kLength; i += kWarpSize) {
      sum += convert<Real>(queries.at(query)[i * queries.array.column_stride]) *
             convert<Real>(keys.at(key)[i * keys.array.column_stride]);
    }
    return sum_across<kWarpSize>(sum);
  }

  // Calls visit(key, weight, its score's slope).
  template <class Visit>
  TC_DEVICE void each_key(const Note<Real>& note, Visit visit) const {
    const Band band = p.template band<false>(sequence);
    const Source queries = p.template qk<false>(sequence, head);
    const Source keys = p.template qk<true>(sequence, head / p.group);
#pragma unroll 1
    for (int key = band.first_visible(query); key < band.first_hidden(query); ++key) {
      const Position at = {sequence.batch, head, query, key};
      const Real term = p.term(at);
      if (term == minus_infinity()) continue;
      const auto score =
          Score<Config>::of(p, dot<Config::kSize>(queries, keys, key), term, note, at);
      if (Config::kHasScore && score.exponent == minus_infinity()) continue;
      visit(key, power_of_two(score.exponent), score.slope);
    }
  }
};

}  // namespace tc::attention::backward
