// A warp's two products for mma.cuh on sm_70, which has no ldmatrix and another layout of sums.
//
// Rows and columns are dealt to the four small products of an mma_k4 so that a lane gets exactly
// the sums that some other lane has in fragments.cuh. One shuffle each then takes the scores to the
// softmax. The weighted values stay where they are until the end.
#pragma once

#include "attention/products.cuh"

namespace tc::attention {

template <class Config, class Base = WarpTiles<Config>>
struct VoltaProducts : Base {
  using Base::kN, Base::kSize, Base::kSlabs, Base::kWarps, Base::kWidth;
  using Weight = Half;
  using Words = Vector<u32, 4>;  // 8 of K

  static constexpr int kDepths = kSize / 8 / kWarps;

  Words queries[kDepths][kSlabs];

  TC_DEVICE explicit VoltaProducts(const Base& base) : Base(base) {
#pragma unroll
    for (int k = 0; k < kDepths && Config::kQInRegisters; ++k) read_queries(k);
  }

  TC_DEVICE void score(typename Base::Scores& scores, const typename Base::KeyTile& keys) {
    const u32 offset = keys.offset(lane() % 8 + lane() / 16 * 8, 8 * this->column_warp);
#pragma unroll
    for (int k = 0; k < kDepths; ++k) {
      if constexpr (!Config::kQInRegisters) read_queries(k);
#pragma unroll
      for (int key = 0; key < kN; key += 16) {
        const auto b =
            bit_cast<Words>(load_vector<8>(keys.at(keys.moved(offset, key, 8 * kWarps * k))));
#pragma unroll
        for (int i = 0; i < 2 * kSlabs; ++i) {
          const Words& a = queries[k][i % kSlabs];
          const int j = i / kSlabs * 2;
          ptx::mma_k4<true>(square(scores, i % kSlabs, key), a[j], a[j + 1], b[j], b[j + 1]);
        }
      }
    }
    arrange(scores);
  }

  TC_DEVICE void add_values(typename Base::Sums& sums, const typename Base::Weights& weights,
                            const typename Base::ValueTile& values) const {
#pragma unroll
    for (int k = 0; k < kN; k += 4) {
      u32 a[kSlabs][2];
#pragma unroll
      for (int i = 0; i < 2 * kSlabs; ++i) {
        const u32* rows = &weights[k / 16][i / 2][k % 16 / 8 * 2];
        const int source = a_row() % 8 * 4 + k % 8 / 2 + i % 2;
        const u32 upper = __shfl_sync(kAllLanes, rows[0], source);
        const u32 lower = __shfl_sync(kAllLanes, rows[1], source);
        a[i / 2][i % 2] = a_row() < 8 ? upper : lower;
      }
      const u32 offset = values.offset(k % 8 + lane() % 4,
                                       this->column_warp * kWidth + (lane() & 4) + lane() / 16 * 8);
#pragma unroll
      for (int column = 0; column < kWidth; column += 16) {
        const Half* source = values.at(values.moved(offset, k / 8 * 8, column));
        const auto b = bit_cast<Vector<u32, 2>>(load_vector<4>(source));
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          ptx::mma_k4<false>(square(sums, slab, column), a[slab][0], a[slab][1], b[0], b[1]);
        }
      }
    }
  }

  static TC_DEVICE void rescale(typename Base::Sums& sums, OnlineSoftmax<Config> softmax) {
#pragma unroll
    for (float& shrink : softmax.shrink) shrink = __shfl_sync(kAllLanes, shrink, a_row() % 8 * 4);
    softmax.rescale(sums);
  }

  template <class Result>
  static TC_DEVICE void arrange(Result& sums) {
    const int source = lane() % 4 * 2 + lane() / 4 % 2 + (lane() & 24);
    sums.each([&](float& sum, int) { sum = __shfl_sync(kAllLanes, sum, source); });
  }

 private:
  static TC_DEVICE u32 lane() { return threadIdx.x % kWarpSize; }

  // The row of a slab that this lane gives to a product. It gets the sums of that row and of the
  // one 8 away.
  static TC_DEVICE int a_row() { return lane() % 2 + lane() / 8 * 2 + (lane() & 2) * 4; }

  // The sums of 16 columns of a slab.
  using Square = float[8];
  template <class Result>
  static TC_DEVICE Square& square(Result& sums, int slab, int column) {
    return reinterpret_cast<Square&>(sums.slabs[slab][column / 2]);
  }

  TC_DEVICE void read_queries(int k) {
    const auto& tile = this->query_tile;
    const u32 offset = tile.offset(this->warp_row + a_row(), 8 * this->column_warp);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const Half* source = tile.at(tile.moved(offset, 16 * slab, 8 * kWarps * k));
      queries[k][slab] = bit_cast<Words>(load_vector<8>(source));
    }
  }
};

}  // namespace tc::attention
