// WMMA. The layout of its fragments is unspecified, so this one matches no GPU's: a kernel that
// depends on a layout fails here. Fragments keep a tile in the order that it had in memory, so a
// product that names another order than the load did is wrong here too.
#include "watch.h"

namespace tc::sim {
namespace {

constexpr int kMaxTileWords = 256;

// Calls visit(lane, word of its fragment, word of the tile). Tiles move in pairs of words where
// they can, which keeps doubles whole.
template <class Visit>
void for_each_word(int tile_bytes, Visit visit) {
  const int per_lane = tile_bytes / 4 / kLanes, unit = per_lane > 1 ? 2 : 1;
  for (int i = 0; i < kLanes; ++i) {
    const int place = (i * 11 + 5) % kLanes;
    for (int j = 0; j < per_lane; ++j)
      visit(i, j, (j - j % unit) * kLanes + place * unit + j % unit);
  }
}

struct WmmaTransfer {
  u32* fragment;
  u8* memory;
  int rows, row_bytes, stride_bytes;
};

template <bool kLoads>
void execute_wmma_transfer(Warp& warp, u32) {
  const auto& t = warp.operands<WmmaTransfer>(0);
  for (int i = 1; i < kLanes; ++i) {
    const auto& own = warp.operands<WmmaTransfer>(i);
    if (own.memory != t.memory || own.stride_bytes != t.stride_bytes) {
      fault(kIllegalInstruction, warp.threads[i].site, "lanes give WMMA different tiles");
    }
  }
  const Site site = warp.threads[0].site;
  check_shared(t.memory, (t.rows - 1) * t.stride_bytes + t.row_bytes, 16, "a WMMA tile", site);
  check_alignment(t.stride_bytes, 16, "a WMMA stride", site);
  warp.moves_fragment = true;
  for (int row = 0; launch.watched && row < t.rows; ++row) {
    watch_lane(warp.threads[row % kLanes], t.memory + row * t.stride_bytes, t.row_bytes,
               kLoads ? Kind::kRead : Kind::kMatrixWrite);
  }
  warp.moves_fragment = false;
  for_each_word(t.rows * t.row_bytes, [&](int i, int j, int word) {
    u32& held = warp.operands<WmmaTransfer>(i).fragment[j];
    u8* stored = t.memory + 4 * word / t.row_bytes * t.stride_bytes + 4 * word % t.row_bytes;
    kLoads ? memcpy(&held, stored, 4) : memcpy(stored, &held, 4);
  });
}

struct WmmaOperands {
  const Product* product;
  u32* d;
  const u32 *a, *b;
};

void execute_wmma_mma(Warp& warp, u32) {
  const auto of = [&](int i) -> WmmaOperands& { return warp.operands<WmmaOperands>(i); };
  const Product& p = *of(0).product;
  const int sum_bytes = p.m * p.n * (p.a == Format::kDouble ? 8 : 4);
  alignas(8) u32 a[kMaxTileWords], b[kMaxTileWords], sums[kMaxTileWords];
  for_each_word(p.m * p.k_bytes, [&](int i, int j, int word) {
    a[word] = of(i).a[j];
    b[word] = of(i).b[j];
  });
  for_each_word(sum_bytes, [&](int i, int j, int word) { sums[word] = of(i).d[j]; });
  multiply_add(p, sums, reinterpret_cast<u8*>(a), reinterpret_cast<u8*>(b));
  for_each_word(sum_bytes, [&](int i, int j, int word) { of(i).d[j] = sums[word]; });
}

constexpr Collective kWmmaLoad{"wmma.load", execute_wmma_transfer<true>, true};
constexpr Collective kWmmaStore{"wmma.store", execute_wmma_transfer<false>, true};
constexpr Collective kWmmaMma{"wmma.mma", execute_wmma_mma, true};

}  // namespace

void wmma_load(void* fragment, const void* source, int rows, int row_bytes, int stride_bytes,
               Site site) {
  WmmaTransfer transfer{static_cast<u32*>(fragment), static_cast<u8*>(const_cast<void*>(source)),
                        rows, row_bytes, stride_bytes};
  join(kWmmaLoad, kWholeWarp, &transfer, site);
}

void wmma_store(void* target, const void* d, int rows, int row_bytes, int stride_bytes, Site site) {
  WmmaTransfer transfer{static_cast<u32*>(const_cast<void*>(d)), static_cast<u8*>(target), rows,
                        row_bytes, stride_bytes};
  join(kWmmaStore, kWholeWarp, &transfer, site);
}

void wmma_mma(const Product& product, void* d, const void* a, const void* b, Site site) {
  WmmaOperands operands{&product, static_cast<u32*>(d), static_cast<const u32*>(a),
                        static_cast<const u32*>(b)};
  join(kWmmaMma, kWholeWarp, &operands, site);
}

}  // namespace tc::sim
