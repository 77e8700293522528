// A warp's tile of sums for complex128 on the mma rung. It takes the place of MmaTile.
//
// Operands are read as they lie, an element to a copy. A fragment's upper 8 rows hold real parts
// and its lower 8 the imaginary ones, so an element of A is half a lane's operand as it is loaded.
// The result is a real matrix with twice the columns: real and imaginary parts in turn.
#pragma once

#include "core/complex.cuh"
#include "gemm/mma_tile.cuh"

namespace tc::gemm {

// Loads a lane's element of 8 rows or columns and 4 of K.
template <class Tile>
struct ComplexLoader {
  u32 offsets[2];  // for even and odd slices

  // Eight lanes load at once. They meet in no bank, in either layout, if slices take turns along K
  // as 0, 1, 6, 7 and 2, 3, 4, 5.
  TC_DEVICE explicit ComplexLoader(u32 outer) {
    const u32 lane = threadIdx.x % kWarpSize, own = outer + lane / 4;
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const u32 k = (lane % 2 + (lane & 2) * 3) ^ 2 * odd;
      offsets[odd] = Tile::kKMajor ? Tile::offset(own, k) : Tile::offset(k, own);
    }
  }

  TC_DEVICE typename Tile::Element load(const Tile& tile, u32 outer, int slice) const {
    const u32 k = slice / 2 * 8, offset = offsets[slice % 2];
    const u32 at = Tile::kKMajor ? Tile::moved(offset, outer, k) : Tile::moved(offset, k, outer);
    return load_vector<1>(tile.at(at))[0];
  }
};

template <class Config>
struct ComplexTile {
  using Stage = MmaStage<Config>;
  static constexpr int kRows = Config::kWarpM / 8, kCols = Config::kWarpN / 8;
  static constexpr int kSlices = Config::kBlockK / 4;

  using Sums = double[kRows][kCols][4];  // two neighbours' real parts, then their imaginary parts
  struct Slice {
    typename Config::A a[kRows];
    typename Config::B b[kCols];
  };

  ComplexLoader<typename Stage::TileA> loader_a;
  ComplexLoader<typename Stage::TileB> loader_b;

  TC_DEVICE ComplexTile(u32 row, u32 col) : loader_a(row), loader_b(col) {}

  TC_DEVICE void load(Slice& slice, const Stage& stage, int index) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) slice.a[i] = loader_a.load(stage.a[0], 8 * i, index);
#pragma unroll
    for (int j = 0; j < kCols; ++j) slice.b[j] = loader_b.load(stage.b[0], 8 * j, index);
  }

  // Half an operand cannot be negated for free, and -x would take the float64 unit from the
  // products.
  static TC_DEVICE double negated(double x) {
    const auto words = bit_cast<Vector<u32, 2>>(x);
    return bit_cast<double>(Vector<u32, 2>{words[0], words[1] ^ 0x80000000});
  }

  // a b is a re(b) + (i a) im(b), so an element of B is a lane's operand just as it is loaded.
  static TC_DEVICE void add(Sums& sums, const Slice& slice) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      auto a = bit_cast<Complex<double>>(slice.a[i]);
      if (kSame<typename Config::A, Conjugated<double>>) a.im = negated(a.im);
      const auto turned = kSame<typename Config::B, Conjugated<double>>
                              ? Complex<double>{a.im, negated(a.re)}
                              : Complex<double>{negated(a.im), a.re};
      const double both[4] = {a.re, a.im, turned.re, turned.im};
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        const auto b = bit_cast<Vector<double, 2>>(slice.b[j]);
        ptx::Mma<double, double>::run(sums[i][j], both, b.items);
      }
    }
  }

  // `corner` counts complex columns.
  template <class Output>
  static TC_DEVICE void write(const Sums& sums, const Writer<Output>& corner) {
    const Writer<Output> writer(corner.output, corner.batch, corner.first_row,
                                2 * corner.first_col);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      // A whole row is finished first: no load of the epilogue's could move ahead of a store.
      Vector<typename Output::Element, 4> runs[kCols];
#pragma unroll
      for (int j = 0; j < kCols; ++j) {
        const double parts[4] = {sums[i][j][0], sums[i][j][2], sums[i][j][1], sums[i][j][3]};
        runs[j] = writer.template finish<4>(parts, 8 * i, 16 * j);
      }
#pragma unroll
      for (int j = 0; j < kCols; ++j) writer.store(runs[j], 8 * i, 16 * j);
    }
  }
};

}  // namespace tc::gemm
