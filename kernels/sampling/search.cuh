// Two searches that a whole block makes: along a running sum, and for the k-th greatest key.
#pragma once

#include "sampling/logits.cuh"

namespace tc::sampling {

template <class Int>
struct Found {
  Int total;           // of all the weights
  Int before, weight;  // of the earlier items, and of this one
  u32 item;
};

template <class Int>
struct SumSearch {
  Int of_warp[kMaxWarps];
  Found<Int> found;

  // The item at which the running sum of `weight_of(item)` first exceeds `target_of(total)`.
  // If it never does, only the total is set.
  template <class WeightOf, class TargetOf>
  TC_DEVICE Found<Int> find(u32 items, WeightOf weight_of, TargetOf target_of) {
    const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
    const u32 each = ceil_div(items, blockDim.x) | 1;  // odd, against bank conflicts
    const u32 first = threadIdx.x * each, end = lesser(first + each, items);
    Int own = 0;
#pragma unroll 1
    for (u32 item = first; item < end; ++item) own += weight_of(item);
    const Int in_warp = sum_through_lane(own);
    if (lane == kWarpSize - 1) of_warp[warp] = in_warp;
    __syncthreads();  // every warp's sum is written, and the last answer has been read

    const Int of_warps = sum_through_lane(lane < blockDim.x / kWarpSize ? of_warp[lane] : Int(0));
    const Int total = __shfl_sync(kAllLanes, of_warps, kWarpSize - 1), target = target_of(total);
    Int before = __shfl_sync(kAllLanes, of_warps, warp) - of_warp[warp] + in_warp - own;
    if (before <= target && target < before + own) {
      u32 item = first;
      Int weight = each == 1 ? own : weight_of(item);
      while (before + weight <= target) {
        before += weight;
        weight = weight_of(++item);
      }
      found = {total, before, weight, item};
    }
    __syncthreads();  // the answer is written, and the weights and the warps' sums have been read
    return target < total ? found : Found<Int>{total, 0, 0, 0};
  }

 private:
  static TC_DEVICE Int sum_through_lane(Int x) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const Int earlier = __shfl_up_sync(kAllLanes, x, distance);
      if (threadIdx.x % kWarpSize >= distance) x += earlier;
    }
    return x;
  }
};

// Radix selection. Each round counts the keys of a range in bins, and narrows the range to one bin.
template <class Element>
struct RankSearch {
  using Keys = Order<Element>;
  using Key = typename Keys::Key;
  using Distance = typename Keys::Distance;
  static constexpr int kBinBits = 10;

  u32 counts[1 << kBinBits];
  SumSearch<u32> search;

  // A floor that the `rank` greatest keys in [low, high] reach, with their equals and at most
  // `spare` others. `for_each_key(f)` has the block's threads call f once for each key.
  template <class ForEachKey>
  TC_DEVICE Key floor(Key low, Key high, u32 rank, u32 spare, ForEachKey for_each_key) {
    Distance start = high, span = start - Distance(low);  // the range runs down from `start`
    while (true) {
      const int shift = greater(64 - __clzll(span) - kBinBits, int(Keys::kIdleBits));
      const u32 bins = u32(span >> shift) + 1;
      for (u32 bin = threadIdx.x; bin < bins; bin += blockDim.x) counts[bin] = 0;
      __syncthreads();  // the bins are empty
      for_each_key([&](Key key) {
        const Distance distance = start - Distance(key);
        if (distance <= span) atomicAdd(&counts[distance >> shift], 1);
      });
      __syncthreads();  // every key is counted
      const auto bin =
          search.find(bins, [&](u32 bin) { return counts[bin]; }, [&](u32) { return rank - 1; });
      if (bin.total < rank) return low;

      const Distance skipped = Distance(bin.item) << shift;
      start -= skipped;
      span = lesser(span - skipped, (Distance(1) << shift) - 1);
      rank -= bin.before;
      if (shift == Keys::kIdleBits || bin.weight - rank <= spare) return Key(start - span);
    }
  }
};

}  // namespace tc::sampling
