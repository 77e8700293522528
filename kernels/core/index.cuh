// Positions along any number of axes.
#pragma once

#include "core/types.cuh"

namespace tc {

// One number for each axis, outermost first: a shape, strides or a position.
template <int kRank>
struct Axes {
  static_assert(kRank > 0);  // NVRTC refuses an empty array, and the simulator's compiler would not
  i64 at[kRank];
};

// The position that comes `flat`-th in row-major order. Int is the type to divide in.
template <class Int, int kRank>
TC_DEVICE Axes<kRank> unflatten(Int flat, const Axes<kRank>& shape) {
  Axes<kRank> position;
#pragma unroll
  for (int axis = kRank - 1; axis > 0; --axis) {
    position.at[axis] = flat % Int(shape.at[axis]);
    flat /= Int(shape.at[axis]);
  }
  position.at[0] = flat;
  return position;
}

template <int kRank>
TC_DEVICE i64 offset_of(const Axes<kRank>& position, const Axes<kRank>& strides) {
  i64 offset = 0;
#pragma unroll
  for (int axis = 0; axis < kRank; ++axis) offset += position.at[axis] * strides.at[axis];
  return offset;
}

}  // namespace tc
