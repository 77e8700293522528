// What both kernels of sampling know of a row: its chunks, the order of its logits, their weights.
//
// A chunk is 256 neighbouring tokens, which a team of 16 lanes reads. Which lane adds which token
// is fixed, and sums over chunks are integers. So no layout, batch or config changes a bit.
#pragma once

#include "core/convert.cuh"
#include "core/index.cuh"
#include "core/ptx/approx.cuh"
#include "core/reduce.cuh"

namespace tc::sampling {

constexpr int kChunkTokens = 256, kTeamLanes = 16, kLaneTokens = kChunkTokens / kTeamLanes;

// A key is an integer that is ordered as its logit is. Unlike a comparison of floats, it has a next
// value, and does not depend on whether subnormals are flushed. Both zeros have the key 0.
template <class Element>
struct Order {
  using Real = Accumulator<Element>;
  static constexpr bool kIsWide = kSame<Real, double>;
  using Key = Choose<kIsWide, i64, i32>;
  using Distance = Choose<kIsWide, u64, u32>;

  static constexpr Key kInfinity = Key(kIsWide ? 0x7ff0000000000000 : 0x7f800000);
  static constexpr Key kMasked = -kInfinity, kNan = kInfinity + 1;
  // The low bits that are zero in every key.
  static constexpr int kIdleBits = kSame<Element, BFloat16> ? 16 : kSame<Element, Half> ? 13 : 0;

  static TC_DEVICE Key key(Real logit) { return flipped(bit_cast<Key>(logit)); }
  static TC_DEVICE Real logit(Key key) { return bit_cast<Real>(flipped(key)); }

 private:
  static TC_DEVICE Key flipped(Key bits) {
    constexpr Distance kSign = Distance(1) << (8 * sizeof(Key) - 1);
    return bits < 0 ? Key(kSign - Distance(bits)) : bits;
  }
};

// The weight of a logit, if that of `top` is 1.
struct Weigher {
  float scale;

  // The scale is kept finite and above zero, so that no product with it is NaN.
  static TC_DEVICE Weigher at(float temperature) {
    const float scale = 1.4426950408889634f * ptx::reciprocal_approx(temperature);
    return {fminf(fmaxf(scale, 0x1p-126f), 0x1p127f)};
  }

  // The difference of equal infinities is NaN, which fminf turns into 0.
  template <class Real>
  TC_DEVICE float operator()(Real logit, Real top) const {
    return ptx::exp2_approx(fminf(float(logit - top) * scale, 0.0f));
  }
};

template <class Element>
struct alignas(2 * sizeof(Accumulator<Element>)) Summary {
  typename Order<Element>::Key top;  // of the chunk's greatest logit, or kNan
  float mass;                        // the weight of its candidates, if that of `top` is 1
};

// An option: one number, or an array with a value for each row.
template <class T, class Number, int kRank>
struct PerRow {
  const T* data;  // or null
  Axes<kRank> strides;
  Number number;

  TC_DEVICE Number at(const Axes<kRank>& row) const {
    return data != nullptr ? Number(widen(data[offset_of(row, strides)])) : number;
  }
};

template <class Config>
struct Row {
  using Element = typename Config::Element;
  using Real = Accumulator<Element>;

  const Element* data;
  i64 step;
  u32 length;

  TC_DEVICE Real at(u32 token) const {
    constexpr auto kMasked = Order<Element>::kMasked;
    return token < length ? widen(data[token * (Config::kIsAligned ? 1 : step)])
                          : Order<Element>::logit(kMasked);
  }

  // This lane's part of a chunk. Tokens past the end are -inf.
  TC_DEVICE Vector<Real, kLaneTokens> read(u32 chunk) const {
    constexpr int kWidth = 16 / sizeof(Element), kPitch = kTeamLanes * kWidth;
    const u32 first = chunk * kChunkTokens + threadIdx.x % kTeamLanes * kWidth;
    Vector<Real, kLaneTokens> logits;
    if (Config::kIsAligned && chunk < length / kChunkTokens) {
#pragma unroll
      for (int i = 0; i < kLaneTokens / kWidth; ++i) {
        const auto some = convert_vector<Real>(load_vector<kWidth>(data + first + i * kPitch));
#pragma unroll
        for (int j = 0; j < kWidth; ++j) logits[i * kWidth + j] = some[j];
      }
    } else {
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        logits[i] = at(first + i / kWidth * kPitch + i % kWidth);
      }
    }
    return logits;
  }
};

template <class Config>
struct Logits {
  static constexpr int kRank = Config::kRank;  // the axes along which the rows lie
  using Element = typename Config::Element;

  const Element* data;
  Axes<kRank> shape, strides;
  i64 step, length, chunks;
  PerRow<typename Config::Temperature, double, kRank> temperature;
  Summary<Element>* summaries;  // (rows, chunks)

  TC_DEVICE Row<Config> row(const Axes<kRank>& position) const {
    return {data + offset_of(position, strides), step, u32(length)};
  }
};

}  // namespace tc::sampling
