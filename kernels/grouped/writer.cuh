// How the grouped wgmma kernel stores a tile, whose sums are the result's transpose. A warpgroup
// turns a few rows at a time in shared memory. They leave by ordinary stores, which unlike TMA's
// can stop at the end of a group.
#pragma once

#include "gemm/tma_writer.cuh"
#include "grouped/scheduler.cuh"

namespace tc::gemm {

template <class Config, int kSlabs>
struct TmaWriter<Config, kSlabs, grouped::JobShape<Config>> {
  using Output = typename Config::Output;
  using Element = typename Output::Element;
  static constexpr int kRows = lesser(Config::kBlockN, 32);
  // With kGates, a warpgroup's two slabs are the gate and the other factor of the same columns.
  static constexpr int kColumnBoxes = Config::kGates ? 1 : kSlabs;
  static_assert(!Config::kGates || kSlabs == 2);
  using Buffer = ColumnBox<Element, kRows>;
  using Staging = SwizzledTile<Element, 16, 64>;  // each warp's; four make two buffers

  const Output& output;
  Buffer* buffers;
  u32 buffers_used = 0;

  TC_DEVICE TmaWriter(const Output& output, Staging* of_warpgroup)
      : output(output), buffers(reinterpret_cast<Buffer*>(of_warpgroup)) {}

  template <class Sums>
  TC_DEVICE void write(const Sums& sums, int row, int rows, int col) {
    Writer<Output> writer(output, {}, row + line(), col + place());
    writer.rows_left = rows - line();
    write_boxes<0>(sums, writer, rows);
  }

  TC_DEVICE void continue_last_tile() {}

 private:
  static TC_DEVICE int line() { return threadIdx.x % kWarpgroupSize / 8; }
  static TC_DEVICE int place() { return threadIdx.x % 8 * 8; }

  // Not a loop, for the reason given at the plain writer's write_boxes.
  template <int kIndex, class Sums>
  TC_DEVICE void write_boxes(const Sums& sums, const Writer<Output>& writer, int rows) {
    constexpr int kFirstBarrier = 3;  // after those of ping-pong
    constexpr int kSlab = kIndex % kColumnBoxes, kRow = kIndex / kColumnBoxes * kRows;
    if (kRow >= rows) return;
    Words<4> pairs[kRows / 4];
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      Vector<float, 2> pair;
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const int sum = kRow / 2 + 2 * i + j;
        pair[j] = sums[kSlab][sum];
        if constexpr (Config::kGates) pair[j] = Config::activate(pair[j]) * sums[1][sum];
      }
      pairs[i] = bit_cast<Words<4>>(convert_vector<Element>(pair));
    }
    Buffer& buffer = buffers[buffers_used++ % 2];
    buffer.gather(pairs);
    // This box is whole, and the one before it has been read.
    ptx::barrier_sync(kFirstBarrier + threadIdx.x / kWarpgroupSize, kWarpgroupSize);
    Vector<Element, 8> runs[kRows / 16];
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) {
      runs[i] = load_vector<8>(buffer.at(Buffer::offset(line() + 16 * i, place())));
    }
#pragma unroll
    for (int i = 0; i < kRows / 16; ++i) writer.store(runs[i], kRow + 16 * i, 64 * kSlab);
    if constexpr (kIndex + 1 < kColumnBoxes * Config::kBlockN / kRows) {
      write_boxes<kIndex + 1>(sums, writer, rows);
    }
  }
};

}  // namespace tc::gemm
