// Divides the keys of paged sequences evenly among blocks, whatever their lengths.
//
// Only the device knows the lengths. So every block lays all the tiles' steps end to end, and takes
// its own equal stretch of them, for one key head. That may be the middle of a long sequence, or
// many short ones. It leaves a part for each tile that it meets, and merge_shares.cuh joins them.
#pragma once

#include "attention/problem.cuh"

namespace tc::attention {

template <class Config>
struct Share {
  // Stretches are measured in units. A step is one, and these are what starting a tile is worth.
  static constexpr u32 kStartUnits = 2;
  static constexpr u32 kFewestUnits = 4;  // of a share: smaller ones only add parts

  const Problem<Config>& p;
  const int head, index;
  int sequence = 0;
  u64 offset = 0;  // of the next unit, from the start of `sequence`
  u64 left = 0;

  TC_DEVICE explicit Share(const Problem<Config>& p)
      : p(p), head(blockIdx.x % u32(p.heads)), index(blockIdx.x / u32(p.heads)) {
    const int lane = threadIdx.x % kWarpSize, run = ceil_div<u32>(p.sequences, kWarpSize);
    u64 own = 0;
#pragma unroll 2
    for (int i = lane * run; i < min((lane + 1) * run, p.sequences); ++i) {
      own += units_of(p.extent_of(i));
    }
    u64 through = own;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const u64 earlier = __shfl_up_sync(kAllLanes, through, distance);
      if (lane >= distance) through += earlier;
    }
    const u64 total = __shfl_sync(kAllLanes, through, kWarpSize - 1);

    u32 count = lesser<u64>(ceil_div<u64>(total, kFewestUnits), p.sharing.count);
    // With a whole number for each sequence, equal lengths give no share two tiles.
    if (const u32 spare = count % u32(p.sequences); 8 * spare <= count) count -= spare;
    if (index >= count) return;
    const u64 quota = total / count;
    const u32 rest = total - quota * count;
    const auto start_of = [&](u32 share) { return share * quota + share * rest / count; };
    const u64 start = start_of(index);
    const int owner = __popc(__ballot_sync(kAllLanes, through <= start));
    sequence = owner * run;
    offset = start - __shfl_sync(kAllLanes, through - own, owner);
    left = start_of(index + 1) - start;
  }

  // The next tile, with those of its steps that are in this share. There may be none.
  TC_DEVICE bool next(Work& work) {
    if (left == 0) return false;
    Extent x = p.extent_of(sequence);
    while (offset >= units_of(x)) {
      offset -= units_of(x);
      x = p.extent_of(++sequence);
    }
    const u32 units = tile_units(x), tile = offset < units ? 0 : offset / units;
    const u32 first = offset - u64(tile) * units, end = lesser<u64>(first + left, units);
    offset += end - first;
    left -= end - first;

    work.head = head;
    p.take_tile(work, x, tile);
    const int skipped = min(max(int(first - kStartUnits), 0), work.steps);
    work.top -= skipped * Config::kBlockN;
    work.steps = min(max(int(end - kStartUnits), 0), work.steps) - skipped;

    const int line = p.sharing.first_line(sequence, x.batch, p.group) + work.first_row;
    work.split = first == 0 ? line : p.sharing.row_lines + index * Config::kBlockM;
    if (head == 0 && threadIdx.x == 0) {
      Sharing::Span& span = p.sharing.spans[line + Config::kBlockM - 1];
      if (first == 0) span.first = index;
      if (end == units) span.last = index;
    }
    return true;
  }

 private:
  // Each tile counts the steps that any row of its sequence takes.
  TC_DEVICE u32 tile_units(const Extent& x) const {
    constexpr u32 kN = Config::kBlockN;
    const int shift = p.bottom_right ? x.keys - x.queries : 0;
    const u32 begin = max(shift - p.left, 0);
    const u32 end = min(x.queries + shift + p.right, x.keys);
    return kStartUnits + ceil_div(end, kN) - begin / kN;
  }

  TC_DEVICE u64 units_of(const Extent& x) const {
    return x.queries > p.sharing.most_queries ? 0 : u64(p.tiles_of(x)) * tile_units(x);
  }
};

}  // namespace tc::attention
