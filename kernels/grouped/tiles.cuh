// The tiles of a grouped product, whose sizes only the device knows. One block of an earlier kernel
// lists them, and a single load then turns a job's number into its tile.
//
// A group's rows are cut into bands of a few tiles. As in gemm::Schedule, jobs go down a band and
// then across it, so that those which run together share both operands in the L2 cache.
#pragma once

#include "core/space.cuh"
#include "sparse/scan.cuh"

namespace tc::grouped {

constexpr int kRowUnit = 16;   // a band's tiles share out its rows evenly, in units of this many
constexpr int kCounters = 4;   // one for each product that uses a list
constexpr int kThreads = 256;  // of a block that makes one

// The list repeats a band for each tile of its height, and ends with bands that have no rows.
struct alignas(16) Band {
  i32 group, first_row, rows, first_tile;
};

struct Tile {
  i32 group, row, rows;  // no rows if the jobs have run out
  i32 column;            // in tiles
  bool is_alone;         // in its band, so that no neighbour reads the same weights
};

struct Tiles {
  const Band* bands;
  i64 capacity;
  Length columns;  // in tiles

  template <int kMostRows>
  TC_DEVICE Tile locate(i32 job) const {
    const i32 slot = columns.divide(job);
    if (slot >= i32(capacity)) return {};
    const Band band = bands[slot];
    if (band.rows == 0) return {};
    const u32 height = ceil_div<u32>(band.rows, kMostRows);
    const u32 in_band = job - band.first_tile * i32(columns.value), place = in_band % height;
    const u32 units = ceil_div<u32>(band.rows, kRowUnit);
    const i32 begin = place * units / height * kRowUnit;
    const i32 end = lesser<i32>((place + 1) * units / height * kRowUnit, band.rows);
    return {band.group, band.first_row + begin, end - begin, i32(in_band / height), height == 1};
  }
};

// Joins `carry` and `own` of the earlier threads, and leaves the whole block's total in `carry`.
template <class Join>
TC_DEVICE i32 scan_on(i32& carry, i32 own, Join join) {
  __shared__ i32 total;
  const i32 before = join(carry, sparse::scan_before<kThreads>(own, join));
  if (threadIdx.x == kThreads - 1) total = join(before, own);
  __syncthreads();  // the total is written; the next scan's barriers keep it until it is read
  carry = total;
  return before;
}

struct TileList {
  Band* bands;
  i64 capacity;  // 0 if no list is wanted
  i64 most_rows, most_height;
  u32* counters;

  // Group g has the rows from bounds[g] to bounds[g + 1], which never fall.
  TC_DEVICE void fill(const i32* bounds, i32 groups) const {
    if (capacity == 0) return;
    if (threadIdx.x < kCounters) counters[threadIdx.x] = 0;
    i32 listed = 0;
    for (i32 first = 0; first < groups; first += kThreads) {
      const i32 group = first + threadIdx.x;
      const i32 start = bounds[lesser(group, groups)], end = bounds[lesser(group + 1, groups)];
      const i32 tiles = ceil_div<u32>(end - start, most_rows);
      const i32 slot = scan_on(listed, tiles, [](i32 a, i32 b) { return a + b; });
      if (tiles == 0) continue;
      const i32 height = ceil_div<u32>(tiles, ceil_div<u32>(tiles, most_height));
      for (i32 top = 0; top < tiles; top += height) {
        const i32 row = start + top * i32(most_rows);
        const Band band = {group, row, lesser(height * i32(most_rows), end - row), slot + top};
        for (i32 i = top; i < lesser(top + height, tiles); ++i) bands[slot + i] = band;
      }
    }
    for (i64 slot = listed + threadIdx.x; slot < capacity; slot += kThreads) bands[slot] = {};
  }
};

}  // namespace tc::grouped
