// Loads steps of a paged cache with TMA, for wgmma.cuh. A step is several boxes of kBoxKeys, each
// within one page, and each lane of a warp looks up and loads one of them. Looking up takes as long
// as loading, so the lanes do it for kSteps steps at once.
#pragma once

#include "attention/planes.cuh"
#include "core/ptx/cp_async.cuh"
#include "core/ring.cuh"
#include "gemm/tma_loader.cuh"

namespace tc::attention {

template <class Config>
struct PageLoader {
  static constexpr int kKeys = Config::kBoxKeys, kBoxes = Config::kBlockN / kKeys;
  static constexpr int kSteps = kWarpSize / kBoxes;
  static_assert(kKeys % 8 == 0 && kSteps > 0);

  int head, page = -1, row = 0;  // no page gives zeros
  int count = kKeys;             // of keys before the sequence's end

  // This lane's box, of the steps that go backwards from the one at `first`.
  TC_DEVICE PageLoader(const Problem<Config>& p, const Work& work, int first)
      : head(p.key_head(work)) {
    const int key = first - lane() / kBoxes * Config::kBlockN + lane() % kBoxes * kKeys;
    if (key + kKeys <= work.begin || key >= work.end) return;
    const auto place = p.pages.find(work.key_batch, key);
    const int length = p.key_counts.clamped(work.key_batch, 0, p.keys);
    if (p.has(place)) page = place.batch, row = place.row, count = length - key;
  }

  // What follows a sequence on its last page may be anything. Among keys that does no harm, as
  // their scores are replaced. Values would meet weights of zero, and might make NaN.
  template <class Tile, int kStages>
  TC_DEVICE void load(u32 step, const Problem<Config>& p, Tile (&tiles)[kStages],
                      Ring<kStages>& ring, RingPosition<kStages> position,
                      const ptx::TensorMap& map, Planes planes) const {
    Tile& tile = tiles[position.stage];
    const bool has_box = lane() / kBoxes == step;
    const bool is_ragged = !Tile::kKMajor && has_box && count < kKeys;
    const u32 ragged = Tile::kKMajor ? 0 : __ballot_sync(kAllLanes, is_ragged);
    if (lane() == 0) ptx::mbarrier_wait(ring.empty[position.stage], position.parity ^ 1);
    __syncwarp();  // the stage is free
    ptx::Mbarrier& full = ring.full[position.stage];
    if (has_box && !is_ragged) {
      const int plane = page < 0 ? -1 : planes.of(page, head);
#pragma unroll
      for (int place = 0; place < Tile::kPanels * Tile::kPanelLength; place += Tile::kPanelLength) {
        ptx::tma_load(tile.at(Tile::linear_offset(lane() % kBoxes * kKeys, place)), map, full,
                      place, row, plane);
      }
    }
    if (ragged != 0) copy_values(p, tile, __ffs(ragged) - 1);
    // Bytes may land before they are expected: the phase cannot end without this arrival.
    if (lane() == 0) {
      ptx::mbarrier_arrive_expecting(full, (kBoxes - (ragged != 0)) * kKeys * Tile::kLineBytes);
    }
  }

 private:
  static TC_DEVICE u32 lane() { return threadIdx.x % kWarpSize; }

  // The whole warp copies one lane's box, with zeros after its count.
  template <class Tile>
  TC_DEVICE void copy_values(const Problem<Config>& p, Tile& tile, u32 owner) const {
    const auto of_box = [&](int x) { return __shfl_sync(kAllLanes, x, owner); };
    const int place = 8 * lane(), lines = of_box(count);
    const int bytes = 2 * max(min(Config::kValueSize - place, 8), 0);
    const auto* source = p.v.row(of_box(page), head, of_box(row)) + place;
    if (place < Config::kPaddedValueSize) {
#pragma unroll 1
      for (int line = 0; line < kKeys; ++line, source += p.v.row_stride) {
        ptx::cp_async(tile.at(Tile::offset(owner % kBoxes * kKeys + line, place)), source,
                      line < lines ? bytes : 0);
      }
    }
    ptx::cp_async_commit();
    ptx::cp_async_wait<0>();
    ptx::fence_async_proxy();
    __syncwarp();  // every lane's copies precede the arrival
  }
};

}  // namespace tc::attention
