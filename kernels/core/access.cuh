// Wide accesses to global memory.
#pragma once

#include "core/ptx/global.cuh"

namespace tc {

// Whether to make a load whose value may be thrown away. A GPU always does, as that needs no
// branch. In place, another thread may be writing there, so the simulator's race check leaves it
// out.
TC_DEVICE constexpr bool should_load([[maybe_unused]] bool is_used) {
#ifdef TC_WATCHED
  return is_used;
#else
  return true;
#endif
}

template <class T, int kCount>
TC_DEVICE void store_global(T* target, const Vector<T, kCount>& values) {
  if constexpr (sizeof(values) == 16) {
    ptx::store_16_bytes(target, bit_cast<Vector<u32, 4>>(values));
  } else {
    store_vector(target, values);
  }
}

// A load of neighbouring elements in two steps, so that many can be in flight before one is used.
// What does not exist is zeroed: left alone, its registers would count as live all through a
// kernel.
//
// Without kShifted the elements are aligned as a Vector is. With it they may start anywhere: the
// aligned units of kUnitBytes around them are loaded, and must all lie within the array.
template <class T, int kCount, bool kShifted = false, int kUnitBytes = 16>
struct Fetch {
  Words<sizeof(T) * kCount> words;

  TC_DEVICE void issue(const T* start, i64 offset, bool exists) {
    words = {};
    if (exists) words = *reinterpret_cast<const decltype(words)*>(start + offset);
  }

  TC_DEVICE void issue_past(const u8* aligned, u32) {
    issue(reinterpret_cast<const T*>(aligned), 0, true);
  }

  TC_DEVICE Vector<T, kCount> get() const { return bit_cast<Vector<T, kCount>>(words); }
};

template <class T, int kCount, int kUnitBytes>
struct Fetch<T, kCount, true, kUnitBytes> {
  static constexpr int kWords = sizeof(T) * kCount / 4;
  static constexpr int kUnitWords = lesser(kWords, kUnitBytes / 4);
  using Unit = Vector<u32, kUnitWords>;
  static constexpr bool kStraddles = sizeof(Unit) > sizeof(T);  // else units are whole elements
  static constexpr int kUnits = kWords / kUnitWords + kStraddles;

  Unit units[kUnits];
  u32 shift_bytes;

  // `offset` is a multiple of kCount, so all fetches from one `start` share their shift.
  TC_DEVICE void issue(const T* start, i64 offset, bool exists) {
    shift_bytes = kStraddles ? u64(start) % sizeof(Unit) : 0;
    const u8* aligned = reinterpret_cast<const u8*>(start) - shift_bytes;
    const Unit* source = reinterpret_cast<const Unit*>(aligned + offset * i64(sizeof(T)));
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      units[i] = {};
      if (exists && (i < kWords / kUnitWords || shift_bytes != 0)) units[i] = source[i];
    }
  }

  // The elements start `bytes` past `aligned`. The last unit is loaded even if it is not needed.
  TC_DEVICE void issue_past(const u8* aligned, u32 bytes) {
    shift_bytes = bytes % sizeof(Unit);
    const Unit* source = reinterpret_cast<const Unit*>(aligned) + bytes % 16 / sizeof(Unit);
#pragma unroll
    for (int i = 0; i < kUnits; ++i) units[i] = source[i];
  }

  // Registers cannot be indexed at run time, so the shift goes one of its bits at a time.
  TC_DEVICE Vector<T, kCount> get() const {
    constexpr int kLoaded = kUnits * kUnitWords;
    u32 words[kLoaded];
#pragma unroll
    for (int i = 0; i < kLoaded; ++i) words[i] = units[i / kUnitWords][i % kUnitWords];
    if constexpr (kUnitWords > 2) drop<2>(words);
    if constexpr (kUnitWords > 1 && sizeof(T) < 8) drop<1>(words);
    const u32 selector = 0x3210 + 0x1111 * (shift_bytes % 4);
    Vector<u32, kWords> result;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      result[i] = sizeof(T) < 4 ? __byte_perm(words[i], words[i + 1], selector) : words[i];
    }
    return bit_cast<Vector<T, kCount>>(result);
  }

  template <int kStep, int kLoaded>
  TC_DEVICE void drop(u32 (&words)[kLoaded]) const {
#pragma unroll
    for (int i = 0; i < kLoaded - kStep; ++i) {
      const u32 here = words[i], further = words[i + kStep];
      words[i] = shift_bytes & kStep * 4 ? further : here;
    }
  }
};

}  // namespace tc
