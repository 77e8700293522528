// How the wgmma rung's producer fills a stage.
//
// Each operand's tensor map has three axes: along a line, across lines, and one for all batches.
// A Matrix that has a map counts its batch and part strides in steps of that third axis.
#pragma once

#include "core/ptx/tma.cuh"
#include "core/tile.cuh"
#include "gemm/problem.cuh"

namespace tc::gemm {

struct TensorMaps {
  const ptx::TensorMap &a, &b, &out;
  // With kTrimsA: as `a`, but its box has only the rows of the last tile. TMA takes over three
  // times as long to fill a row with zeros as to load one, and sums of missing rows are never
  // stored.
  const ptx::TensorMap& a_edge;
};

template <class Config>
struct TmaStage {
  using TileA = OperandTile<typename Config::A, Config::kBlockM, Config::kBlockK, Config::kAKMajor>;
  using TileB = OperandTile<typename Config::B, Config::kBlockN, Config::kBlockK, Config::kBKMajor>;
  static constexpr u32 kBytes = Config::kParts * (TileA::kBytes + TileB::kBytes);
  TileA a[Config::kParts];
  TileB b[Config::kParts];
};

// An A that wgmma cannot simply read from a stage specializes this, with a `multiply` for one step.
template <class Config, int kSlabs, class A = typename Config::A>
struct OwnProducts {
  static constexpr bool kExist = false;
  static constexpr bool kNeedWait = false;  // a step must be complete before the next one starts
};

// Calls visit(offset in the tile, x, y) for the box from `line` in each panel of the tile at
// (outer, k).
template <class Tile, class Visit>
TC_DEVICE void for_each_panel(int outer, int k, int line, Visit visit) {
#pragma unroll
  for (int panel = 0; panel < Tile::kPanels; ++panel) {
    const int place = panel * Tile::kPanelLength;
    visit(Tile::linear_offset(line, place), (Tile::kKMajor ? k : outer) + place,
          (Tile::kKMajor ? outer : k) + line);
  }
}

// If kBlocks blocks need the same tile, each takes its share of the lines.
template <class Tile, int kBlocks, class Visit>
TC_DEVICE void for_each_box(int outer, int k, Visit visit) {
  constexpr int kShare = Tile::kPanelStride / Tile::kPanelBytes / kBlocks;
  for_each_panel<Tile>(outer, k, blockIdx.x % kBlocks * kShare, visit);
}

// Loads a tile, into all kBlocks blocks that need it. kStreams suits an operand that is large and
// hardly reread: L2 lets go of it first. Others get no hint at all, since with any hint an H100
// takes a quarter longer over a large product, whose blocks ask for the same lines at once.
template <int kBlocks, bool kStreams = false, class Tile>
TC_DEVICE void load_tile(Tile& tile, const ptx::TensorMap& map, ptx::Mbarrier& barrier, int outer,
                         int k, int batch) {
  for_each_box<Tile, kBlocks>(outer, k, [&](u32 offset, int x, int y) {
    if constexpr (kBlocks == 1 && kStreams) {
      ptx::tma_load_streaming(tile.at(offset), map, barrier, x, y, batch);
    } else if constexpr (kBlocks == 1) {
      ptx::tma_load(tile.at(offset), map, barrier, x, y, batch);
    } else {
      ptx::tma_load_multicast(tile.at(offset), map, barrier, x, y, batch, (1 << kBlocks) - 1);
    }
  });
}

template <class Config>
struct TmaLoader {
  using Stage = TmaStage<Config>;

  const Problem<Config>& p;
  const TensorMaps& maps;
  int row, col, batch_a, batch_b;
  int missing_rows = 0;

  TC_DEVICE TmaLoader(const Problem<Config>& p, const TensorMaps& maps,
                      const Work<Config::kRank>& work, bool may_trim = true)
      : p(p),
        maps(maps),
        row(work.row),
        col(work.col),
        batch_a(offset_of(work.batch, p.a.matrix.batch_strides)),
        batch_b(offset_of(work.batch, p.b.matrix.batch_strides)) {
    if (Config::kTrimsA && may_trim && row + Config::kBlockM > int(p.a.outer)) {
      // A cluster's second block may lie wholly past the edge. It loads the last tile too.
      row = u32(p.a.outer - 1) / Config::kBlockM * Config::kBlockM;
      missing_rows = row + Config::kBlockM - int(p.a.outer);
    }
  }

  TC_DEVICE const ptx::TensorMap& map_a() const { return missing_rows ? maps.a_edge : maps.a; }

  TC_DEVICE u32 missing_bytes() const {
    return missing_rows * Config::kParts * Stage::TileA::kLineBytes;
  }
  TC_DEVICE u32 bytes() const { return Stage::kBytes - missing_bytes(); }

  TC_DEVICE void load(Stage& stage, ptx::Mbarrier& barrier, int k) const {
#pragma unroll
    for (int part = 0; part < Config::kParts; ++part) {
      load_tile<Config::kClusterN, Config::kStreamsA>(stage.a[part], map_a(), barrier, row, k,
                                                      batch_a + part * int(p.a.part_stride));
      load_tile<Config::kClusterM, Config::kStreamsB>(stage.b[part], maps.b, barrier, col, k,
                                                      batch_b + part * int(p.b.part_stride));
    }
  }

  // Asks L2 for one early step of each operand. Blocks that share an operand ask for different
  // steps of it: a prefetch keeps TMA as busy as a load does, so none should be made twice.
  template <class KOfStep>
  TC_DEVICE void prefetch(int steps, KOfStep k_of) const {
    const int step_a = u32(col) / Config::kBlockN % 16, step_b = u32(row) / Config::kBlockM % 8;
    if (step_a < steps) {
      for_each_box<typename Stage::TileA, Config::kClusterN>(
          row, k_of(step_a), [&](u32, int x, int y) { ptx::tma_prefetch(map_a(), x, y, batch_a); });
    }
    if (step_b < steps) {
      for_each_box<typename Stage::TileB, Config::kClusterM>(
          col, k_of(step_b), [&](u32, int x, int y) { ptx::tma_prefetch(maps.b, x, y, batch_b); });
    }
  }
};

}  // namespace tc::gemm
