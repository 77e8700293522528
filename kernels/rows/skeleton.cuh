// The skeleton of the row operations: measure a row, reduce, and write it out transformed.
//
// A row is read once and waits in registers. If it takes several chunks, the last waits there and
// the others are parked in shared memory; what fits in neither is read again, latest first, as L2
// is likeliest to have that. An element is read only by the thread that writes it, so results may
// replace inputs. rows/share.cuh says who owns what.
//
// A long row's terms come from L2: they outgrow L1, and a cluster's barrier empties it. There are
// no registers to fetch many at once, so each warp has TMA copy them into shared memory, kSlots
// vectors per lane at a time. That also saves the instructions, which long rows are short of.
//
// An Operation has:
//   State                      a summary of values (see core/reduce.cuh), with add(values)
//   finish(state, share)       what the whole row's state means for each of its elements
//   Terms<kCount>              its own operands for kCount columns, with issue(...), and with slots
//                              stage(...), take(...) and kStagedBytes
//   apply(values, finished, terms)   the new values, as Words if Result is not Element
#pragma once

#include "core/access.cuh"
#include "core/convert.cuh"
#include "core/ptx/control.cuh"
#include "core/ptx/mbarrier.cuh"
#include "core/reduce.cuh"
#include "rows/share.cuh"
#include "rows/staging.cuh"

namespace tc::rows {

constexpr int kReducerBytes = 1280;  // the staged terms follow, then the parked chunks
constexpr int kTermBytes = 64;       // the registers that a thread spends on terms in flight

template <class Config, class Operation>
class Worker {
  using Element = typename Config::Element;
  using Real = Accumulator<Element>;
  using State = typename Operation::State;
  using Run = typename Share<Config>::Run;
  static constexpr int kWidth = Config::kWidth, kVectors = Config::kVectors;
  static constexpr int kEdges = Config::kEdges, kSlots = Config::kSlots;
  using Terms = typename Operation::template Terms<kWidth>;
  using EdgeTerms = typename Operation::template Terms<1>[greater(kEdges, 1)];
  using Packed = Words<sizeof(Element) * kWidth>;
  static_assert(sizeof(Reducer<State>) <= kReducerBytes && Config::kReducerBytes == kReducerBytes);

  const Problem<Config>& p;
  const Operation& operation;
  const Share<Config> share;
  Packed held[kVectors];
  Element edges[greater(kEdges, 1)];
  u32 phase = 0;  // of the warp's barrier

  // A warp's staged terms follow this.
  struct alignas(kLineBytes) Staging {
    ptx::Mbarrier landed;
  };

 public:
  TC_DEVICE Worker(const Problem<Config>& p, const Operation& operation)
      : p(p), operation(operation), share(p) {}

  TC_DEVICE void work() {
    if constexpr (Config::kTeam == Team::kCluster) reducer().prepare_cluster(p.parts);
    if constexpr (kSlots > 0) prepare_staging();
    ptx::await_earlier_kernels();
    const int last = Config::kLoops ? p.chunks - 1 : 0;
    State* partials = static_cast<State*>(p.partials);

    State state;
    if constexpr (Config::kStage == Stage::kApply) {
      read_edges(p.x, edges);
      read<Config::kShiftsX>(p.x, share.run(last), held);
      if (threadIdx.x < p.parts) state = partials[blockIdx.x - share.part + threadIdx.x];
    } else {
      state = measure(last);
    }
    // Not earlier, or the terms would hold up the row itself.
    if constexpr (kSlots > 0) stage(share.run(last), 0);
    // With slots, these would be the only loads left to wait for after the reduction.
    EdgeTerms edge_terms;
    if constexpr (kSlots > 0) issue(edge_terms);
    state = reduce(state);

    if constexpr (Config::kStage == Stage::kMeasure) {
      if (threadIdx.x == 0) partials[blockIdx.x] = state;
    } else {
      const auto finished = operation.finish(state, share);
      if constexpr (kSlots == 0) issue(edge_terms);
      write_edges(finished, edge_terms);
#pragma unroll 1
      for (int chunk = last; chunk >= 0; --chunk) {
        if constexpr (kSlots > 0) {
          write_staged(chunk, finished);
        } else {
          write(share.run(chunk), finished);
        }
        if (chunk > 0) recall(chunk - 1);
      }
    }
  }

 private:
  static TC_DEVICE Reducer<State>& reducer() { return ptx::shared_storage<Reducer<State>>(); }

  static TC_DEVICE Staging* staging(int warp = threadIdx.x / kWarpSize) {
    u8* start = &ptx::shared_storage<u8>() + kReducerBytes;
    return reinterpret_cast<Staging*>(start + warp * Config::kStagingBytes);
  }
  static TC_DEVICE u8* staged_terms() { return reinterpret_cast<u8*>(staging() + 1); }

  // Only this thread uses these slots, so they need no barrier.
  static TC_DEVICE Packed& parking(int chunk, int i) {
    Packed* slots = reinterpret_cast<Packed*>(staging(blockDim.x / kWarpSize));
    return slots[(chunk * blockDim.x + threadIdx.x / kWarpSize * kWarpSize) * kVectors +
                 i * kWarpSize + threadIdx.x % kWarpSize];
  }

  static TC_DEVICE Vector<Real, kWidth> unpack(const Packed& packed) {
    return convert_vector<Real>(bit_cast<Vector<Element, kWidth>>(packed));
  }

  template <bool kShifted, class Source>
  TC_DEVICE void read(const Source& source, const Run& run, Packed (&target)[kVectors]) const {
    const i64 step = share.step_of(source);
    const Element* start = share.row_of(source) + run.column * step;
    Fetch<Element, kWidth, kShifted> fetches[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i) fetches[i].issue(start, run.offset(i) * step, run.has(i));
#pragma unroll
    for (int i = 0; i < kVectors; ++i) target[i] = bit_cast<Packed>(fetches[i].get());
  }

  template <class Source, int kCount>
  TC_DEVICE void read_edges(const Source& source, Element (&target)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kEdges; ++i) {
      if (should_load(share.edge(i).exists)) target[i] = share.row_of(source)[share.edge(i).column];
    }
  }

  template <class T, class Values>
  TC_DEVICE void store(const Array<T, Config::kRank>& target, const Run& run, int i,
                       const Values& values) const {
    const i64 step = share.step_of(target);
    store_at(share.row_of(target) + run.column * step + run.offset(i) * step, values);
  }

  template <class T, class Values>
  static TC_DEVICE void store_at(T* target, const Values& values) {
    if constexpr (kSame<T, Element>) {
      store_global(target, convert_vector<Element>(values));
    } else {
      *reinterpret_cast<Values*>(target) = values;
    }
  }

  // The first pass. With a residual, the row is the sum as it is stored: rounded to Element.
  TC_DEVICE State measure(int last) {
    Element residual_edges[greater(kEdges, 1)];
    read_edges(p.x, edges);
    if constexpr (Config::kAdds) read_edges(p.residual, residual_edges);

    State state;
#pragma unroll 1
    for (int chunk = 0; chunk <= last; ++chunk) {
      measure_run(share.run(chunk), state);
      if (Config::kLoops && chunk < p.parked_chunks) {
#pragma unroll
        for (int i = 0; i < kVectors; ++i) parking(chunk, i) = held[i];
      }
    }

#pragma unroll
    for (int i = 0; i < kEdges; ++i) {
      if (!share.edge(i).exists) continue;
      if constexpr (Config::kAdds) {
        edges[i] = convert<Element>(widen(edges[i]) + widen(residual_edges[i]));
        share.row_of(p.sum)[share.edge(i).column] = edges[i];
      }
      state.add(Vector<Real, 1>{widen(edges[i])});
    }
    return state;
  }

  TC_DEVICE void measure_run(const Run& run, State& state) {
    Packed residual[kVectors];
    read<Config::kShiftsX>(p.x, run, held);
    if constexpr (Config::kAdds) read<Config::kShiftsResidual>(p.residual, run, residual);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (!run.has(i)) continue;
      if constexpr (Config::kAdds) {
        auto sum = unpack(held[i]);
        const auto other = unpack(residual[i]);
#pragma unroll
        for (int j = 0; j < kWidth; ++j) sum[j] += other[j];
        const auto rounded = convert_vector<Element>(sum);
        store(p.sum, run, i, rounded);
        held[i] = bit_cast<Packed>(rounded);
      }
      state.add(unpack(held[i]));
    }
  }

  TC_DEVICE State reduce(State state) const {
    if constexpr (Config::kTeam == Team::kLanes) {
      return state.template across<Config::kLanes>();
    } else if constexpr (Config::kTeam == Team::kBlock) {
      return reducer().across_block(state);
    } else {
      return reducer().across_cluster(reducer().across_block(state), share.part, p.parts);
    }
  }

  TC_DEVICE void recall(int chunk) {
    if (chunk < p.parked_chunks) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) held[i] = parking(chunk, i);
    } else if constexpr (Config::kAdds) {
      read<false>(p.sum, share.run(chunk), held);
    } else {
      read<Config::kShiftsX>(p.x, share.run(chunk), held);
    }
  }

  // The reduction's __syncthreads comes before any other lane waits on the barrier.
  static TC_DEVICE void prepare_staging() {
    static_assert(sizeof(Staging) + Terms::kStagedBytes == Config::kStagingBytes);
    static_assert(kVectors % kSlots == 0);
    if (threadIdx.x % kWarpSize != 0) return;
    ptx::mbarrier_init(staging()->landed, 1);
    ptx::fence_mbarrier_init();
  }

  // The warp's vectors are one run of columns, which starts at its first lane's. An empty run still
  // ends a phase.
  TC_DEVICE void stage(const Run& run, int first) const {
    if (threadIdx.x % kWarpSize != 0) return;
    u32 bytes = 0;
    if (run.has(first)) {
      const int vectors = lesser(run.left - first * kWarpSize, kSlots * kWarpSize);
      const i64 column = i64(run.column) + run.offset(first);
      bytes = Terms::stage(staged_terms(), operation, column, vectors, staging()->landed);
    }
    ptx::mbarrier_arrive_expecting(staging()->landed, bytes);
  }

  template <class Finished>
  TC_DEVICE void write_staged(int chunk, const Finished& finished) {
    const Run run = share.run(chunk);
#pragma unroll
    for (int first = 0; first < kVectors; first += kSlots) {
      ptx::mbarrier_wait(staging()->landed, phase);
      phase ^= 1;
#pragma unroll
      for (int i = first; i < first + kSlots; ++i) {
        if (!run.has(i)) continue;
        Terms terms;
        terms.take(staged_terms(), i - first, operation, run.column);
        const auto values = operation.apply(unpack(held[i]), finished, terms);
        store(p.out, run, i, values);
      }
      __syncwarp();  // every lane has read the slots
      if (first + kSlots < kVectors) {
        stage(run, first + kSlots);
      } else if (chunk > 0) {
        stage(share.run(chunk - 1), 0);
      }
    }
  }

  // The compiler may not move a load above a store, so terms are fetched a batch at a time.
  template <class Finished>
  TC_DEVICE void write(const Run& run, const Finished& finished) const {
    constexpr int kBatch = greater(lesser(kVectors, int(kTermBytes / sizeof(Terms))), 1);
    // Leaving early saves short rows instructions, but lets the compiler split a batch's loads up.
    constexpr bool kLeaves = kBatch == 1 || Config::kTeam == Team::kLanes;
#pragma unroll
    for (int first = 0; first < kVectors; first += kBatch) {
      if (kLeaves && !run.has(first)) break;
      const auto exists = [&](int i) { return (kLeaves && i == first) || run.has(i); };
      Terms terms[kBatch];
#pragma unroll
      for (int i = first; i < lesser(first + kBatch, kVectors); ++i) {
        terms[i - first].issue(operation, run.column, run.offset(i), exists(i));
      }
#pragma unroll
      for (int i = first; i < lesser(first + kBatch, kVectors); ++i) {
        if (!exists(i)) continue;
        const auto values = operation.apply(unpack(held[i]), finished, terms[i - first]);
        store(p.out, run, i, values);
      }
    }
  }

  TC_DEVICE void issue(EdgeTerms& terms) const {
#pragma unroll
    for (int i = 0; i < kEdges; ++i) terms[i].issue(operation, share.edge(i).column, 0, true);
  }

  template <class Finished>
  TC_DEVICE void write_edges(const Finished& finished, const EdgeTerms& terms) const {
#pragma unroll
    for (int i = 0; i < kEdges; ++i) {
      if (!share.edge(i).exists) continue;
      const auto value = operation.apply(Vector<Real, 1>{widen(edges[i])}, finished, terms[i]);
      store_at(share.row_of(p.out) + share.edge(i).column, value);
    }
  }
};

}  // namespace tc::rows
