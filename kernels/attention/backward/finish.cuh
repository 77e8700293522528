// After the passes: scales and rounds dQ. A warp takes 16 queries.
//
// A hidden key has a dS of zero, but a pass still multiplies the key by it, and zero times NaN or
// infinity is NaN. So a row that comes out as NaN, though its note is finite, is done again.
#pragma once

#include "attention/backward/careful.cuh"
#include "attention/backward/writer.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention::backward {

template <class Config>
struct Finish {
  using Real = typename Problem<Config>::Real;
  static constexpr int kWidth = Config::kPaddedSize % 64 == 0 ? 64 : 32;

  static TC_DEVICE void mend(const Problem<Config>& p, const Slab<Config>& slab, int query) {
    const Sequence& s = slab.sequence;
    const Note<Real> note = p.note(s, slab.head, query);
    if (note.offset != note.offset || note.delta - note.delta != 0) return;
    const CarefulQuery<Config> careful = {p, s, slab.head, query};
    const auto grads = p.template vg<false>(s, slab.head);
    const auto keys = p.template qk<true>(s, slab.head / p.group);
    const auto values = p.template vg<true>(s, slab.head / p.group);
    constexpr int kColumns = ceil_div(Config::kSize, kWarpSize);
    const auto column = [](int c) -> int { return c * kWarpSize + threadIdx.x % kWarpSize; };

    Real sums[kColumns] = {};
    careful.each_key(note, [&](int key, Real weight, Real score_slope) {
      Real slope = careful.template dot<Config::kValueSize>(grads, values, key);
      if constexpr (Config::kDrops) {
        const Draws draws = p.dropout.draws(p.dropout.read_seed(), s.batch, slab.head);
        slope = draws.keeps(query, key) ? slope * p.dropout.boost() : 0;
      }
      slope = weight * score_slope * (slope - note.delta);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        if (column(c) >= Config::kSize) continue;
        sums[c] += slope * convert<Real>(keys.at(key)[column(c) * p.k.column_stride]);
      }
    });
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
      if (column(c) >= Config::kSize) continue;
      p.dq.row(s.batch, slab.head, query)[column(c) * p.dq.column_stride] =
          convert<typename Config::Element>(sums[c] * p.scale);
    }
  }

  static TC_DEVICE void run(const Problem<Config>& p) {
    ptx::await_earlier_kernels();
    Slab<Config> slab;
    if (!slab.locate(p) || slab.first <= -16 || slab.first >= slab.sequence.queries) return;
    const auto lines = p.template lines<false>(p.dq, slab.sequence, slab.head);

    u32 spoiled = 0;
#pragma unroll 2
    for (int column = 0; column < Config::kSize; column += kWidth) {
      Fragments<Real, 1, kWidth> sums;
      QuerySums<Config>::of(p, slab.sequence, slab.head, slab.first, column).load(sums);
#pragma unroll
      for (int r = 0; r < 2; ++r) spoiled |= u32(may_hold_nan(sums, r)) << own_row(r);
      write_lines<Config, Config::kSize>(lines, slab.first, column, sums, Real(p.scale));
    }

    const bool hides_keys = Config::kMask != MaskKind::kNone || Config::kHasScore ||
                            lesser<int>(p.left, p.right) < greater<int>(p.queries, p.keys);
    if (__builtin_expect(!__any_sync(kAllLanes, spoiled != 0) || !hides_keys, true)) return;
    __syncwarp();  // other lanes wrote these places first
#pragma unroll 1
    for (int i = 0; i < 16; ++i) {
      if (__any_sync(kAllLanes, spoiled >> i & 1) && lines.has(slab.first + i)) {
        mend(p, slab, slab.first + i);
      }
    }
  }
};

}  // namespace tc::attention::backward
