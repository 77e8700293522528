// Copies the lines of a (batch, heads, length, size) array, kVector elements to a thread: into an
// aligned array that tensor cores can read, or onto the end of a paged cache. Packed sequences make
// one batch.
#pragma once

#include "attention/problem.cuh"
#include "core/convert.cuh"
#include "core/ptx/control.cuh"

namespace tc::attention {

template <class Config>
struct CopyLines {
  using T = typename Config::Element;
  using Stored = typename Config::Stored;  // differs for an fp8 cache

  // A cache's keys and values go in one launch. The first `vectors[0]` threads of a line copy keys.
  struct Pair {
    Array<const T> source;
    Array<Stored> target;
    Int vectors;
    CacheScale scale;
  } pairs[2];
  Pages<typename Config::PageIndex> pages;  // with a null table, lines keep their places
  Counts<typename Config::Count> lengths;   // which include the new lines
  Counts<typename Config::Start> starts;    // null unless sequences are packed
  i64 count;
  Int sequences, heads, rows, capacity;

  TC_DEVICE void run() const {
    const i64 index = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    const int width = pairs[0].vectors + pairs[1].vectors, vector = index % width;
    const i64 line = index / width;
    const int row = line % rows, head = line / rows % heads, batch = line / rows / heads;
    ptx::await_earlier_kernels();
    if (index >= count) return;

    Place<typename Config::PageIndex> place = {batch, row};
    if (pages.table != nullptr) {
      int sequence = batch, end = rows;
      if (starts.data != nullptr) {
        sequence = last_up_to(row, sequences, [&](int i) { return starts.clamped(i, 0, rows); });
        end = starts.clamped(sequence + 1, 0, rows);
        if (row < starts.clamped(sequence, 0, rows) || row >= end) return;
      }
      const int position = lengths.clamped(sequence, 0, capacity + rows) - end + row;
      if (position < 0 || position >= capacity) return;
      place = pages.find(sequence, position);
      if (!pages.has(place.batch)) return;
    }
    const bool is_second = vector >= pairs[0].vectors;
    const Pair& pair = pairs[is_second];
    const int column = (is_second ? vector - pairs[0].vectors : vector) * Config::kVector;
    const T* source = pair.source.row(batch, head, row) + column * pair.source.column_stride;
    Stored* target =
        pair.target.row(place.batch, head, place.row) + column * pair.target.column_stride;
    const auto values = load_vector<Config::kVector>(source);
    if constexpr (kSame<T, Stored>) {
      store_vector(target, values);
    } else {
      const float scale = pair.scale.of(head);
      Vector<Stored, Config::kVector> bytes;
#pragma unroll
      for (int i = 0; i < Config::kVector; ++i)
        bytes[i] = convert<Stored>(widen(values[i]) / scale);
      store_vector(target, bytes);
    }
  }
};

}  // namespace tc::attention
