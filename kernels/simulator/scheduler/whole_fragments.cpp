// What the twin of core/ptx/compat/fragments.cuh cannot do within one lane.
#include "state.h"

namespace tc::sim {
namespace {

struct TileAddress {
  uintptr_t start;
  u64 stride_bytes;
};

void execute_tile_meeting(Warp& warp, u32) {
  const auto& tile = warp.operands<TileAddress>(0);
  const Site site = warp.threads[0].site;
  for (int i = 1; i < kLanes; ++i) {
    const auto& own = warp.operands<TileAddress>(i);
    if (own.start != tile.start || own.stride_bytes != tile.stride_bytes) {
      fault(kIllegalInstruction, site, "lanes give WMMA different tiles");
    }
  }
  check_alignment(tile.start, 16, "a WMMA tile", site);
  check_alignment(tile.stride_bytes, 16, "a WMMA stride", site);
  warp.moves_fragment = true;
}

struct FragmentRun {
  u8* tile;
  const void* run;
  int bytes;
};

void execute_fragment_gather(Warp& warp, u32) {
  const auto& first = warp.operands<FragmentRun>(0);
  for (int i = 0; i < kLanes; ++i) {
    const void* run = warp.operands<FragmentRun>(i).run;
    memcpy(first.tile + fragment_place(i) * first.bytes, run, first.bytes);
  }
  for (int i = 1; i < kLanes; ++i) {
    memcpy(warp.operands<FragmentRun>(i).tile, first.tile, kLanes * first.bytes);
  }
}

constexpr Collective kTileMeeting{"a WMMA load or store", execute_tile_meeting, true};
constexpr Collective kFragmentGather{"wmma::mma_sync", execute_fragment_gather, true};

}  // namespace

void meet_at_tile(const void* start, u64 stride_bytes, Site site) {
  TileAddress tile{reinterpret_cast<uintptr_t>(start), stride_bytes};
  join(kTileMeeting, kWholeWarp, &tile, site);
}

void gather_fragment(void* tile, const void* run, int run_bytes, Site site) {
  FragmentRun operands{static_cast<u8*>(tile), run, run_bytes};
  join(kFragmentGather, kWholeWarp, &operands, site);
}

}  // namespace tc::sim
