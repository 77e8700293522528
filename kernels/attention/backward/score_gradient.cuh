// The gradients of a tc.Score's arrays. A block takes a tile of queries through its keys, and adds
// each score's share to the elements that it read, with atomics. Neighbouring scores often read the
// same element, so a thread sums each such run first.
#pragma once

#include "attention/backward/score_slopes.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention::backward {

// One contiguous array, zero at launch, for each place in the expression that reads an array.
template <class Config>
struct ScoreTargets {
  typename Config::Score::Real* of_use[Config::Score::kUses];
};

template <class Config, class Pass>
TC_DEVICE void score_gradient(const Problem<Config>& p, const ScoreTargets<Config>& targets) {
  using Real = typename Config::Score::Real;
  constexpr int kUses = Config::Score::kUses;
  const u32 planes = p.sequences * p.heads, plane = blockIdx.x % planes;
  Work work;
  work.sequence = p.sequence(plane / u32(p.heads));
  work.head = plane % u32(p.heads);
  work.first = (gridDim.x - 1 - blockIdx.x) / planes * Config::kOwn;  // the longest first
  ptx::await_earlier_kernels();

  i64 places[kUses] = {};
  Real sums[kUses] = {};
  const auto flush = [&](int use) {
    if (sums[use] != 0) atomicAdd(targets.of_use[use] + places[use], sums[use]);
    sums[use] = 0;
  };
  const auto add = [&](int use, i64 place, Real term) {
    if (place != places[use]) flush(use);
    places[use] = place;
    sums[use] += term;
  };
  const auto add_step = [&](int key, auto& products, auto& slopes) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = work.first + threadIdx.x / kWarpSize * 16 + own_row(r);
      slopes.each_of_row(r, [&](auto slope, int c) {
        if (slope == 0) return;  // as where it is hidden
        const Position at = {work.sequence.batch, work.head, query, key + own_column(c)};
        p.score.spread(capped<Config>(p, products(r, c)), slope, at, add);
      });
    }
  };
  each_step_of_slopes<Config, Pass>(p, work, 0, p.keys, add_step);
#pragma unroll
  for (int use = 0; use < kUses; ++use) flush(use);
}

}  // namespace tc::attention::backward
