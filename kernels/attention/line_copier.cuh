// Copies lines of queries, keys or values into swizzled tiles.
#pragma once

#include "attention/problem.cuh"
#include "core/ptx/cp_async.cuh"
#include "core/tile.cuh"

namespace tc::attention {

// Neighbouring lanes cover one panel of a line, so in each pass the block takes kPassLines lines.
// Whatever lies past kLength elements, or in a missing line, becomes zeros without being read.
template <class Tile, int kLength, int kThreads>
struct LineCopier {
  using T = typename Tile::Element;
  static constexpr int kVector = 16 / sizeof(T);
  static constexpr int kLanes = Tile::kPanelLength / kVector, kPassLines = kThreads / kLanes;
  static constexpr int kLines = Tile::kBytes / Tile::kLineBytes;
  static constexpr int kPasses = ceil_div(kLines, kPassLines);

  static TC_DEVICE int line_of(int pass) { return threadIdx.x / kLanes + pass * kPassLines; }

  static TC_DEVICE void copy(Tile& tile, int pass, const T* line, bool exists = true) {
    each_vector(pass, [&](int, u32 offset, int place, int count) {
      ptx::cp_async(tile.at(offset), line + place, exists ? count * sizeof(T) : 0);
    });
  }

  // Does what remains to be done before the wait, which for cp.async is nothing.
  static TC_DEVICE void land(Tile&) {}

  // Calls visit(panel, offset in the tile, place in the line, elements) for this thread's share.
  template <class Visit>
  static TC_DEVICE void each_vector(int pass, Visit visit) {
    if (kLines % kPassLines != 0 && line_of(pass) >= kLines) return;
    const int place = threadIdx.x % kLanes * kVector, distance = pass * kPassLines;
    const u32 offset = Tile::offset(line_of(0) + distance % 8, place);
#pragma unroll
    for (int first = 0; first < Tile::kPanels * Tile::kPanelLength; first += Tile::kPanelLength) {
      const bool is_whole = first + Tile::kPanelLength <= kLength;
      const int count = is_whole ? kVector : max(min(kLength - first - place, kVector), 0);
      visit(first / Tile::kPanelLength, Tile::moved(offset, distance / 8 * 8, first), place + first,
            count);
    }
  }
};

// Before sm_80 there is no cp.async, and a tile in flight is held in registers.
template <class Tile, int kLength, int kThreads, class Base = LineCopier<Tile, kLength, kThreads>>
struct StagedCopier : Base {
  using T = typename Tile::Element;
  static constexpr int kVector = Base::kVector;

  Vector<u32, 4> held[Base::kPasses][Tile::kPanels];

  TC_DEVICE void copy(Tile&, int pass, const T* line, bool exists = true) {
    Base::each_vector(pass, [&](int panel, u32, int place, int count) {
      held[pass][panel] = {};
      if (exists && count == kVector) {
        held[pass][panel] = *reinterpret_cast<const Vector<u32, 4>*>(line + place);
      } else if (kLength % kVector != 0 && exists && count != 0) {
        Vector<T, kVector> last = {};
#pragma unroll
        for (int i = 0; i < kLength % kVector; ++i) last[i] = line[place + i];
        held[pass][panel] = bit_cast<Vector<u32, 4>>(last);
      }
    });
  }

  TC_DEVICE void land(Tile& tile) const {
#pragma unroll
    for (int pass = 0; pass < Base::kPasses; ++pass) {
      Base::each_vector(pass, [&](int panel, u32 offset, int, int) {
        *reinterpret_cast<Vector<u32, 4>*>(tile.at(offset)) = held[pass][panel];
      });
    }
  }
};

// The keys of one step, and where they are.
template <class Config>
struct KeyStep {
  using Stored = typename Config::Stored;
  static constexpr bool kPaged = Config::kForm == Form::kPaged;
  // Each lane looks up one key in every 32, and tells the lanes that copy it.
  static constexpr int kLookups = ceil_div(Config::kBlockN, kWarpSize);

  int first;
  Place<typename Config::PageIndex> places[kLookups];

  TC_DEVICE KeyStep(const Problem<Config>& p, const Work& work, int step)
      : first(p.key_of(work, step)) {
    if constexpr (kPaged) {
#pragma unroll
      for (int i = 0; i < kLookups; ++i) {
        places[i] = p.find_key(work, first + i * kWarpSize + threadIdx.x % kWarpSize);
      }
    }
  }

  // Starts copying them, or their values.
  template <class Copier, class Tile>
  TC_DEVICE void copy(Copier& copier, Tile& tile, const Array<const Stored>& array,
                      const Problem<Config>& p, const Work& work) const {
    if constexpr (kPaged) {
      u64 lines[kLookups];
#pragma unroll
      for (int i = 0; i < kLookups; ++i) {
        lines[i] = p.has(places[i]) ? u64(array.row(places[i].batch, work.head, places[i].row)) : 0;
      }
#pragma unroll
      for (int pass = 0; pass < Copier::kPasses; ++pass) {
        const int line = Copier::line_of(pass);
        // All of a warp's lines are among the same 32.
        u64 offered = lines[lesser(pass * Copier::kPassLines / kWarpSize, kLookups - 1)];
#pragma unroll
        for (int i = 1; i < kLookups && Copier::kPassLines > kWarpSize; ++i) {
          if (line / kWarpSize == i) offered = lines[i];
        }
        const u64 source = __shfl_sync(kAllLanes, offered, line);
        copier.copy(tile, pass, source ? reinterpret_cast<const Stored*>(source) : array.data,
                    source != 0);
      }
    } else {
      const int key = first + Copier::line_of(0);
      const Stored* line = array.row(work.key_batch, work.head, key);
      const i64 stride = Copier::kPassLines * array.row_stride;
      if (first >= work.begin && first + Config::kBlockN <= work.end) {
#pragma unroll
        for (int pass = 0; pass < Copier::kPasses; ++pass, line += stride)
          copier.copy(tile, pass, line);
      } else {
#pragma unroll
        for (int pass = 0; pass < Copier::kPasses; ++pass, line += stride) {
          const int own = key + pass * Copier::kPassLines;
          const bool exists = own >= work.begin && own < work.end;
          copier.copy(tile, pass, exists ? line : array.data, exists);
        }
      }
    }
  }
};

}  // namespace tc::attention
