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

  static constexpr int kRagged = -1;  // for `row`, if the sequence ends within the box

  int plane = -1, row = 0;  // no plane gives zeros

  // This lane's box, of the steps that go backwards from the one at `first`. What follows a
  // sequence on its last page may be anything. Among keys that does no harm, as their scores are
  // replaced. Values would meet weights of zero, and might make NaN.
  TC_DEVICE PageLoader(const Problem<Config>& p, const Work& work, int first, Planes planes,
                       bool of_values) {
    const int key = first - lane() / kBoxes * Config::kBlockN + lane() % kBoxes * kKeys;
    if (key + kKeys <= work.begin || key >= work.end) return;
    const auto place = p.pages.find(work.key_batch, key);
    const bool is_ragged = of_values && length_of(p, work) - key < kKeys;
    if (!p.has(place)) return;
    plane = planes.of(place.batch, p.key_head(work));
    row = is_ragged ? kRagged : place.row;
  }

  template <class Tile, int kStages>
  TC_DEVICE void load(u32 step, const Problem<Config>& p, const Work& work, Tile (&tiles)[kStages],
                      Ring<kStages>& ring, RingPosition<kStages> position,
                      const ptx::TensorMap& map) const {
    Tile& tile = tiles[position.stage];
    const bool has_box = lane() / kBoxes == step;
    const bool is_ragged = !Tile::kKMajor && __any_sync(kAllLanes, has_box && row == kRagged);
    if (lane() == 0) ptx::mbarrier_wait(ring.empty[position.stage], position.parity ^ 1);
    __syncwarp();  // the stage is free
    ptx::Mbarrier& full = ring.full[position.stage];
    if (has_box && row != kRagged) {
#pragma unroll
      for (int place = 0; place < Tile::kPanels * Tile::kPanelLength; place += Tile::kPanelLength) {
        ptx::tma_load(tile.at(Tile::linear_offset(lane() % kBoxes * kKeys, place)), map, full,
                      place, row, plane);
      }
    }
    if (is_ragged) copy_last_values(p, work, tile);
    // Bytes may land before they are expected: the phase cannot end without this arrival.
    if (lane() == 0) {
      ptx::mbarrier_arrive_expecting(full, (kBoxes - is_ragged) * kKeys * Tile::kLineBytes);
    }
  }

 private:
  static TC_DEVICE u32 lane() { return threadIdx.x % kWarpSize; }
  static TC_DEVICE int length_of(const Problem<Config>& p, const Work& work) {
    return p.key_counts.clamped(work.key_batch, 0, p.keys);
  }

  // The whole warp copies the ragged box, with zeros after the sequence's end.
  template <class Tile>
  static TC_DEVICE void copy_last_values(const Problem<Config>& p, const Work& work, Tile& tile) {
    const u32 length = length_of(p, work), lines = length % kKeys, key = length - lines;
    const auto box = p.pages.find(work.key_batch, key);
    const int place = 8 * lane(), bytes = 2 * max(min(Config::kValueSize - place, 8), 0);
    const auto* source = p.v.row(box.batch, p.key_head(work), box.row) + place;
    if (place < Config::kPaddedValueSize) {
#pragma unroll 1
      for (u32 line = 0; line < kKeys; ++line, source += p.v.row_stride) {
        ptx::cp_async(tile.at(Tile::offset(key % Config::kBlockN + line, place)), source,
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
