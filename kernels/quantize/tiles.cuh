// Quantizes matrices whose blocks are not rows. A tile of 128 by 128 is read once, and waits in
// the registers of a thread block while that finds its scales.
//
// Along each axis a block is 1, 128 or (0) everything, and it is not 1 along both. Blocks that are
// larger than a tile take two stages, which meet in `peaks`. A maximum does not depend on the order
// in which the atomics land, so results repeat.
#pragma once

#include "core/ptx/control.cuh"
#include "core/reduce.cuh"
#include "fusion/output.cuh"
#include "quantize/scaling.cuh"
#include "rows/share.cuh"

namespace tc::quantize {

using rows::Stage;
constexpr int kSide = 128;

// With vectors, lines are dense and aligned, and their length is a multiple of kWidth.
template <class Config>
struct Tiles {
  Matrix<const typename Config::Source, Config::kRank> source;
  Matrix<typename Config::Target, Config::kRank> target;
  Matrix<float, Config::kRank> scales;
  Matrix<i32, Config::kRank> peaks;  // float bits, cleared beforehand: they order as integers do
  i64 lines, length;
  Axes<Config::kRank + 2> counts;
};

template <class Config>
class Tile {
  using Scaling = quantize::Scaling<typename Config::Target>;
  static constexpr int kRank = Config::kRank, kWidth = Config::kWidth;
  // kAcross neighbouring lanes share a line. A thread has kPieces vectors in each of kLines lines.
  static constexpr int kAcross = lesser(kSide / kWidth, kWarpSize);
  static constexpr int kDeep = Config::kThreads / kAcross, kLines = kSide / kDeep;
  static constexpr int kPieces = kSide / (kAcross * kWidth);
  static constexpr bool kByLine = Config::kBlockLines == 1, kByPlace = Config::kBlockLength == 1;
  static constexpr int kScales = kByLine || kByPlace ? kSide : 1;
  static_assert(!(kByLine && kByPlace));

  const Tiles<Config>& p;
  Axes<kRank> batch;
  i64 first_line, first_place;
  int lines, length;  // of this tile
  Fetch<typename Config::Source, kWidth> held[kLines][kPieces];

 public:
  TC_DEVICE explicit Tile(const Tiles<Config>& p) : p(p) {
    // The second stage starts with the tiles that L2 is likeliest to have.
    const u32 index = Config::kStage == Stage::kApply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const auto position = unflatten(index, p.counts);
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) batch.at[axis] = position.at[axis];
    first_line = position.at[kRank] * kSide;
    first_place = position.at[kRank + 1] * kSide;
    lines = lesser<i64>(p.lines - first_line, kSide);
    length = lesser<i64>(p.length - first_place, kSide);
  }

  TC_DEVICE void work() {
    __shared__ i32 peaks[kScales];
    __shared__ Scaling scalings[kScales];
    const int own = threadIdx.x;  // the scale that this thread works out, if there is one
    const bool has_scale = own < (kByLine ? lines : kByPlace ? length : 1);
    if (own < kScales) peaks[own] = 0;
    __syncthreads();  // the peaks are cleared
    ptx::await_earlier_kernels();
    load();
    if constexpr (Config::kStage != Stage::kApply) {
      measure(peaks);
      __syncthreads();  // the peaks are complete
    }

    if constexpr (Config::kStage == Stage::kMeasure) {
      if (has_scale) atomicMax(of_block(p.peaks, own), peaks[own]);
    } else {
      if (has_scale) {
        const i32 peak = Config::kStage == Stage::kApply ? *of_block(p.peaks, own) : peaks[own];
        const float scale = Scaling::scale_for(bit_cast<float>(peak));
        if ((Config::kBlockLines || !first_line) && (Config::kBlockLength || !first_place)) {
          *of_block(p.scales, own) = scale;
        }
        scalings[own] = Scaling::by(scale);
      }
      __syncthreads();  // the scalings are written
      store(scalings);
    }
  }

 private:
  static TC_DEVICE int line(int i) { return threadIdx.x / kAcross + i * kDeep; }
  static TC_DEVICE int place(int j) { return (threadIdx.x % kAcross + j * kAcross) * kWidth; }
  TC_DEVICE bool exists(int i, int j) const { return line(i) < lines && place(j) < length; }

  template <class T>
  TC_DEVICE T* element(const Matrix<T, kRank>& matrix, int i, int j) const {
    const i64 step = kWidth > 1 ? 1 : matrix.col_stride;
    T* first = matrix.at(batch, first_line + line(0), 0) + (first_place + place(0)) * step;
    return first + i * kDeep * matrix.row_stride + j * kAcross * kWidth * step;
  }

  template <class T>
  TC_DEVICE T* of_block(const Matrix<T, kRank>& blocks, int scale) const {
    const auto index = [&](int size, u64 first) {
      return size == 1 ? first + scale : size ? first / kSide : 0;
    };
    return blocks.at(batch, index(Config::kBlockLines, first_line),
                     index(Config::kBlockLength, first_place));
  }

  TC_DEVICE void load() {
#pragma unroll
    for (int i = 0; i < kLines; ++i) {
#pragma unroll
      for (int j = 0; j < kPieces; ++j) held[i][j].issue(element(p.source, i, j), 0, exists(i, j));
    }
  }

  TC_DEVICE void measure(i32* peaks) const {
    constexpr int kFound = kByLine ? kLines : kByPlace ? kPieces * kWidth : 1;
    float found[kFound] = {};
#pragma unroll
    for (int i = 0; i < kLines * kPieces; ++i) {
      const auto values = convert_vector<float>(held[i / kPieces][i % kPieces].get());
#pragma unroll
      for (int k = 0; k < kWidth; ++k) {
        float& peak = found[kByLine ? i / kPieces : kByPlace ? i % kPieces * kWidth + k : 0];
        peak = with_finite(peak, values[k]);
      }
    }
    constexpr int kSharers = kByLine ? kAcross : kByPlace ? 1 : kWarpSize;
#pragma unroll
    for (int i = 0; i < kFound; ++i) {
      const i32 peak = bit_cast<i32>(max_across<kSharers>(found[i]));
      const int scale = kByLine ? line(i) : kByPlace ? place(i / kWidth) + i % kWidth : 0;
      if (threadIdx.x % kSharers == 0) atomicMax(peaks + scale, peak);
    }
  }

  TC_DEVICE void store(const Scaling* scalings) const {
#pragma unroll
    for (int j = 0; j < kPieces; ++j) {
      if (place(j) >= length) break;
      Scaling of_place[kWidth];
#pragma unroll
      for (int k = 0; k < kWidth; ++k) of_place[k] = scalings[kByPlace ? place(j) + k : 0];
#pragma unroll
      for (int i = 0; i < kLines; ++i) {
        if (line(i) >= lines) break;
        auto values = convert_vector<float>(held[i][j].get());
#pragma unroll
        for (int k = 0; k < kWidth; ++k) {
          values[k] = (kByLine ? scalings[line(i)] : of_place[k]).divide(values[k]);
        }
        *reinterpret_cast<Words<kWidth>*>(element(p.target, i, j)) = Scaling::round(values);
      }
    }
  }
};

}  // namespace tc::quantize
