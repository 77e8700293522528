// How direct_mma cuts a convolution's channels and filters. Groups are padded, in shared memory and
// registers only, to whole units and tiles.
//
//   unit   the channels of one pixel that are copied together: 8, or 4 in a first layer
//   step   the 16 channels, of one tap or several, that one mma.sync sums over
//   tile   the 8 filters of one mma.sync
//   slice  a warp's tiles: those of several whole groups, or some of one group's
//
// With kPaired, what is called a group here is two real ones, each of 4 channels and 4 filters.
#pragma once

#include "core/types.cuh"

namespace tc::conv {

template <class Config>
struct Slices {
  static constexpr int kChannels = Config::kGroupChannels, kFilters = Config::kGroupFilters;
  static constexpr int kUnit = Config::kUnit, kUnitBytes = 2 * kUnit;
  static constexpr int kGroupUnits = ceil_div(kChannels, kUnit);
  static constexpr int kFilterUnits = Config::kTapsY * Config::kTapsX * kGroupUnits;
  static constexpr int kStepUnits = 16 / kUnit, kSteps = ceil_div(kFilterUnits, kStepUnits);

  static constexpr int kGroups = Config::kSliceGroups, kGroupTiles = Config::kGroupTiles;
  static constexpr int kTiles = kGroups * kGroupTiles;
  static constexpr int kGroupSlices = ceil_div(kFilters, 8 * kGroupTiles);
  static constexpr int kBlockGroups = ceil_div(Config::kBlockSlices, kGroupSlices) * kGroups;
  static_assert(kTiles <= 4 && (kGroups == 1 || kGroupSlices == 1));
  static_assert(Config::kBlockSlices % kGroupSlices == 0 ||
                kGroupSlices % Config::kBlockSlices == 0);

  // A slice's first group, and its first filter within that group.
  static TC_DEVICE int group(u32 slice) { return slice / kGroupSlices * kGroups; }
  static TC_DEVICE int filter(u32 slice) { return slice % kGroupSlices * kGroupTiles * 8; }
};

}  // namespace tc::conv
