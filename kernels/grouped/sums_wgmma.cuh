// Groups along K on the wgmma rung, each summed into its own batch of the result: a scheduler and
// a loader. Both operands have their lines across K.
//
// A group is seldom a whole number of steps, and its neighbours' lines must not reach its sums. So
// a map's axes are (along a line, the kBlockK lines of a step, the line at which a step begins),
// and a group's short step comes first. It starts at a negative line, where TMA gives zeros.
#pragma once

#include "gemm/scheduler.cuh"

namespace tc::gemm {

template <class Config>
struct GroupLoader {
  static_assert(!Config::kAKMajor && !Config::kBKMajor && Config::kParts == 1);

  const TensorMaps& maps;
  int row, col, start, missing;

  TC_DEVICE GroupLoader(const Problem<Config>&, const TensorMaps& maps, const Work<1>& work)
      : maps(maps),
        row(work.row),
        col(work.col),
        start(work.k_begin),
        missing(-u32(work.k_count) % Config::kBlockK) {}

  TC_DEVICE void load(TmaStage<Config>& stage, ptx::Mbarrier& barrier, int k) const {
    const int first = greater(k - missing, start), line = k - missing - first;
    load_tile<Config::kClusterN>(stage.a[0], maps.a, barrier, row, line, first);
    load_tile<Config::kClusterM>(stage.b[0], maps.b, barrier, col, line, first);
  }
};

template <class Config>
struct SumsOfGroups : WholeTiles<Config> {
  static_assert((Config::kBlockK & (Config::kBlockK - 1)) == 0 && Config::kClusterK == 1);
  struct Parameters {
    const i32* bounds;
  };

  const Parameters& groups;

  TC_DEVICE SumsOfGroups(const Schedule<1>& schedule, const Parameters& groups)
      : WholeTiles<Config>{schedule}, groups(groups) {
    ptx::await_earlier_kernels();  // one of them writes the bounds
  }

  TC_DEVICE Work<1> job() const {
    Work<1> work = WholeTiles<Config>::job();
    if (!this->has_job()) return work;
    const i32* bounds = groups.bounds + work.batch.at[0];
    const i32 rows = bounds[1] - bounds[0];
    // An empty group takes one step, wholly outside the maps.
    work.k_begin = rows ? bounds[0] : -Config::kBlockK;
    work.k_count = rows ? rows : Config::kBlockK;
    return work;
  }
};

}  // namespace tc::gemm
