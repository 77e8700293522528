// Makes the results from the parts that shares.cuh has left, of which a row may have any number.
//
// A job is 128 columns of a row. It goes to a warp, or with kManyParts to a block. Each sequence
// has jobs for `usual_rows` of every key head, and they go round again if it has more.
#pragma once

#include "attention/parts.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention {

template <class Config>
struct MergeShares {
  static constexpr int kWidth = 4, kPadded = Config::kPaddedValueSize;
  static constexpr u32 kM = Config::kBlockM, kColumnTiles = ceil_div(kPadded, kWidth* kWarpSize);
  using Columns = Part<float, kWidth>;

  const float* sums;              // (lines, key heads, kPadded)
  const RowTotal<float>* totals;  // (lines, key heads)
  Array<typename Config::Element> out;
  Array<float> lse;  // or null
  Sinks<typename Config::Sink> sinks;
  Counts<typename Config::Start> query_starts;  // null unless sequences are packed
  Sharing sharing;
  Int sequences, heads, group, queries, usual_rows, value_size;

  TC_DEVICE void run() const {
    const u32 job = Config::kManyParts
                        ? blockIdx.x
                        : blockIdx.x * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
    const int column = (job % kColumnTiles * kWarpSize + threadIdx.x % kWarpSize) * kWidth;
    const u32 place = job / kColumnTiles, plane = place / u32(usual_rows);
    const int head = plane % u32(heads), sequence = plane / u32(heads);
    ptx::await_earlier_kernels();
    if (sequence >= sequences) return;
    int batch = sequence, count = queries;
    if (query_starts.data != nullptr) {
      batch = query_starts.clamped(sequence, 0, queries);
      count = query_starts.clamped(sequence + 1, batch, queries) - batch;
    }
    if (count > sharing.most_queries) return;

    const u32 rows = count * group;
    for (u32 row = place % u32(usual_rows); row < rows; row += usual_rows) {
      const int line = sharing.first_line(sequence, batch, group) + row;
      const int later = (rows - 1 - row) % kM;  // rows of its tile
      const Sharing::Span span = sharing.spans[line + later];
      const int parts = span.last - span.first + 1;
      const auto load = [&](int i) {
        const i64 own = i == 0 ? line : sharing.row_lines + (span.first + i + 1) * kM - 1 - later;
        const i64 index = own * heads + head;
        const float* source = sums + index * kPadded + min(column, kPadded - kWidth);
        return Columns{totals[index], load_vector<kWidth>(source)};
      };
      Columns part;
      bool writes = true;
      if constexpr (Config::kManyParts) {
        writes = part.gather(parts, load);
      } else {
        // Most rows have few. One of a far longer sequence would be waited for.
        part = parts <= 3 ? Columns::template join<3>(0, parts, 1, load)
                          : Columns::template join<12>(0, parts, 1, load);
      }
      if (writes) {
        part.write(out, lse, sinks, batch, head * group + row % group, row / group, column,
                   value_size);
      }
      if constexpr (Config::kManyParts)
        __syncthreads();  // the first warp has read the others' parts
    }
  }
};

}  // namespace tc::attention
