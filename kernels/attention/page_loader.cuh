// Loads steps of a paged cache with TMA, for wgmma.cuh. A step is several boxes of kBoxKeys, each
// within one page, and each lane of the producer's warp looks up and loads one of them.
#pragma once

#include "attention/planes.cuh"
#include "core/ptx/cp_async.cuh"
#include "core/ring.cuh"
#include "gemm/tma_loader.cuh"

namespace tc::attention {

template <class Config>
struct PageLoader {
  static constexpr int kKeys = Config::kBoxKeys, kBoxes = Config::kBlockN / kKeys;
  static_assert(kKeys % 8 == 0 && kBoxes <= kWarpSize);

  int page;  // or -1 for zeros
  int row;
  int count;  // of keys before the sequence's end

  // This lane's box of the step from `first`.
  static TC_DEVICE PageLoader find(const Problem<Config>& p, const Work& work, int first) {
    const int key = first + lane() * kKeys;
    if (lane() >= kBoxes || key + kKeys <= work.begin || key >= work.end) return {-1, 0, kKeys};
    const auto place = p.pages.find(work.key_batch, key);
    const int count = p.key_counts.clamped(work.key_batch, 0, p.keys) - key;
    if (!p.has(place)) return {-1, 0, kKeys};
    return {int(place.batch), place.row, count};
  }

  // What follows a sequence on its last page may be anything. Among keys that does no harm, as
  // their scores are replaced. Values would meet weights of zero, and might make NaN.
  template <class Tile, int kStages>
  TC_DEVICE void load(const Problem<Config>& p, Tile& tile, Ring<kStages>& ring,
                      RingPosition<kStages> position, const ptx::TensorMap& map, Planes planes,
                      int head) const {
    const bool is_ragged = !Tile::kKMajor && count < kKeys;
    const u32 ragged = Tile::kKMajor ? 0 : __ballot_sync(kAllLanes, is_ragged);
    if (lane() == 0) ptx::mbarrier_wait(ring.empty[position.stage], position.parity ^ 1);
    __syncwarp();  // the stage is free
    if (ragged != 0) copy_values(p, tile, __ffs(ragged) - 1, head);
    ptx::Mbarrier& full = ring.full[position.stage];
    if (lane() == 0) {
      ptx::mbarrier_arrive_expecting(full, (kBoxes - (ragged != 0)) * kKeys * Tile::kLineBytes);
    }
    __syncwarp();  // the bytes are expected
    if (lane() < kBoxes && !is_ragged) {
      const int plane = page < 0 ? -1 : planes.of(page, head);
#pragma unroll
      for (int place = 0; place < Tile::kPanels * Tile::kPanelLength; place += Tile::kPanelLength) {
        ptx::tma_load(tile.at(Tile::linear_offset(lane() * kKeys, place)), map, full, place, row,
                      plane);
      }
    }
  }

 private:
  static TC_DEVICE int lane() { return threadIdx.x % kWarpSize; }

  // The whole warp copies one lane's box, with zeros after its count.
  template <class Tile>
  TC_DEVICE void copy_values(const Problem<Config>& p, Tile& tile, int box, int head) const {
    constexpr int kVector = 8, kVectors = Config::kPaddedValueSize / kVector;
    const auto of_box = [&](int x) { return __shfl_sync(kAllLanes, x, box); };
    const auto* first = p.v.row(of_box(page), head, of_box(row));
    const int lines = of_box(count);
#pragma unroll 1
    for (u32 i = lane(); i < kKeys * kVectors; i += kWarpSize) {
      const int line = i / kVectors, place = i % kVectors * kVector;
      const int length = line < lines ? max(min(Config::kValueSize - place, kVector), 0) : 0;
      ptx::cp_async(tile.at(Tile::offset(box * kKeys + line, place)),
                    length ? first + line * p.v.row_stride + place : first, 2 * length);
    }
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
    ptx::fence_async_proxy();
    __syncwarp();  // every lane's copies precede the arrival
  }
};

}  // namespace tc::attention
