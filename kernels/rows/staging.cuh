// A warp's copy in shared memory of kSlots vectors per lane, from a dense array of any alignment.
#pragma once

#include "core/ptx/tma.cuh"

namespace tc::rows {

constexpr int kLineBytes = 128;

// The copy is of whole 16-byte units. It starts as far into a line as its source does, since TMA is
// slower otherwise.
template <class T, int kCount, int kSlots, bool kShifted>
struct Staged {
  static constexpr int kVectorBytes = sizeof(T) * kCount;
  static constexpr int kBytes = kSlots * kWarpSize * kVectorBytes + (kShifted ? kLineBytes : 0);

  // For the warp's first lane to call. Returns the bytes that `landed` will count.
  static TC_DEVICE u32 copy(u8* room, const T* start, int vectors, ptx::Mbarrier& landed) {
    static_assert(kVectorBytes % 16 == 0);
    const u32 bytes = vectors * kVectorBytes + (shift(start) != 0 ? 16 : 0);
    const u8* source = reinterpret_cast<const u8*>(start) - shift(start);
    ptx::tma_load_bytes(room + indent(u64(source)), source, bytes, landed);
    return bytes;
  }

  // The unit in which this lane's vector starts. `start` is the source of its first.
  static TC_DEVICE u8* of_lane(u8* room, const T* start, int slot) {
    const u32 own = threadIdx.x % kWarpSize * kVectorBytes;
    return room + indent(u32(u64(start)) - own) + own + slot * kWarpSize * kVectorBytes;
  }

  static TC_DEVICE u32 shift(const T* start) { return kShifted ? u64(start) % 16 : 0; }
  static TC_DEVICE u32 indent(u32 address) { return kShifted ? address & (kLineBytes - 16) : 0; }
};

}  // namespace tc::rows
