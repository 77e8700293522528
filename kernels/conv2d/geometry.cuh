// Which inputs a result is made from. A tap is one position in the filter.
#pragma once

#include "core/space.cuh"

namespace tc::conv {

// Down an image, or across it. `padding` is what comes before the first input.
struct Axis {
  i64 inputs;
  Length outputs, taps;
  i64 stride, padding, dilation;

  // The input under an output's first tap.
  template <class Int>
  TC_DEVICE Int start(Int output) const {
    return output * Int(stride) - Int(padding);
  }

  // False in the padding, which is never read and counts as zero.
  TC_DEVICE bool holds(i32 input) const { return u32(input) < u32(inputs); }
  TC_DEVICE bool holds(i64 input) const { return u64(input) < u64(inputs); }
};

// Images as (image, channel, y, x), or filters as (filter, channel, y, x).
template <class T>
struct Stack {
  const T* data;
  i64 stride, channel_stride, y_stride, x_stride;

  TC_DEVICE const T* at(i64 index, i64 channel, i64 y, i64 x) const {
    return data + index * stride + channel * channel_stride + y * y_stride + x * x_stride;
  }
};

// What the kernels that are not matrix products are given.
template <class T, class Output>
struct Convolution {
  Stack<T> images, filters;
  i64 group_channels;
  Length group_filters;
  Axis y, x;
  Output output;  // its batch axes are (image, y), its rows are x, and its columns are filters
};

}  // namespace tc::conv
