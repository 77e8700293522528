// The second kernel of sampling: a block draws one row's token, from the summaries of its chunks.
//
// The candidates are the tokens whose keys reach a floor, and only chunks whose tops reach it are
// read again. A draw takes a chunk by its mass, and then a token of that chunk by its weight.
//
// top_k sets the floor by radix selection. top_p rejects: a token is kept if the likelier ones
// weigh less than top_p of the whole. If not, they alone stay candidates. They include all that
// top_p keeps, in unchanged proportions, so the token that is accepted has the right distribution.
#pragma once

#include "core/ptx/control.cuh"
#include "core/random.cuh"
#include "sampling/search.cuh"

namespace tc::sampling {

constexpr i64 kNoToken = -1;

template <class Config>
struct Candidates {
  using Element = typename Config::Element;
  using Keys = Order<Element>;
  using Key = typename Keys::Key;

  struct Shared {
    Key top_of_warp[kMaxWarps];
    RankSearch<Element> ranks;
    SumSearch<u64> sums;
    u32 ever_listed;  // it only grows, which saves the barrier that clearing it would take
  };

  Shared& shared;
  Row<Config> row;
  Summary<Element>* summaries;
  u32* list;  // of chunks that have candidates, in any order
  u32 chunks;
  Weigher weigh;
  Key top = Keys::kMasked, floor = Keys::kMasked + 1;
  u32 listed = 0, ever_listed = 0;

  TC_DEVICE void find_top() {
    const int lane = threadIdx.x % kWarpSize;
    for_each_top([&](u32, Key key) { top = greater(top, key); });
    top = max_across<kWarpSize>(top);
    if (lane == 0) shared.top_of_warp[threadIdx.x / kWarpSize] = top;
    if (threadIdx.x == 0) shared.ever_listed = 0;
    __syncthreads();  // both are written
    top = max_across<kWarpSize>(lane < blockDim.x / kWarpSize ? shared.top_of_warp[lane] : top);
  }

  // Keeps the `count` likeliest tokens, and those that equal the last of them.
  TC_DEVICE void keep_likeliest(u32 count) {
    if (count < chunks) {
      // Each top is a token, so a floor that `count` tops reach is not too high. One that a few
      // more reach is found a round sooner.
      constexpr u32 kSpareChunks = 8;
      floor = shared.ranks.floor(floor, top, count, kSpareChunks, [&](auto tally) {
        for_each_top([&](u32, Key key) { tally(key); });
      });
    }
    make_list();
    keep_from(shared.ranks.floor(floor, top, count, 0, [&](auto tally) {
      for_each_listed([&](u32, const auto& own) {
#pragma unroll
        for (int i = 0; i < kLaneTokens; ++i) tally(Keys::key(own[i]));
      });
    }));
  }

  // Raises the floor, and weighs the chunks that still have candidates.
  TC_DEVICE void keep_from(Key new_floor) {
    floor = new_floor;
    make_list();
    for_each_listed([&](u32 chunk, const auto& own) {
      const auto chunk_top = Keys::logit(chunk < chunks ? summaries[chunk].top : top);
      float mass = 0;
#pragma unroll
      for (int i = 0; i < kLaneTokens; ++i) {
        const float weight = weigh(own[i], chunk_top);
        if (Keys::key(own[i]) >= floor) mass += weight;
      }
      mass = sum_across<kTeamLanes>(mass);
      if (threadIdx.x % kTeamLanes == 0 && chunk < chunks) summaries[chunk].mass = mass;
    });
    __syncthreads();  // the masses are written, and the list has been read
  }

  // `chance` is a fraction of 2^64. With 0, these two give the first that has a candidate.
  TC_DEVICE Found<u64> pick_chunk(u64 chance) const {
    return pick(chunks, chance, [&](u32 chunk) {
      const auto summary = summaries[chunk];
      const float weight = summary.mass * weigh(Keys::logit(summary.top), Keys::logit(top));
      return summary.top >= floor ? weight : 0.0f;
    });
  }

  TC_DEVICE u32 pick_token(u32 chunk, u64 chance) const {
    const u32 first = chunk * kChunkTokens, tokens = lesser(row.length - first, u32(kChunkTokens));
    const auto chunk_top = Keys::logit(summaries[chunk].top);
    const auto found = pick(tokens, chance, [&](u32 token) {
      const auto logit = row.at(first + token);
      return Keys::key(logit) >= floor ? weigh(logit, chunk_top) : 0.0f;
    });
    return first + found.item;
  }

 private:
  template <class WeightOf>
  TC_DEVICE Found<u64> pick(u32 items, u64 chance, WeightOf weight_of) const {
    // No token weighs more than 1, so a row's total stays under 2^63.
    const float unit = u64(1) << (30 + __clz(row.length));
    return shared.sums.find(
        items, [&](u32 item) { return u64(weight_of(item) * unit); },
        [&](u64 total) { return __umul64hi(chance, total); });
  }

  template <class Visit>
  TC_DEVICE void for_each_top(Visit visit) const {
#pragma unroll 1
    for (u32 chunk = threadIdx.x; chunk < chunks; chunk += blockDim.x) {
      visit(chunk, summaries[chunk].top);
    }
  }

  TC_DEVICE void make_list() {
    for_each_top([&](u32 chunk, Key key) {
      if (key >= floor) list[atomicAdd(&shared.ever_listed, 1) - ever_listed] = chunk;
    });
    __syncthreads();  // the list is complete
    listed = shared.ever_listed - ever_listed;
    ever_listed += listed;
  }

  // A warp's two teams stay together. One with no work gets the empty chunk past the row's end.
  template <class Visit>
  TC_DEVICE void for_each_listed(Visit visit) const {
    const u32 team = threadIdx.x / kTeamLanes, teams = blockDim.x / kTeamLanes;
    const auto chunk_at = [&](u32 place) { return place < listed ? list[place] : chunks; };
    u32 chunk = chunk_at(team);
#pragma unroll 1
    for (u32 place = team; place - team % 2 < listed; place += teams) {
      const u32 next = chunk_at(place + teams);  // ahead, so that the next logits need not wait
      visit(chunk, row.read(chunk));
      chunk = next;
    }
  }
};

template <class Config>
struct Draw {
  static constexpr int kRank = Config::kRank;
  using Keys = Order<typename Config::Element>;

  Logits<Config> logits;
  PerRow<typename Config::TopK, i64, kRank> top_k;
  PerRow<typename Config::TopP, double, kRank> top_p;
  PerRow<typename Config::Seed, i64, kRank> seed;
  Axes<kRank> sharer_strides;  // they number the rows that share a seed
  u32* lists;                  // (rows, chunks)
  i64* out;
  Axes<kRank> out_strides;

  TC_DEVICE void run() const {
    const auto position = unflatten(u32(blockIdx.x), logits.shape);
    ptx::await_earlier_kernels();
    const i64 token = draw(position);
    if (threadIdx.x == 0) out[offset_of(position, out_strides)] = token;
  }

 private:
  TC_DEVICE i64 draw(const Axes<kRank>& position) const {
    const double temperature = logits.temperature.at(position), share = top_p.at(position);
    const i64 count = top_k.at(position), start = blockIdx.x * logits.chunks;
    const u64 own_seed =
        split_mix(split_mix(seed.at(position)), offset_of(position, sharer_strides));

    __shared__ typename Candidates<Config>::Shared shared;
    Candidates<Config> candidates{shared,        logits.row(position), logits.summaries + start,
                                  lists + start, u32(logits.chunks),   Weigher::at(temperature)};
    candidates.find_top();
    if (!(temperature >= 0 && share >= 0 && share <= 1)) return kNoToken;
    if (candidates.top == Keys::kMasked || candidates.top == Keys::kNan) return kNoToken;

    const bool is_greedy = temperature == 0;
    if (is_greedy) {
      candidates.floor = candidates.top;
    } else if (0 < count && count < logits.length) {
      candidates.keep_likeliest(count);
    }

    u32 draws = 0, token = 0;
    const auto chance = [&] { return is_greedy ? 0 : split_mix(own_seed, draws++); };
    double limit = 0;
    for (bool is_first = true;; is_first = false) {
      // After the first round, the candidates are the tokens that are likelier than `token`.
      const auto chunk = candidates.pick_chunk(chance());
      if (is_first) limit = share * double(chunk.total);
      if (!is_first && double(chunk.total) < limit) return token;
      token = candidates.pick_token(chunk.item, chance());
      const auto key = Keys::key(candidates.row.at(token));
      if (share == 1 || key == candidates.top) return token;
      candidates.keep_from(key + 1);
    }
  }
};

}  // namespace tc::sampling
