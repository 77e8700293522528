// Finds how much a mask shows of each step of each tile: nothing, a part or all. A warp takes one
// step, and writes its entry for step_lists.cuh, or -1 if it is hidden.
//
// It serves the gradient too, so a tile's own lines may be keys, and its steps' lines queries. A
// boolean mask is read as the bits of mask_bits.cuh, and a tc.Mask is evaluated.
#pragma once

#include "attention/problem.cuh"
#include "core/ptx/control.cuh"
#include "core/reduce.cuh"

namespace tc::attention {

template <class Config>
struct MaskSurvey {
  static constexpr int kStep = Config::kStep, kPart = Config::kPart;

  int* words;
  Int lists, heads, tiles, steps;
  Int members;                    // the query heads that share a list
  Int first_row, tile_stride;     // of tile 0, and from one tile to the next
  Int rows, line_rows;            // of a tile, and of an own line
  Int own_count, streamed_count;  // lines
  Int shift, before, after;       // as in a Band
  Array<const u32> bits;
  typename Config::Rule rule;

  struct Seen {
    bool any = false, all = true;
  };

  // The own lines from `low` to `high`, against the step from `first`.
  TC_DEVICE void look(Seen& seen, int batch, int head, int low, int high, int first) const {
    const int lane = threadIdx.x % kWarpSize;
    if constexpr (Config::kMask == MaskKind::kBits) {
      for (int part = first; part < min(first + kStep, streamed_count); part += kPart) {
#pragma unroll 4
        for (int line = low + lane; line <= high; line += kWarpSize) {
          const auto x =
              load_vector<4>(bits.row(batch, head, line) + part / kPart * 4 * bits.column_stride);
          const int shown = __popc(x[0]) + __popc(x[1]) + __popc(x[2]) + __popc(x[3]);
          seen.any |= shown > 0;
          seen.all &= shown >= min(kPart, streamed_count - part);
        }
      }
    } else {
      const int last = min(first + kStep, streamed_count) - 1;
#pragma unroll 8
      for (int line = low; line <= high; ++line) {
#pragma unroll
        for (int i = 0; i < kStep; i += kWarpSize) {
          const int other = min(first + i + lane, last);
          const bool shows = rule.shows(Config::kOwnsKeys ? Position{batch, head, other, line}
                                                          : Position{batch, head, line, other});
          seen.any |= shows;
          seen.all &= shows;
        }
      }
    }
  }

  TC_DEVICE void run() const {
    const u32 index = blockIdx.x * (blockDim.x / kWarpSize) + threadIdx.x / kWarpSize;
    const u32 list = index / u32(steps), slot = index % u32(steps), plane = list / u32(tiles);
    ptx::await_earlier_kernels();
    if (list >= lists) return;
    const int row = first_row + int(list % u32(tiles)) * tile_stride;
    const int low = max(row, 0) / line_rows,
              high = min((row + rows - 1) / line_rows, own_count - 1);
    const int first = (steps - 1 - slot) * kStep;

    const Band band = {shift, before, after, streamed_count};
    Seen seen;
    if (first + kStep > band.first_visible(low) && first < band.first_hidden(high)) {
#pragma unroll 1
      for (int member = 0; member < members; ++member) {
        look(seen, plane / u32(heads), plane % u32(heads) * members + member, low, high, first);
      }
    }
    const bool any = __any_sync(kAllLanes, seen.any), is_partial = __any_sync(kAllLanes, !seen.all);
    if (threadIdx.x % kWarpSize == 0) {
      words[2 + list * (steps + kListOverhead) + slot] = any ? first + is_partial : -1;
    }
  }
};

}  // namespace tc::attention
