// For thin results: dot products, a matrix times a few vectors, and A^T B with few columns. There
// is little to reuse, so threads load straight from global memory, and there are few sums, so the
// block's threads divide K among them as well.
//
// The block owns kBlockM x kBlockN of the result. A thread keeps kThreadM x kThreadN sums over its
// slice of K, which is kThreadK of each step. Every element adds its terms in the same fixed order,
// so results repeat, and A^T A is symmetric. It takes any strides.
#pragma once

#include "core/reduce.cuh"
#include "gemm/problem.cuh"

namespace tc::gemm {

// Where a thread stands in its block. Neighbours in a warp are neighbours in A's memory.
template <class Config>
struct SlicePlace {
  static constexpr int kDown = Config::kBlockM / Config::kThreadM;
  static constexpr int kAcross = Config::kBlockN / Config::kThreadN;
  static constexpr int kSlices = Config::kBlockK / Config::kThreadK;
  // The slices take turns along K, each with a run of this length.
  static constexpr int kRun = Config::kAKMajor ? Config::kVectorA : 1;

  u32 row, col, slice;

  TC_DEVICE SlicePlace() {
    const u32 place = Config::kAKMajor ? threadIdx.x / kSlices : threadIdx.x % (kDown * kAcross);
    slice = Config::kAKMajor ? threadIdx.x % kSlices : threadIdx.x / (kDown * kAcross);
    row = place % kDown;
    col = place / kDown;
  }

  // From the slice's first k to its i-th.
  static TC_DEVICE int k_of(int i) { return i / kRun * kRun * kSlices + i % kRun; }
};

// A thread's kOuter x kThreadK elements of one operand. kPeers threads share the tile's outer axis.
template <class Config, class T, int kOuter, int kPeers, bool kKMajor, int kVector>
struct SliceReader {
  using Place = SlicePlace<Config>;
  using Sum = Accumulator<T>;
  // The shape of one load.
  static constexpr int kWide = kKMajor ? 1 : kVector;
  static constexpr int kDeep = kKMajor ? lesser<int>(kVector, Place::kRun) : 1;
  static constexpr int kLines = kOuter / kWide, kLoads = Config::kThreadK / kDeep;

  const T* lines[kLines];
  i64 k_stride;
  Fetch<T, kWide * kDeep> fetched[kLines][kLoads];

  // Where thread `peer` has its element i, in strips that interleave with the other threads'.
  static TC_DEVICE u32 outer_of(u32 peer, int i) {
    return (i / kWide * kPeers + peer) * kWide + i % kWide;
  }

  TC_DEVICE SliceReader(const Input<T, Config::kRank>& input, const Work<Config::kRank>& work,
                        i64 corner, u32 peer, u32 slice)
      : k_stride(kKMajor && kVector > 1 ? 1 : input.matrix.col_stride) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
      // Lines past the edge repeat the last one; their sums are never stored.
      const i64 outer = lesser(corner + outer_of(peer, i * kWide), input.outer - kWide);
      lines[i] = input.matrix.at(work.batch, outer, work.k_begin + slice * Place::kRun);
    }
  }

  // Loads the next step. K ends `k_left` past the slice's first k.
  TC_DEVICE void fetch_next(int k_left) {
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
#pragma unroll
      for (int j = 0; j < kLoads; ++j) {
        const int k = Place::k_of(j * kDeep);
        fetched[i][j].issue(lines[i], k * k_stride, k < k_left);
      }
      lines[i] += Config::kBlockK * k_stride;
    }
  }

  TC_DEVICE Sum at(int outer, int k) const {
    return convert<Sum>(fetched[outer / kWide][k / kDeep].get()[outer % kWide + k % kDeep]);
  }
};

// Every slice's sums for every element of the tile. The odd length spreads them over the banks.
template <class Config>
struct SliceSums {
  using Sum = Accumulator<typename Config::A>;
  static constexpr int kElements = Config::kBlockM * Config::kBlockN;
  static constexpr int kSlices = SlicePlace<Config>::kSlices;

  Sum of[kElements][kSlices | 1];

  // Adds them up and stores the result. With few elements, several lanes share each.
  TC_DEVICE void write(const Problem<Config>& p, const Work<Config::kRank>& work) const {
    constexpr int kSpare = lesser<int>(Config::kThreads / kElements, kSlices);
    constexpr int kLanes = kSpare >= 32 ? 32 : kSpare >= 8 ? 8 : kSpare >= 2 ? 2 : 1;
    for (int first = 0; first < kElements; first += Config::kThreads / kLanes) {
      const u32 element = first + threadIdx.x / kLanes, lane = threadIdx.x % kLanes;
      Sum total = 0;
      if (element < kElements) {
#pragma unroll 8
        for (u32 slice = lane; slice < kSlices; slice += kLanes) total += of[element][slice];
      }
      total = sum_across<kLanes>(total);
      const i64 row = work.row + element / Config::kBlockN;
      const i64 col = work.col + element % Config::kBlockN;
      if (element < kElements && lane == 0 && row < p.a.outer && col < p.b.outer) {
        const Writer<typename Config::Output> writer(p.output, work.batch, row, col);
        writer.store(writer.template finish<1>(&total, 0, 0), 0, 0);
      }
    }
  }
};

template <class Config>
TC_DEVICE void sliced_k(const Problem<Config>& p) {
  using Place = SlicePlace<Config>;
  constexpr int kM = Config::kThreadM, kN = Config::kThreadN;
  static_assert(sizeof(SliceSums<Config>) == Config::kSharedBytes);
  static_assert(Config::kThreads % kWarpSize == 0);

  const auto work = p.schedule.locate(blockIdx.x, Config::kBlockM, Config::kBlockN);
  const Place place;
  SliceReader<Config, typename Config::A, kM, Place::kDown, Config::kAKMajor, Config::kVectorA> a(
      p.a, work, work.row, place.row, place.slice);
  SliceReader<Config, typename Config::B, kN, Place::kAcross, Config::kBKMajor, Config::kVectorB> b(
      p.b, work, work.col, place.col, place.slice);
  Accumulator<typename Config::A> sums[kM][kN] = {};

  // All of a step's loads are issued before any is used: they are what keeps memory busy.
  const auto add_step = [&](int k_left) {
    a.fetch_next(k_left);
    b.fetch_next(k_left);
#pragma unroll
    for (int k = 0; k < Config::kThreadK; ++k) {
#pragma unroll
      for (int i = 0; i < kM; ++i) {
#pragma unroll
        for (int j = 0; j < kN; ++j) sums[i][j] += a.at(i, k) * b.at(j, k);
      }
    }
  };

  ptx::await_earlier_kernels();
  i64 k_left = work.k_count;
#pragma unroll 1
  for (; k_left >= Config::kBlockK; k_left -= Config::kBlockK) add_step(Config::kBlockK);
  if (k_left > 0) add_step(int(k_left) - int(place.slice * Place::kRun));

  auto& shared = ptx::shared_storage<SliceSums<Config>>();
#pragma unroll
  for (int i = 0; i < kM; ++i) {
#pragma unroll
    for (int j = 0; j < kN; ++j) {
      const u32 element = a.outer_of(place.row, i) * Config::kBlockN + b.outer_of(place.col, j);
      shared.of[element][place.slice] = sums[i][j];
    }
  }
  __syncthreads();  // every slice's sums are there
  shared.write(p, work);
}

}  // namespace tc::gemm
