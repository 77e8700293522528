// The second pass of quantizing: a warp rounds one fragment to its nearest codes, and stores it.
#pragma once

#include "quantized/dequantize.cuh"
#include "quantized/find_factors.cuh"

namespace tc::quantized {

template <class Config>
struct Encode {
  using Format = typename Config::Format;
  static constexpr Kind kKind = Format::kKind;

  Matrix<const typename Config::Element, 1> weight;
  const GroupFactors* factors;  // (experts, rows, groups)
  Blocks<Format, u8> blocks;
  i64 rows, columns, groups, group_size;

  static TC_DEVICE u32 nearest_code(float x, float zero) {
    if constexpr (kKind == Kind::kInt4) {
      return u32(fminf(fmaxf(rintf(x) + zero, 0), 15));
    } else if constexpr (kKind == Kind::kInt8) {
      return u8(i32(rintf(x)));
    } else if constexpr (kKind == Kind::kFp8) {
      return convert<E4M3>(x).bits;
    } else {  // the steps are 0.5 up to 2, then 1 up to 4, and then 2
      const float size = fabsf(x);
      const float code = size < 2 ? 2 * size : size < 4 ? size + 2 : fminf(size / 2 + 4, 7);
      return u32(rintf(code)) | bit_cast<u32>(x) >> 31 << 3;
    }
  }

  static TC_DEVICE u32 code_of(float value, GroupFactors group) {
    if (!(group.scale > 0)) return 0;
    // Near the end of the dtype's range, the nearest code may stand for infinity.
    for (float x = value / group.scale;; x *= 0.99f) {
      const u32 code = nearest_code(x, group.zero);
      const float back = (value_of<kKind>(code) - group.zero) * group.scale;
      if (widen(convert<typename Config::Rounded>(back)) * 0 == 0) return code;
    }
  }

  TC_DEVICE void run() const {
    const i64 thread = i64(blockIdx.x) * blockDim.x + threadIdx.x, index = thread / 1024;
    const u32 fragment = thread / kWarpSize % 32, lane = threadIdx.x % kWarpSize;
    const u32 r = fragment / 8 * 16 + lane / 4, c = fragment % 8 * 16 + lane % 4 * 2;
    const i64 band = index / blocks.blocks_in_band, expert = band / blocks.bands;
    const i64 top = band % blocks.bands * Format::kRows + r;
    const i64 left = index % blocks.blocks_in_band * Format::kColumns + c;
    ptx::await_earlier_kernels();

    typename Format::Codes codes = {};
    typename Format::Factors own = {};
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const i64 row = top + 8 * lower;
      if (row >= rows || left >= columns) continue;
      const GroupFactors group = factors[(expert * rows + row) * groups + left / group_size];
      own[0] |= u32(convert<typename Format::Scale>(group.scale).bits) << 16 * lower;
      if constexpr (Format::kHasZeros) own[1] |= u32(group.zero) << 16 * lower;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const i64 column = left + i / 2 * 8 + i % 2;
        if (column >= columns) continue;
        const u32 code = code_of(widen(*weight.at({expert}, row, column)), group);
        const int j = i / 2 * 2 + lower;
        codes[j / Format::kPerWord] |= code << (i % 2 * 16 + j % Format::kPerWord * Format::kBits);
      }
    }

    u8* block = blocks.at(0, index);
#pragma unroll
    for (int i = 0; i < Format::kWords; ++i) {
      *reinterpret_cast<u32*>(block + Format::codes_offset(r, c) + i * Format::kWordStride) =
          codes[i];
    }
    if (c % Format::kGroup == 0) {
      *reinterpret_cast<typename Format::Factors*>(block + Format::kCodeBytes +
                                                   Format::factors_offset(r, c)) = own;
    }
  }
};

}  // namespace tc::quantized
