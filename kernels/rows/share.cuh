// Which elements of which row a thread owns.
//
// A row is cut into a body of vectors, aligned as the result is, and the few elements before and
// after it, its edges. So a row of any length and address is read in 16-byte accesses.
//
// A row belongs to kLanes lanes of a warp, or to `parts` blocks. Each part is a run of `chunks`
// chunks, and in a chunk each warp has a run of kVectors vectors per lane. The edges go one by one
// to the first threads of the first part.
#pragma once

#include "core/index.cuh"

namespace tc::rows {

// The threads that reduce a row together.
enum class Team { kLanes, kBlock, kCluster };

// A row that is split over blocks of no cluster takes two launches: one measures, one applies.
enum class Stage { kBoth, kMeasure, kApply };

// Strides count elements. `step` is the one along a row, and is 1 if there are vectors.
template <class T, int kRank>
struct Array {
  T* data;
  i64 step;
  Axes<kRank> strides;
};

// The Terms of an operation that has no operands of its own.
struct NoTerms {
  template <class Operation>
  TC_DEVICE void issue(const Operation&, i64, int, bool) {}
};

template <class Config>
struct Problem {
  Array<const typename Config::Element, Config::kRank> x, residual;
  Array<typename Config::Result, Config::kRank> out;
  Array<typename Config::Element, Config::kRank> sum;
  Axes<Config::kRank> shape;  // without the rows' own axis
  i64 rows, length;
  // The body keeps this far from the row's ends, so that shifted fetches stay inside their arrays.
  i64 margin_before, margin_after;
  i64 alignment;  // of the body's start, in elements
  i64 parts, chunks;
  i64 parked_chunks;  // those that wait in shared memory between the two passes
  void* partials;     // a State for each block, between the two stages
};

template <class Config>
struct Share {
  static constexpr int kWidth = Config::kWidth, kLanes = Config::kLanes;
  using Column = typename Config::Column;

  // A thread's vectors in one chunk.
  struct Run {
    Column column;  // of the first
    int left;       // vectors from the first to the end of the body
    static TC_DEVICE int offset(int i) { return i * kLanes * kWidth; }
    TC_DEVICE bool has(int i) const { return i * kLanes < left; }
  };

  Axes<Config::kRank> position;
  int part = 0, member;  // `member` counts the row's threads in this block
  Column length, head = 0, vectors, first_vector;

  TC_DEVICE explicit Share(const Problem<Config>& p) {
    i64 row = blockIdx.x;
    member = threadIdx.x;
    length = p.length;
    if constexpr (Config::kTeam == Team::kLanes) {
      row = row * (blockDim.x / kLanes) + threadIdx.x / kLanes;
      member = threadIdx.x % kLanes;
      if (row >= p.rows) row = length = 0;  // spare lanes stay, for the shuffles
    } else if constexpr (Config::kTeam == Team::kCluster || Config::kStage != Stage::kBoth) {
      row = blockIdx.x / u32(p.parts);
      part = blockIdx.x % u32(p.parts);
    }
    position = unflatten(row, p.shape);

    Column body = length;
    if constexpr (Config::kEdges > 0) {
      const u32 address = u64(row_of(p.out)) / sizeof(typename Config::Result);
      const u32 before = p.margin_before;
      head = before + ((0 - address - before) & u32(p.alignment - 1));
      body = greater<Column>(length - head - Column(p.margin_after), 0);
    }
    vectors = body / kWidth;
    if constexpr (Config::kTeam == Team::kLanes && Config::kEdges > 0) {
      // The edges have room for a few more vectors, which would keep most lanes idle.
      vectors = lesser<Column>(vectors, kLanes * Config::kVectors);
    }
    first_vector = Column(part) * (Config::kLoops ? p.chunks : 1) * chunk_vectors() +
                   member / kLanes * kLanes * Config::kVectors + member % kLanes;
  }

  // True in one of a row's threads.
  TC_DEVICE bool leads() const { return member == 0 && part == 0 && length > 0; }

  static TC_DEVICE int chunk_vectors() { return blockDim.x * Config::kVectors; }

  template <class T>
  static TC_DEVICE i64 step_of(const T& array) {
    return kWidth > 1 ? 1 : array.step;
  }

  template <class T>
  TC_DEVICE T* row_of(const Array<T, Config::kRank>& array) const {
    // In bytes, or the compiler would multiply the row's offset out again for each column.
    const auto* bytes = reinterpret_cast<const u8*>(array.data);
    return (T*)(bytes + offset_of(position, array.strides) * i64(sizeof(T)));
  }

  TC_DEVICE Run run(int chunk) const {
    const Column first = first_vector + Column(chunk) * chunk_vectors();
    return {head + first * kWidth, int(lesser<Column>(vectors - first, 1 << 30))};
  }

  // An edge that does not exist has column 0, which can be loaded without a test.
  struct Edge {
    Column column;
    bool exists;
  };

  TC_DEVICE Edge edge(int i) const {
    const int number = member + i * (Config::kTeam == Team::kLanes ? kLanes : blockDim.x);
    const Column column = number < head ? number : number + vectors * kWidth;
    const bool exists = part == 0 && column < length;
    return {exists ? column : 0, exists};
  }
};

}  // namespace tc::rows
