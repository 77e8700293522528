// A matrix that the small kernels around a grouped product walk row by row.
#pragma once

#include "core/access.cuh"
#include "core/convert.cuh"
#include "core/ptx/control.cuh"

namespace tc::grouped {

// With kVector > 1, rows are contiguous, and whole aligned vectors.
template <class T, int kVector = 1>
struct Rows {
  T* data;
  i64 row_stride, col_stride;

  TC_DEVICE T* at(i64 row, i64 col) const {
    return data + row * row_stride + col * (kVector > 1 ? 1 : col_stride);
  }

  TC_DEVICE Vector<T, kVector> load(i64 row, i64 col) const {
    return load_vector<kVector>(at(row, col));
  }

  template <class Real>
  TC_DEVICE void store(i64 row, i64 col, const Vector<Real, kVector>& values) const {
    store_global(at(row, col), convert_vector<T>(values));
  }
};

}  // namespace tc::grouped
