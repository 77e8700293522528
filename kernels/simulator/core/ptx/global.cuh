// The host twin of core/ptx/global.cuh.
#pragma once

#include "core/types.cuh"

namespace tc::ptx {

inline void store_16_bytes(void* target, const Vector<u32, 4>& words) {
  *static_cast<Vector<u32, 4>*>(target) = words;
}

}  // namespace tc::ptx
