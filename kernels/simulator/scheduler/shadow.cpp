#include "shadow.h"

#include <sys/mman.h>

namespace tc::sim {

// Room for every level, of which only the pages that are touched cost memory.
Shadow::Shadow(const u8* start, u64 bytes, const char* space)
    : start(start), space(space), chunks_(bytes / kChunk + 1) {
  mapped_bytes_ = chunks_ * ((2 * kChunk - 1) * sizeof(Cell) + 1);
  void* mapping = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    fault("CUDA_ERROR_OUT_OF_MEMORY", {}, "the host has no room to check %llu bytes for races",
          bytes);
  }
  Cell* next = static_cast<Cell*>(mapping);
  for (u32 level = 0; level < kLevels; ++level) {
    levels_[level] = next;
    next += chunks_ * (kChunk >> level);
  }
  widths_ = reinterpret_cast<u8*>(next);
}

Shadow::~Shadow() { munmap(levels_[0], mapped_bytes_); }

void Shadow::clear() { memset(widths_, 0, chunks_); }

void Shadow::refine(u64 chunk, u64 edges) {
  const u32 old_width = widths_[chunk], level = __builtin_ctzll(edges), width = 1 << level;
  for (u64 offset = chunk * kChunk; offset < (chunk + 1) * kChunk; offset += width) {
    levels_[level][offset >> level] =
        old_width ? levels_[__builtin_ctz(old_width)][offset / old_width] : Cell{};
  }
  widths_[chunk] = width;
}

}  // namespace tc::sim
