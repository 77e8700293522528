// What each byte of a stretch of memory remembers of the accesses to it.
#pragma once

#include "watch.h"

namespace tc::sim {

// Of many accesses that may go together, such as reads, two are kept: the newest, in [1], and the
// one farthest from it. A later access that is ordered after both is, with nested barriers,
// ordered after all.
struct Cell {
  Record store;       // the last write that had the bytes to itself
  Record updates[2];  // since then: atomics, volatile writes, and stores of the same value
  Record reads[2];
};

// Each 16 bytes have one cell for each piece of the narrowest access that they have had.
class Shadow {
 public:
  Shadow(const u8* start, u64 bytes, const char* space);
  Shadow(const Shadow&) = delete;
  ~Shadow();
  void clear();

  // Calls visit(cell, its offset, its bytes).
  template <class Visit>
  [[gnu::always_inline]] void for_each_cell(u64 offset, u64 bytes, Visit visit) {
    for (const u64 end = offset + bytes; offset < end;) {
      const u64 chunk = offset / kChunk, stop = end / kChunk > chunk ? (chunk + 1) * kChunk : end;
      if ((offset | stop | kChunk) & u8(widths_[chunk] - 1)) refine(chunk, offset | stop | kChunk);
      const u32 width = widths_[chunk], level = __builtin_ctz(width);
      for (; offset < stop; offset += width) visit(levels_[level][offset >> level], offset, width);
    }
  }

  // The cell for exactly these bytes, if there is one.
  Cell* cell(u64 offset, u64 bytes) {
    if (widths_[offset / kChunk] != bytes || offset & (bytes - 1)) return nullptr;
    const u32 level = __builtin_ctz(bytes);
    return &levels_[level][offset >> level];
  }

  const u8* const start;  // a multiple of 16
  const char* const space;

 private:
  static constexpr u32 kChunk = 16, kLevels = 5;
  void refine(u64 chunk, u64 edges);

  u64 chunks_, mapped_bytes_;
  u8* widths_;  // of each chunk's cells; 0 until it is touched
  Cell* levels_[kLevels];
};

}  // namespace tc::sim
