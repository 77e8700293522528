// The first pass of quantizing: a warp finds the scale and the zero of one group.
#pragma once

#include "core/ptx/control.cuh"
#include "fusion/output.cuh"
#include "quantized/format.cuh"

namespace tc::quantized {

struct alignas(8) GroupFactors {
  float scale, zero;  // the scale is a value of Format::Scale
};

template <class Config>
struct FindFactors {
  using Format = typename Config::Format;
  using Scale = typename Format::Scale;

  Matrix<const typename Config::Element, 1> weight;
  GroupFactors* factors;  // (experts, rows, groups)
  i64 count, rows, columns, groups, group_size;

  // So that no value of the group lies beyond the largest code.
  static TC_DEVICE float rounded_up(float scale) {
    Scale stored = convert<Scale>(scale);
    if (widen(stored) < scale) ++stored.bits;
    return widen(stored);
  }

  // The range includes 0.
  static TC_DEVICE GroupFactors for_range(float low, float high) {
    const float largest = fmaxf(-low, high);
    if constexpr (Format::kKind == Kind::kInt4) {
      const float scale = rounded_up((high / 2 - low / 2) / 7.5f);
      return {scale, scale > 0 ? rintf(-low / scale) : 0};
    } else if constexpr (Format::kKind == Kind::kMxfp4) {
      // The largest value's exponent becomes that of 4, as the MX specification has it.
      return {bit_cast<float>(greater<i32>((bit_cast<i32>(largest) >> 23 & 0xff) - 2, 1) << 23), 0};
    } else {
      return {rounded_up(largest / (Format::kKind == Kind::kInt8 ? 127 : 448)), 0};
    }
  }

  TC_DEVICE void run() const {
    const i64 index = (i64(blockIdx.x) * blockDim.x + threadIdx.x) / kWarpSize;
    const i64 line = index / groups, first = index % groups * group_size;
    ptx::await_earlier_kernels();
    if (index >= count) return;

    float low = 0, high = 0, poison = 0;
    const i64 end = lesser(first + group_size, columns);
    for (i64 column = first + threadIdx.x % kWarpSize; column < end; column += kWarpSize) {
      const float value = widen(*weight.at({line / rows}, line % rows, column));
      low = fminf(low, value);
      high = fmaxf(high, value);
      poison += value * 0;  // NaN unless all are finite
    }
    for (int flip = kWarpSize / 2; flip > 0; flip /= 2) {
      low = fminf(low, __shfl_xor_sync(kAllLanes, low, flip));
      high = fmaxf(high, __shfl_xor_sync(kAllLanes, high, flip));
      poison += __shfl_xor_sync(kAllLanes, poison, flip);
    }
    GroupFactors found = for_range(low, high);
    poison += widen(convert<typename Config::Rounded>(fmaxf(-low, high))) * 0;
    if (poison != 0) found = {poison, 0};
    if (threadIdx.x % kWarpSize == 0) factors[index] = found;
  }
};

}  // namespace tc::quantized
