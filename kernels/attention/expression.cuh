// What the expressions of tc.Score and tc.Mask read, beside fusion/functions.cuh.
// templates/attention_expression.j2 makes a struct of each.
#pragma once

#include "attention/problem.cuh"
#include "fusion/functions.cuh"

namespace tc::attention {

// An array that an expression indexes. One with no axes has one of length 1 here. Offset is i32
// if that reaches all its elements.
template <class T, int kAxes, bool kIsDense, class Offset>
struct Table {
  const T* data;
  Int last[kAxes];  // index
  i64 strides[kAxes];

  template <class Index>
  TC_DEVICE int clamped(int axis, Index index) const {
    return greater<Index>(lesser<Index>(index, int(last[axis])), 0);
  }
};

}  // namespace tc::attention

namespace tc::fn {

template <class T, int kAxes, bool kIsDense, class Offset, class... Index>
TC_DEVICE auto element(const attention::Table<T, kAxes, kIsDense, Offset>& table,
                       Index... indices) {
  Offset offset = 0;
  int axis = 0;
  [[maybe_unused]] const auto stride = [&]() -> Offset {
    return kIsDense && axis == kAxes - 1 ? 1 : table.strides[axis];
  };
  ((offset += table.clamped(axis, indices) * stride(), ++axis), ...);
  return widen(table.data[offset]);
}

// Where that element would be if the array were contiguous.
template <class T, int kAxes, bool kIsDense, class Offset, class... Index>
TC_DEVICE i64 place(const attention::Table<T, kAxes, kIsDense, Offset>& table, Index... indices) {
  i64 place = 0;
  int axis = 0;
  ((place = place * (table.last[axis] + 1) + table.clamped(axis, indices), ++axis), ...);
  return place;
}

}  // namespace tc::fn
