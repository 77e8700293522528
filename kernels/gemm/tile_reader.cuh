// Walks a block along K through one operand, kOuter x kDepth elements a step.
//
// A tile is a set of lines along the operand's contiguous axis, and the threads share out its
// vectors in order, so that their loads coalesce. What lies past an edge is not read, and counts
// as zero.
//
// With kVector > 1 the lines must be contiguous and aligned, and their length a multiple of it.
#pragma once

#include "core/ptx/cp_async.cuh"
#include "gemm/problem.cuh"

namespace tc::gemm {

// Which of a tile's vectors are this thread's.
template <class T, int kOuter, int kDepth, bool kKMajor, int kVector, int kThreads>
struct TileShare {
  using Raw = Words<kVector * sizeof(T)>;
  static constexpr u32 kPerLine = (kKMajor ? kDepth : kOuter) / kVector;
  static constexpr u32 kTotal = kOuter * kDepth / kVector;
  static constexpr int kCount = ceil_div<u32>(kTotal, kThreads);  // vectors for each thread
  // Then a thread's vectors are all at one place, a constant number of lines apart.
  static constexpr bool kRegular = kThreads % kPerLine == 0;

  // If one warp is enough for a tile, its block may have others, with tiles of their own.
  static TC_DEVICE u32 thread() {
    return kThreads == kWarpSize ? threadIdx.x % kWarpSize : threadIdx.x;
  }

  // Where this thread's vector i lies in the tile.
  static TC_DEVICE bool has(int i) {
    return (i + 1) * kThreads <= kTotal || i * kThreads + thread() < kTotal;
  }
  static TC_DEVICE int line(int i) {
    return kRegular ? thread() / kPerLine + i * (kThreads / kPerLine)
                    : (thread() + i * kThreads) / kPerLine;
  }
  static TC_DEVICE int place(int i) {
    return (kRegular ? thread() : thread() + i * kThreads) % kPerLine * kVector;
  }
  static TC_DEVICE int outer(int i) { return kKMajor ? line(i) : place(i); }
  static TC_DEVICE int k(int i) { return kKMajor ? place(i) : line(i); }

  // The same in a SwizzledTile.
  template <class Tile>
  static TC_DEVICE u32 swizzled_offset(int i) {
    constexpr u32 kLinesApart = kThreads / kPerLine;
    // Lines a whole period of the swizzle apart are a constant number of bytes apart.
    constexpr int kPeriod = !kRegular ? kCount : 8 / lesser(kLinesApart & -kLinesApart, 8u);
    const int base = i % kPeriod;
    return Tile::moved(Tile::offset(line(base), place(base)), (i - base) * kLinesApart, 0);
  }

  static TC_DEVICE Vector<T, kVector> elements(const Raw& raw) {
    return bit_cast<Vector<T, kVector>>(raw);
  }
};

// Each kind of input has its own reader. Convolution's is in conv2d/patch_reader.cuh.
template <class Source, int kOuter, int kDepth, bool kKMajor, int kVector, int kThreads>
struct TileReader;

template <class T, int kRank, int kOuter, int kDepth, bool kKMajor, int kVector, int kThreads>
struct TileReader<Input<T, kRank>, kOuter, kDepth, kKMajor, kVector, kThreads>
    : TileShare<T, kOuter, kDepth, kKMajor, kVector, kThreads> {
  using Share = TileShare<T, kOuter, kDepth, kKMajor, kVector, kThreads>;
  using Share::has, Share::k, Share::kCount, Share::line, Share::outer, Share::place;
  using typename Share::Raw;

  i64 outer_stride, k_stride;  // the input's own is 0 if K is 1, even where vectors lie along K
  const T* first;              // this thread's first vector
  int outer_left;
  i64 k_left;

  TC_DEVICE TileReader(const Input<T, kRank>& input, const Work<kRank>& work, i64 corner)
      : outer_stride(input.matrix.row_stride),
        k_stride(kKMajor && kVector > 1 ? 1 : input.matrix.col_stride),
        first(input.matrix.at(work.batch, corner + outer(0), 0) + (work.k_begin + k(0)) * k_stride),
        outer_left(lesser<i64>(input.outer - corner, kOuter)),
        k_left(work.k_count) {}

  TC_DEVICE void advance() {
    first += kDepth * k_stride;
    k_left -= kDepth;
  }

  TC_DEVICE const T* source(int i) const {
    return first + (outer(i) - outer(0)) * outer_stride + (k(i) - k(0)) * k_stride;
  }

  // Arranged so that in a regular tile each vector costs one comparison with a constant.
  TC_DEVICE bool exists(int i) const {
    const int depth = lesser<i64>(k_left, kDepth);
    const bool place_exists = place(i) < (kKMajor ? depth : outer_left);
    const int lines_left = place_exists ? (kKMajor ? outer_left : depth) - line(0) : 0;
    return line(i) - line(0) < lines_left;
  }

  // Loads this step into registers.
  TC_DEVICE void fetch(Raw (&vectors)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      vectors[i] = {};
      if (exists(i)) vectors[i] = *reinterpret_cast<const Raw*>(source(i));
    }
  }

  // Starts copying vector i of this step, `shift` elements further on, into a SwizzledTile.
  template <class Tile>
  TC_DEVICE void copy_async(Tile& tile, int i, i64 shift) const {
    const u32 offset = Share::template swizzled_offset<Tile>(i);
    constexpr int kBytes = sizeof(Raw);
    if (has(i)) ptx::cp_async<kBytes>(tile.at(offset), source(i) + shift, exists(i) ? kBytes : 0);
  }
};

// The readers of a rung's two operands.
template <class Config, int kThreads = Config::kThreads>
using ReaderA = TileReader<typename Config::InputA, Config::kBlockM, Config::kBlockK,
                           Config::kAKMajor, Config::kVectorA, kThreads>;
template <class Config, int kThreads = Config::kThreads>
using ReaderB = TileReader<typename Config::InputB, Config::kBlockN, Config::kBlockK,
                           Config::kBKMajor, Config::kVectorB, kThreads>;

// One step of both operands, on its way from global to shared memory through registers.
template <class Config>
struct Prefetch {
  ReaderA<Config> reader_a;
  ReaderB<Config> reader_b;
  typename ReaderA<Config>::Raw a[ReaderA<Config>::kCount];
  typename ReaderB<Config>::Raw b[ReaderB<Config>::kCount];

  TC_DEVICE Prefetch(const Problem<Config>& p, const Work<Config::kRank>& work)
      : reader_a(p.a, work, work.row), reader_b(p.b, work, work.col) {}

  TC_DEVICE void fetch_next() {
    reader_a.fetch(a);
    reader_b.fetch(b);
    reader_a.advance();
    reader_b.advance();
  }
};

}  // namespace tc::gemm
