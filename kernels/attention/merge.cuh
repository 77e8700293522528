// Makes the results from the splits of the keys, of which every row has the same number. A block
// takes 32 columns of one row.
#pragma once

#include "attention/parts.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention {

template <class Config>
struct Merge {
  using Real = Accumulator<typename Config::Element>;

  const Real* sums;              // (splits, batches, heads, queries, 32 x column_tiles)
  const RowTotal<Real>* totals;  // (splits, batches, heads, queries)
  Array<typename Config::Element> out;
  Array<Real> lse;  // or null
  Sinks<typename Config::Sink> sinks;
  Counts<typename Config::Start> query_starts;  // null unless sequences are packed
  Int sequences, splits, rows, heads, queries, value_size, column_tiles;

  TC_DEVICE void run() const {
    const u32 row = blockIdx.x / u32(column_tiles);
    const int column = blockIdx.x % u32(column_tiles) * kWarpSize + threadIdx.x % kWarpSize;
    const int query = row % u32(queries), head = row / u32(queries) % u32(heads);
    const int batch = row / u32(queries) / u32(heads);
    ptx::await_earlier_kernels();
    // A token that is in no sequence has no sums.
    if (query_starts.data != nullptr && (query < query_starts.clamped(0, 0, queries) ||
                                         query >= query_starts.clamped(sequences, 0, queries))) {
      return;
    }

    Part<Real, 1> part;
    const bool writes = part.gather(splits, [&](i64 split) {
      const i64 index = split * rows + row;
      return Part<Real, 1>{totals[index], {sums[index * column_tiles * kWarpSize + column]}};
    });
    if (writes) part.write(out, lse, sinks, batch, head, query, column, value_size);
  }
};

}  // namespace tc::attention
