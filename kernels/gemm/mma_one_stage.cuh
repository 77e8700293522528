// The mma rung for products whose K is a step or a few, and so too short for a pipeline. A block
// loads, multiplies and stores in turn. It needs so few registers and so little shared memory that
// an SM holds many, and their loads overlap instead.
//
// If a tile is one warp's, a block takes several. Operands have 16 bits, and any alignment.
#pragma once

#include "gemm/mma_tile.cuh"

namespace tc::gemm {

// One step of an operand on its way into a tile: by cp.async, or through registers if its vectors
// are too narrow for that.
template <class Reader>
struct StepCopy {
  using Raw = typename Reader::Raw;
  static constexpr bool kIsAsync = sizeof(Raw) >= 4;

  Raw held[Reader::kCount];

  template <class Tile>
  TC_DEVICE StepCopy(const Reader& reader, Tile& tile) {
    if constexpr (kIsAsync) {
#pragma unroll
      for (int i = 0; i < Reader::kCount; ++i) reader.copy_async(tile, i, 0);
    } else {
      reader.fetch(held);
    }
  }

  template <class Tile>
  TC_DEVICE void finish(Tile& tile) const {
    if constexpr (!kIsAsync) {
#pragma unroll
      for (int i = 0; i < Reader::kCount; ++i) {
        const u32 offset = Reader::template swizzled_offset<Tile>(i);
        if (Reader::has(i)) *reinterpret_cast<Raw*>(tile.at(offset)) = held[i];
      }
    }
  }
};

template <class Config>
TC_DEVICE void mma_one_stage(const Problem<Config>& p) {
  using Tile = MmaTile<Config>;
  using Shared = MmaShared<Config>;
  constexpr u32 kTileThreads = Shared::kWarps * kWarpSize;
  constexpr u32 kTiles = Config::kThreads / kTileThreads;
  static_assert(sizeof(Shared[kTiles]) == Config::kSharedBytes);
  static_assert((kTiles == 1 || Shared::kWarps == 1) && !Config::kPromotes);
  const auto sync_tile = [] { Shared::kWarps == 1 ? __syncwarp() : __syncthreads(); };

  const u32 slot = threadIdx.x / kTileThreads, index = blockIdx.x * kTiles + slot;
  const u32 warp = threadIdx.x % kTileThreads / kWarpSize;
  const u32 row = warp / Shared::kWarpsN * Config::kWarpM;
  const u32 col = warp % Shared::kWarpsN * Config::kWarpN;
  auto& shared = ptx::shared_storage<Shared[kTiles]>()[slot];
  auto& stage = shared.stages[0];
  const auto work = p.schedule.locate(index, Config::kBlockM, Config::kBlockN);
  // Without a loop, no register has to keep an address.
  int steps_left = Config::kOneStep ? 1 : ceil_div<i64>(work.k_count, Config::kBlockK);
  ReaderA<Config, kTileThreads> a(p.a, work, work.row);
  ReaderB<Config, kTileThreads> b(p.b, work, work.col);
  const Tile tile(row, col);
  typename Tile::Sums sums = {};

  ptx::await_earlier_kernels();
  if (index >= p.schedule.tile_count) return;
#pragma unroll 1
  do {
    const StepCopy<decltype(a)> copy_a(a, stage.a[0]);
    const StepCopy<decltype(b)> copy_b(b, stage.b[0]);
    ptx::cp_async_commit();
    copy_a.finish(stage.a[0]);
    copy_b.finish(stage.b[0]);
    a.advance();
    b.advance();
    ptx::cp_async_wait<0>();
    sync_tile();  // the stage is whole
#pragma unroll
    for (int i = 0; i < Tile::kSlices; ++i) {
      typename Tile::Slice slice;
      tile.load(slice, stage, i);
      Tile::add(sums, slice);
    }
    sync_tile();  // it has been read
  } while (--steps_left > 0);
  Tile::write_through(shared.buffers[warp], sums, p.output, work.batch, work.row + row,
                      work.col + col);
}

}  // namespace tc::gemm
