// The gradient of the sinks. A sink is a key whose dP is zero, so its dS is minus its weight times
// delta. A block sums that over all the rows of one head, in a fixed order.
#pragma once

#include "attention/backward/problem.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention::backward {

template <class Config>
TC_DEVICE void sink_gradient(const Problem<Config>& p, typename Config::Sink* target, i64 stride) {
  using Real = typename Problem<Config>::Real;
  constexpr bool kIsPacked = Problem<Config>::kIsPacked;
  constexpr int kWarps = Config::kThreads / kWarpSize;
  __shared__ Real of_warp[kWarps];
  const int head = blockIdx.x;
  ptx::await_earlier_kernels();

  const Real sink = p.sinks.template of<Real>(head);
  const i64 rows = i64(kIsPacked ? min(p.sequences, 1) : p.sequences) * p.queries;
  Real sum = 0;
#pragma unroll 4
  for (i64 row = threadIdx.x; row < rows; row += Config::kThreads) {
    const auto start_of = [&](int i) { return p.query_starts.clamped(i, 0, p.queries); };
    const Sequence s =
        p.sequence(kIsPacked ? last_up_to(row, p.sequences, start_of) : row / p.queries);
    const int query = kIsPacked ? row - s.batch : row - i64(s.batch) * p.queries;
    if (u32(query) >= u32(s.queries) || sink == minus_infinity()) continue;
    const Note<Real> note = p.note(s, head, query);
    const Real exponent = (sink - *p.lse.row(s.batch, head, query)) * Real(kLog2E);
    sum -= power_of_two(exponent - note.correction) * note.delta;
  }

  sum = sum_across<kWarpSize>(sum);
  if (threadIdx.x % kWarpSize == 0) of_warp[threadIdx.x / kWarpSize] = sum;
  __syncthreads();  // every warp's sum is written
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < kWarps; ++warp) sum += of_warp[warp];
  target[head * stride] = convert<typename Config::Sink>(sum);
}

}  // namespace tc::attention::backward
