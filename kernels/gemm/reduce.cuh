// Finishes a product whose K was split: adds the parts in a fixed order, so that results repeat bit
// for bit, and applies the epilogue. With no parts it gives the result for K = 0.
//
// `parts` is contiguous: (part, batches..., m, n). Each thread takes kRun neighbours in a row.
// A small result in many parts would leave too few threads, so `lanes` of them, a power of two up
// to 32, share those neighbours and take the parts in turn.
#pragma once

#include "core/ptx/control.cuh"
#include "fusion/output.cuh"

namespace tc::gemm {

template <int kRun, class Sum, class Output>
TC_DEVICE void reduce(const Sum* parts, i64 part_count, i64 part_size, int lanes,
                      const Axes<Output::kRank>& batches, const Output& output) {
  // Each part fits an i32; their total may not.
  using Total = Choose<kIsInteger<Sum>, i64, Sum>;
  constexpr int kInFlight = 8;  // loads; there are often too few threads to hide them otherwise
  const u64 thread = u64(blockIdx.x) * blockDim.x + threadIdx.x;
  const int lane = threadIdx.x & (lanes - 1);
  const u64 first = (thread >> __popc(lanes - 1)) * kRun;
  const u64 line = first / output.n;
  const Writer<Output> writer(output, unflatten(line / output.m, batches), line % output.m,
                              first % output.n);
  ptx::await_earlier_kernels();
  const bool exists = first < part_size;

  Total totals[kRun] = {};
  for (i64 part = lane; exists && part < part_count; part += kInFlight * lanes) {
    Vector<Sum, kRun> sums[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const i64 own = part + i * lanes;
      if (own < part_count) sums[i] = load_vector<kRun>(parts + own * part_size + first);
    }
#pragma unroll
    for (int i = 0; i < kInFlight * kRun; ++i) totals[i % kRun] += sums[i / kRun][i % kRun];
  }
  for (int flip = lanes / 2; flip > 0; flip /= 2) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) totals[i] += __shfl_xor_sync(kAllLanes, totals[i], flip);
  }
  if (exists && lane == 0) writer.store(writer.template finish<kRun>(totals, 0, 0), 0, 0);
}

}  // namespace tc::gemm
