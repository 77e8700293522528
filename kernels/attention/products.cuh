// A warp's two products for mma.cuh, on 16-bit keys and values.
//
// A head whose sums would not fit in registers is divided among kColumnWarps warps. They take turns
// along K for the scores, which the caller must add up, and each sums its own columns of the
// values.
#pragma once

#include "attention/softmax.cuh"
#include "core/fragment.cuh"
#include "core/ptx/early_mma.cuh"
#include "core/ptx/mma.cuh"

namespace tc::attention {

// What the products of every kind have in common.
template <class Config>
struct WarpTiles {
  using T = typename Config::Element;
  using Stored = typename Config::Stored;
  static constexpr int kN = Config::kBlockN, kSlabs = Config::kSlabs, kSize = Config::kPaddedSize;
  static constexpr int kWarps = Config::kColumnWarps, kWidth = Config::kPaddedValueSize / kWarps;
  static constexpr int kValueLength = Config::kIsLatent ? kSize : Config::kPaddedValueSize;
  using QueryTile = OperandTile<T, Config::kBlockM, kSize, true>;
  using KeyTile = OperandTile<Stored, kN, kSize, true>;
  using ValueTile = OperandTile<Stored, kValueLength, kN, false>;
  using Scores = Fragments<float, kSlabs, kN>;
  using Sums = Fragments<float, kSlabs, kWidth>;
  using Operands = u32[kSlabs][4];  // 16 of K, for every row of the warp
  using Weights = Operands[kN / 16];

  const QueryTile& query_tile;
  const int warp_row, column_warp;

  static TC_DEVICE void rescale(Sums& sums, const OnlineSoftmax<Config>& softmax) {
    softmax.rescale(sums);
  }

  // Leaves finished sums in the layout of fragments.cuh.
  static TC_DEVICE void arrange(Sums&) {}

  // Adds a product to 8 columns of every slab.
  template <class Factor, class Result>
  static TC_DEVICE void add(Result& sums, int block, const Operands& a, u32 low, u32 high) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      add_to_block<Factor>(sums.block(slab, block), a[slab], low, high);
    }
  }

  template <class Factor>
  static TC_DEVICE void add_to_block(float (&d)[4], const u32 (&a)[4], u32 low, u32 high) {
    if constexpr (TC_HAS_MMA) {
      const u32 b[2] = {low, high};
      ptx::Mma<Factor, Factor>::run(d, a, b);
    } else {
      static_assert(kSame<Factor, Half>);
      ptx::mma_k8(d, a[0], a[1], low);
      ptx::mma_k8(d, a[2], a[3], high);
    }
  }

  // One that starts `stride` elements further along the lines for each column warp.
  template <class Tile, bool kIsB>
  TC_DEVICE FragmentLoader<Tile, kIsB> loader(int outer, int stride) const {
    FragmentLoader<Tile, kIsB> own(outer);
    own.lane_offset = Tile::moved(own.lane_offset, 0, column_warp * stride);
    return own;
  }
};

template <class Config, class Base = WarpTiles<Config>>
struct Products : Base {
  using Base::kN, Base::kSize, Base::kSlabs, Base::kWarps, Base::kWidth;
  using Weight = typename Base::T;
  using Operands = typename Base::Operands;
  static constexpr int kDepths = kSize / 16 / kWarps;

  Operands queries[kDepths];

  TC_DEVICE explicit Products(const Base& base) : Base(base) {
#pragma unroll
    for (int i = 0; i < kDepths && Config::kQInRegisters; ++i) read_queries(i);
  }

  TC_DEVICE void score(typename Base::Scores& scores, const typename Base::KeyTile& keys) {
#pragma unroll
    for (int i = 0; i < kDepths; ++i) {
      if constexpr (!Config::kQInRegisters) read_queries(i);
      multiply(scores, queries[i], keys, 16 * kWarps * i, 16);
    }
  }

  TC_DEVICE void add_values(typename Base::Sums& sums, const typename Base::Weights& weights,
                            const typename Base::ValueTile& values) const {
#pragma unroll
    for (int k = 0; k < kN; k += 16) multiply(sums, weights[k / 16], values, k, kWidth);
  }

 private:
  TC_DEVICE void read_queries(int i) {
    const auto loader = this->template loader<typename Base::QueryTile, false>(this->warp_row, 16);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      loader.load(queries[i][slab], this->query_tile, 16 * slab, 16 * kWarps * i);
    }
  }

  // Adds the product of `a` and 16 of the tile's K, from `k`, to every column of `sums`.
  template <class Result, class Tile>
  TC_DEVICE void multiply(Result& sums, const Operands& a, const Tile& tile, int k,
                          int stride) const {
    const auto loader = this->template loader<Tile, true>(0, stride);
#pragma unroll
    for (int j = 0; j < Result::kColumns / 4; ++j) {
      u32 b[4];
      loader.load(b, tile, 16 * j, k);
#pragma unroll
      for (int i = 0; i < 2 * kSlabs; ++i) {
        Base::template add_to_block<Weight>(sums.block(i / 2, 2 * j + i % 2), a[i / 2],
                                            b[i % 2 * 2], b[i % 2 * 2 + 1]);
      }
    }
  }
};

}  // namespace tc::attention
