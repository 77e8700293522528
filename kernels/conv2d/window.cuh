// The inputs under a box of results, in shared memory: rows of pixels, each with the channels of
// the block's groups. Every tap reads its A fragments of mma.sync from this one copy.
#pragma once

#include "conv2d/geometry.cuh"
#include "conv2d/slices.cuh"
#include "conv2d/unit_copy.cuh"
#include "core/ptx/ldmatrix.cuh"

namespace tc::conv {

// Results of one image. Only `rows` stops at the image's edge.
struct Box {
  int image, top, left, rows;
};

struct WindowShape {
  Length width;  // in pixels
  i64 row_bytes, bytes;
};

template <class Config>
struct Window {
  using T = typename Config::Element;
  using S = Slices<Config>;
  static constexpr int kPixelUnits = S::kBlockGroups * S::kGroupUnits;
  // After each stride's worth of pixels. It puts neighbouring results' inputs in different banks.
  static constexpr int kGapUnits = Config::kGapUnits;
  static_assert(kPixelUnits <= Config::kThreads);

  u8* start;
  const WindowShape& shape;

  TC_DEVICE u32 offset(u32 y, u32 x, u32 unit) const {
    const u32 units = x * kPixelUnits + x / Config::kStrideX * kGapUnits + unit;
    return y * u32(shape.row_bytes) + units * S::kUnitBytes;
  }

  // The whole block calls this. A thread copies the same unit of many pixels.
  template <class Problem>
  TC_DEVICE void copy(const Problem& p, const Box& box, int first_group, int groups) const {
    constexpr int kPixels = Config::kThreads / kPixelUnits;  // at a time
    if (threadIdx.x >= kPixels * kPixelUnits) return;
    const u32 unit = threadIdx.x % kPixelUnits;
    const int group = first_group + unit / S::kGroupUnits;
    const int channel = unit % S::kGroupUnits * S::kUnit;
    const int channels = group < groups ? S::kChannels - channel : 0;
    const int top = p.y.start(box.top), left = p.x.start(box.left), width = shape.width.value;
    const int height =
        (box.rows - 1) * Config::kStrideY + (Config::kTapsY - 1) * Config::kDilationY + 1;
    const T* corner = p.images.at(box.image, group * S::kChannels + channel, top, left);
    const auto describe = [&](int pixel) {
      const u32 y = shape.width.divide(pixel), x = pixel - y * width;
      const bool inside = p.y.holds(i32(top + y)) && p.x.holds(i32(left + x));
      const T* source = corner + y * p.images.y_stride + x * p.images.x_stride;
      return UnitCopy<T>{start + offset(y, x, unit), source, 0, inside ? channels : 0};
    };
    copy_units<S::kUnit, Config::kImageVector, kPixels, T>(
        threadIdx.x / kPixelUnits, height * width, p.images.channel_stride, describe);
  }

  // Where a lane's part of 16 results' inputs begins. ldmatrix needs only the first.
  struct Corners {
    const u8* at[2];
  };

  // `locate(i)` gives the i-th result's row and column in the box.
  template <class Locate>
  TC_DEVICE Corners corners(u32 group, const Locate& locate) const {
    const u32 lane = threadIdx.x % kWarpSize;
    Corners result;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto [y, x] = locate(S::kUnit == 8 ? lane % 16 : lane / 4 + 8 * i).at;
      const u32 units =
          x * (u32(Config::kStrideX) * kPixelUnits + kGapUnits) + group * S::kGroupUnits;
      result.at[i] = start + offset(y * Config::kStrideY, 0, units);
    }
    return result;
  }

  // The filter's `unit` over the pixel at `corner`, or else the next unit. Those past its end
  // repeat the last. Constants are kept apart from the pitch, so that many loads share an address
  // register.
  TC_DEVICE const u8* under(const u8* corner, int unit, bool next) const {
    int rows[2], bytes[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int own = lesser(unit + i, S::kFilterUnits - 1), tap = own / S::kGroupUnits;
      rows[i] = tap / Config::kTapsX * Config::kDilationY;
      bytes[i] = offset(0, tap % Config::kTapsX * Config::kDilationX, own % S::kGroupUnits);
    }
    const int pitch = shape.row_bytes,
              further = (rows[1] - rows[0]) * pitch + (bytes[1] - bytes[0]);
    return corner + (next ? further : 0) + rows[0] * pitch + bytes[0];
  }

  // The A fragment of a step. Past the filter's end it is zero: an infinity there, times the zero
  // weight, would give NaN.
  TC_DEVICE void load(u32 (&a)[4], const Corners& corners, int group, int step) const {
    const int lane = threadIdx.x % kWarpSize, first = step * S::kStepUnits;
    if constexpr (S::kUnit == 8) {
      const u8* row = under(corners.at[0], first, lane >= 16);
      ptx::ldmatrix<false>(a, row + group * S::kGroupUnits * S::kUnitBytes);
      if (first + 1 == S::kFilterUnits) a[2] = a[3] = 0;
    } else {
      // ldmatrix needs rows of 16 bytes, and these are two units that may lie apart.
      static_assert(S::kBlockGroups == 1);
      const bool next = lane & 2;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int unit = first + j / 2 * 2;
        a[j] = *reinterpret_cast<const u32*>(under(corners.at[j % 2] + lane % 2 * 4, unit, next));
        if (unit + next >= S::kFilterUnits) a[j] = 0;
      }
    }
  }
};

}  // namespace tc::conv
