// A warp's two products for mma.cuh, on an fp8 cache. Keys and values stay bytes in shared memory,
// and are widened exactly in registers, so neither queries nor weights are rounded to 8 bits.
//
// ldmatrix knows only 16-bit elements, and hands each lane other bytes than mma.sync expects.
// Nothing is moved to mend that. For the scores, the queries are read in the same odd order along
// K. For the values, even and odd columns are summed apart, and sorted once at the end.
#pragma once

#include "attention/products.cuh"
#include "core/ptx/compat/pairs.cuh"
#include "core/ptx/cvt_from_fp8.cuh"

namespace tc::attention {

// The low or the high two bytes of a word.
template <class Fp8>
TC_DEVICE u32 widen_to_halves(u32 word, bool is_high) {
  const u32 spread = __byte_perm(word, 0, is_high ? 0x3424 : 0x1404);
  if constexpr (kSame<Fp8, E5M2>) {
    return spread;
  } else if constexpr (TC_HAS_FP8) {
    return ptx::e4m3s_to_halves(is_high ? word >> 16 : word);
  } else {
    // As widen(E4M3). Only NaN's magnitude is all ones, and carries into the exponent's top bit.
    const u32 magnitudes = spread >> 1 & 0x3f803f80, nans = (magnitudes + 0x00800080) & 0x40004000;
    constexpr u32 k256 = 0x5c005c00, kMinusZero = 0x80008000;
    return ptx::fma_pairs<Half>((spread & kMinusZero) | magnitudes | nans, k256, kMinusZero);
  }
}

template <class T, class Fp8>
TC_DEVICE u32 widen_pair(u32 word, bool is_high) {
  const u32 halves = widen_to_halves<Fp8>(word, is_high);
  if constexpr (kSame<T, Half>) return halves;
  const float first = widen(Half{u16(halves)}), second = widen(Half{u16(halves >> 16)});
  return __byte_perm(bit_cast<u32>(first), bit_cast<u32>(second), 0x7632);
}

template <class Config, class Base = WarpTiles<Config>>
struct Fp8Products : Base {
  using Base::kN, Base::kSize, Base::kSlabs, Base::kWarps, Base::kWidth;
  using T = typename Base::T;
  using Fp8 = typename Base::Stored;
  using Weight = Half;  // even beside bfloat16 queries, as values widen to it more cheaply
  static constexpr int kDepths = kSize / 32 / kWarps;

  typename Base::Operands queries[kDepths][2];

  TC_DEVICE explicit Fp8Products(const Base& base) : Base(base) {
#pragma unroll
    for (int i = 0; i < kDepths && Config::kQInRegisters; ++i) read_queries(i);
  }

  TC_DEVICE void score(typename Base::Scores& scores, const typename Base::KeyTile& keys) {
    const auto loader = this->template loader<typename Base::KeyTile, true>(0, 32);
#pragma unroll
    for (int i = 0; i < kDepths; ++i) {
      if constexpr (!Config::kQInRegisters) read_queries(i);
#pragma unroll
      for (int key = 0; key < kN; key += 16) {
        u32 b[4];
        loader.load(b, keys, key, 32 * kWarps * i);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const u32 word = b[j % 2 * 2 + j / 2];
          Base::template add<T>(scores, key / 8 + j % 2, queries[i][j / 2],
                                widen_pair<T, Fp8>(word, false), widen_pair<T, Fp8>(word, true));
        }
      }
    }
  }

  TC_DEVICE void add_values(typename Base::Sums& sums, const typename Base::Weights& weights,
                            const typename Base::ValueTile& values) const {
    using PairTile = OperandTile<Half, Base::kValueLength / 2, kN, false>;
    const auto loader = this->template loader<PairTile, true>(0, kWidth / 2);
#pragma unroll
    for (int k = 0; k < kN; k += 16) {
#pragma unroll
      for (int column = 0; column < kWidth; column += 32) {
        u32 b[4];  // each has two columns of one key, and then of the next
        loader.load(b, reinterpret_cast<const PairTile&>(values), column / 2, k);
#pragma unroll
        for (u32& word : b) word = __byte_perm(word, 0, 0x3120);
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          Base::template add<Half>(sums, column / 8 + j, weights[k / 16],
                                   widen_to_halves<Fp8>(b[j / 2 * 2], j % 2),
                                   widen_to_halves<Fp8>(b[j / 2 * 2 + 1], j % 2));
        }
      }
    }
  }

  // Of every 16 columns, a lane has summed four neighbours, in the order 0, 2, 1, 3.
  static TC_DEVICE void arrange(typename Base::Sums& sums) {
#pragma unroll
    for (int r = 0; r < sums.kRows; ++r) {
#pragma unroll
      for (int c = 0; c < sums.kColumns; c += 4) {
        const float own[4] = {sums(r, c), sums(r, c + 2), sums(r, c + 1), sums(r, c + 3)};
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int source = i / 2 * 2 + quad_lane() / 2;
          const float low = __shfl_sync(kAllLanes, own[i % 2], source, 4);
          const float high = __shfl_sync(kAllLanes, own[i % 2 + 2], source, 4);
          sums(r, c + i) = quad_lane() % 2 ? high : low;
        }
      }
    }
  }

 private:
  // A lane has four neighbours of a key, and so takes four neighbours of each query.
  TC_DEVICE void read_queries(int i) {
    const auto& tile = this->query_tile;
    const u32 first =
        tile.offset(this->warp_row + own_row(0), 32 * this->column_warp + 4 * quad_lane());
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int r = 0; r < 2 * kSlabs; ++r) {
        const u32 offset = tile.moved(first, 8 * r, 32 * kWarps * i + 16 * half);
        const auto words = bit_cast<Vector<u32, 2>>(load_vector<4>(tile.at(offset)));
        queries[i][half][r / 2][r % 2] = words[0];
        queries[i][half][r / 2][r % 2 + 2] = words[1];
      }
    }
  }
};

}  // namespace tc::attention
