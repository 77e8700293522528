// Copies units of neighbouring channels to shared memory, with zeros for those that do not exist.
#pragma once

#include "core/access.cuh"
#include "core/ptx/cp_async.cuh"

namespace tc::conv {

template <class T>
struct UnitCopy {
  u8* target;
  const T* source;
  int first, end;  // the channels that exist, counted from `source`
};

// Makes `describe(i)` for i = first, first + kStep, ... below `end`. kVector channels are loaded at
// once. If that is 16 bytes the copies are asynchronous, and the caller commits and awaits them.
template <int kUnit, int kVector, int kStep, class T, class Describe>
TC_DEVICE void copy_units(int first, int end, i64 channel_stride, const Describe& describe) {
  if constexpr (kVector * sizeof(T) == 16) {
#pragma unroll 2
    for (int i = first; i < end; i += kStep) {
      const UnitCopy<T> copy = describe(i);
      ptx::cp_async(copy.target, copy.source, copy.end > 0 ? 16 : 0);
    }
  } else {
    constexpr int kBatch = kUnit == 4 ? 6 : 4;  // units that share one latency
    constexpr int kParts = kUnit / kVector;
#pragma unroll 1
    for (; first < end; first += kBatch * kStep) {
      Fetch<T, kVector> parts[kBatch][kParts];
      u8* targets[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const UnitCopy<T> copy = describe(first + i * kStep);
        targets[i] = copy.target;
#pragma unroll
        for (int c = 0; c < kUnit; c += kVector) {
          const bool exists = first + i * kStep < end && c >= copy.first && c < copy.end;
          parts[i][c / kVector].issue(copy.source, kVector > 1 ? c : c * channel_stride, exists);
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        Vector<T, kUnit> unit;
#pragma unroll
        for (int c = 0; c < kUnit; ++c) unit[c] = parts[i][c / kVector].get()[c % kVector];
        if (first + i * kStep < end) store_vector(reinterpret_cast<T*>(targets[i]), unit);
      }
    }
  }
}

}  // namespace tc::conv
