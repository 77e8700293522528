// Before the passes: writes each query's note, and clears what they add to. A warp takes 16
// queries, and a quad two of them.
#pragma once

#include "attention/backward/careful.cuh"
#include "attention/backward/query_sums.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention::backward {

template <class Config>
struct Prepare {
  using Real = typename Problem<Config>::Real;
  static constexpr int kVector = Config::kLoadsVectors ? 16 / sizeof(typename Config::Element) : 1;
  // Past this, as under a mask of -1e9, a log-sum-exp is too coarse to hold the log of the sum.
  static constexpr Real kCoarse = 1 << 14;

  // A lane's part of the sum of the result times its gradient.
  static TC_DEVICE Real multiply(const Problem<Config>& p, const Slab<Config>& slab, int query,
                                 bool& has_gradient) {
    const auto* out = p.out.row(slab.sequence.batch, slab.head, query);
    const auto* grad = p.grad.row(slab.sequence.batch, slab.head, query);
    Real sum = 0;
#pragma unroll 8
    for (int first = 0; first < Config::kValueSize; first += 4 * kVector) {
      const int i = first + quad_lane() * kVector;
      if (i >= Config::kValueSize) break;
      const auto x = load_vector<kVector>(out + i * (kVector > 1 ? 1 : p.out.column_stride));
      const auto y = load_vector<kVector>(grad + i * (kVector > 1 ? 1 : p.grad.column_stride));
#pragma unroll
      for (int j = 0; j < kVector; ++j) {
        sum += convert<Real>(x[j]) * convert<Real>(y[j]);
        has_gradient |= convert<Real>(y[j]) != 0;
      }
    }
    return sum;
  }

  // Sums the weights of the queries that ask for it afresh.
  static TC_DEVICE void correct(const Problem<Config>& p, const Slab<Config>& slab, int r,
                                bool asks, Note<Real>& note) {
    const u32 askers = __ballot_sync(kAllLanes, asks);
#pragma unroll 1
    for (int quad = 0; quad < 8 && askers != 0; ++quad) {
      if ((askers >> 4 * quad & 15) == 0) continue;
      const CarefulQuery<Config> careful = {p, slab.sequence, slab.head, slab.first + 8 * r + quad};
      const Real lse = __shfl_sync(kAllLanes, note.offset, 4 * quad);
      Real total = p.sinks.data ? quick_exp(p.sinks.template of<Real>(slab.head) - lse) : 0;
      careful.each_key({lse, 0, 0}, [&](int, Real weight, Real) { total += weight; });
      if (own_row(0) == quad && total > 0) note.correction = log2(total);
    }
  }

  static TC_DEVICE void run(const Problem<Config>& p) {
    ptx::await_earlier_kernels();
    if (blockIdx.x == 0 && threadIdx.x < p.pass) p.schedule.tickets[threadIdx.x] = 0;
    Slab<Config> slab;
    if (!slab.locate(p)) return;
    const Sequence& s = slab.sequence;

    Note<Real> notes[2];
    bool has_gradient[2] = {};
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int query = slab.first + own_row(r);
      notes[r] = {-minus_infinity(), 0, 0};  // which makes every weight zero
      if (u32(query) >= u32(s.queries)) continue;
      const Real lse = *p.lse.row(s.batch, slab.head, query);
      if (lse != minus_infinity()) {
        notes[r].offset = Score<Config>::kScalesFirst ? lse : lse * Real(kLog2E);
      }
      notes[r].delta = multiply(p, slab, query, has_gradient[r]);
      if (p.lse_grad.data != nullptr && quad_lane() == 0) {
        notes[r].delta -= *p.lse_grad.row(s.batch, slab.head, query);
      }
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      Note<Real>& note = notes[r];
      note.delta = sum_across<4>(note.delta);
      if constexpr (Problem<Config>::kChangesScores) {
        // Padding is where such rows are common, and it seldom has a gradient.
        const bool is_coarse = fabs(note.offset) > kCoarse && note.offset != -minus_infinity();
        correct(p, slab, r, is_coarse && (has_gradient[r] || note.delta != 0), note);
      }
      const u64 row = p.padded_row(s, slab.head, slab.first + own_row(r));
      if (quad_lane() == 0) p.notes[row / 2].set(row % 2, note);
    }
    if constexpr (Config::kClearsSums) {
      Real* sums = QuerySums<Config>::of(p, s, slab.head, slab.first).start;
#pragma unroll
      for (int i = 0; i < 16 * Config::kPaddedSize; i += 4 * kWarpSize) {
        store_vector(sums + i + threadIdx.x % kWarpSize * 4, Vector<Real, 4>{});
      }
    }
  }
};

}  // namespace tc::attention::backward
