// Softmax along an axis that is not the dense one. Neighbouring threads take neighbouring columns,
// so that accesses coalesce.
//
// A block is `across` threads wide, each with kWidth columns, and the rest of its threads share the
// columns' length. Columns are read twice; the second time mostly from cache, if they are short.
#pragma once

#include "core/access.cuh"
#include "core/convert.cuh"
#include "core/ptx/control.cuh"
#include "rows/share.cuh"
#include "softmax/softmax.cuh"

namespace tc::rows {

// The last axis of `shape`, and its strides, count groups of kWidth columns.
template <class Config>
struct Columns {
  Array<const typename Config::Element, Config::kRank> x;
  Array<typename Config::Element, Config::kRank> out;
  Axes<Config::kRank> shape;
  i64 groups, length, across;
};

template <class Operation, class Config>
TC_DEVICE void softmax_columns(const Columns<Config>& p) {
  using Element = typename Config::Element;
  using Real = typename Operation::Real;
  using State = typename Operation::State;
  constexpr int kWidth = Config::kWidth, kThreads = Config::kThreads, kBatch = 4;
  using Shared = State[kWidth][kThreads];
  static_assert(sizeof(Shared) == Config::kSharedBytes);

  const u32 across = p.across, deep = kThreads / across, own = threadIdx.x % across;
  const i64 group = i64(blockIdx.x) * across + own, first = threadIdx.x / across;
  const i64 length = group < p.groups ? p.length : 0;
  const auto position = unflatten(group, p.shape);
  const Element* x = p.x.data + offset_of(position, p.x.strides);
  Element* out = p.out.data + offset_of(position, p.out.strides);
  ptx::await_earlier_kernels();

  Fetch<Element, kWidth> fetches[kBatch];
  const auto fetch_batch = [&](i64 at) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      fetches[i].issue(x, (at + i * deep) * p.x.step, at + i * deep < length);
    }
  };

  State states[kWidth];
  for (i64 at = first; at < length; at += kBatch * deep) {
    fetch_batch(at);
#pragma unroll
    for (int column = 0; column < kWidth; ++column) {
      Vector<Real, kBatch> values;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const Real nothing = bit_cast<float>(0xff800000u);  // -inf
        values[i] = at + i * deep < length ? widen(fetches[i].get()[column]) : nothing;
      }
      states[column].add(values);
    }
  }

  // The upper half of the threads hands its states to the lower half, until one layer is left.
  if (deep > 1) {
    Shared& shared = ptx::shared_storage<Shared>();
#pragma unroll 1
    for (u32 active = kThreads; active >= across; active /= 2) {
      if (threadIdx.x < active) {
#pragma unroll
        for (int column = 0; column < kWidth; ++column) {
          if (active < kThreads) states[column].merge(shared[column][threadIdx.x + active]);
          shared[column][threadIdx.x] = states[column];
        }
      }
      __syncthreads();  // this round's states are written
    }
#pragma unroll
    for (int column = 0; column < kWidth; ++column) states[column] = shared[column][own];
  }
  typename Operation::Finished finished[kWidth];
#pragma unroll
  for (int column = 0; column < kWidth; ++column) {
    finished[column] = Operation::finish(states[column], position);
  }

  for (i64 at = first; at < length; at += kBatch * deep) {
    fetch_batch(at);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (at + i * deep >= length) continue;
      auto values = convert_vector<Real>(fetches[i].get());
#pragma unroll
      for (int column = 0; column < kWidth; ++column) {
        values[column] = finished[column](values[column]);
      }
      store_global(out + (at + i * deep) * p.out.step, convert_vector<Element>(values));
    }
  }
}

}  // namespace tc::rows
