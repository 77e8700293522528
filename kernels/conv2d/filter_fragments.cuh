// A warp's slice of the filters, as B fragments of mma.sync. They pass through shared memory, since
// fragments read straight from global memory would take a cache line for every 16 bytes.
#pragma once

#include "conv2d/geometry.cuh"
#include "conv2d/slices.cuh"
#include "conv2d/unit_copy.cuh"

namespace tc::conv {

template <class Config>
struct FilterFragments {
  using T = typename Config::Element;
  using S = Slices<Config>;
  static constexpr int kRows = Config::kBlockSlices * S::kTiles * 8;  // a filter in each
  static constexpr int kRowUnits = S::kSteps * S::kStepUnits;
  static constexpr int kRowBytes = S::kSteps * 32 + 16;  // padded against bank conflicts
  static_assert(kRows * kRowBytes == Config::kFilterBytes);

  u32 b[S::kSteps][S::kTiles][2];

  // The block copies all its slices.
  static TC_DEVICE void copy(u8* rows, const Stack<T>& filters, int first_slice, int groups) {
    const auto describe = [&](u32 i) {
      const u32 row = i / kRowUnits, unit = i % kRowUnits, tap = unit / S::kGroupUnits;
      const u32 slice = first_slice + row / (8 * S::kTiles), place = row % (8 * S::kTiles);
      const int group = S::group(slice) + place / (8 * S::kGroupTiles);
      const int filter = S::filter(slice) + place % (8 * S::kGroupTiles);
      const bool exists = unit < S::kFilterUnits && group < groups && filter < S::kFilters;
      // In a pair, each filter has zeros for the other group's channels.
      const int first = Config::kPaired ? filter / 4 * 4 : 0;
      const int channel = int(unit % S::kGroupUnits) * S::kUnit - first;
      const int end = Config::kPaired ? first + 4 : S::kChannels - channel;
      const T* source = filters.at(group * S::kFilters + filter, channel, tap / Config::kTapsX,
                                   tap % Config::kTapsX);
      return UnitCopy<T>{rows + row * kRowBytes + unit * S::kUnitBytes, source, first,
                         exists ? end : 0};
    };
    copy_units<S::kUnit, Config::kFilterVector, Config::kThreads, T>(
        threadIdx.x, kRows * kRowUnits, filters.channel_stride, describe);
  }

  // `slice` counts from the block's first.
  TC_DEVICE FilterFragments(const u8* rows, u32 slice) {
    const u32 lane = threadIdx.x % kWarpSize;
    const u8* own = rows + (slice * S::kTiles * 8 + lane / 4) * kRowBytes + lane % 4 * 4;
#pragma unroll
    for (int i = 0; i < S::kSteps * S::kTiles * 2; ++i) {
      const int step = i / (2 * S::kTiles), tile = i / 2 % S::kTiles, j = i % 2;
      b[step][tile][j] =
          *reinterpret_cast<const u32*>(own + tile * 8 * kRowBytes + step * 32 + j * 16);
    }
  }
};

}  // namespace tc::conv
