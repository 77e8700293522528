// What the kernels of attention's gradient are given, and how each finds its share.
//
// With P the weights and G the result's gradient, dP = G V' and dS = P (dP - delta), where delta
// is a row's sum of G times the result. Then dV = P' G, dK = dS' Q and dQ = dS K.
//
// A pass gives each block kOwn lines of one side, and streams the other side past them, kStep at a
// time. A pass that owns keys sums dK and dV in registers, and may add to dQ in memory as it goes.
// One that owns queries is the same loop with the sides exchanged, and sums dQ in a fixed order.
// A side has two arrays: `qk` makes the scores, and `vg` (V or G) makes dP.
#pragma once

#include "attention/problem.cuh"
#include "attention/softmax.cuh"

namespace tc::attention::backward {

// What prepare.cuh has found out about a query.
template <class Real>
struct Note {
  Real offset;  // its log-sum-exp; times log2(e), unless scores are capped or changed
  Real delta;
  Real correction;  // log2 of what its weights would sum to without this
};

// Notes are stored in twos, as a thread's columns come.
template <class Real, bool kIsCorrected>
struct alignas(2 * sizeof(Real)) NotePair {
  Vector<Real, 2> fields[2 + kIsCorrected];

  TC_DEVICE Note<Real> get(int i) const {
    const auto field = [&](int which) { return load_vector<2>(fields[which].items)[i]; };
    return {field(0), field(1), kIsCorrected ? field(1 + kIsCorrected) : 0};
  }

  TC_DEVICE void set(int i, const Note<Real>& note) {
    fields[0][i] = note.offset;
    fields[1][i] = note.delta;
    if constexpr (kIsCorrected) fields[2][i] = note.correction;
  }
};

struct Sequence {
  int batch, key_batch;  // for packed sequences, the tokens at which it starts
  int queries, keys;
  int origin;  // its query 0, among a head's padded rows
};

// The lines of one head.
template <class T>
struct Lines {
  const Array<T>& array;
  int batch, head, count;

  TC_DEVICE bool has(int index) const { return u32(index) < u32(count); }
  TC_DEVICE T* at(int index) const { return array.row(batch, head, index); }
};

struct Work {
  Sequence sequence;
  int head;                     // of the sums. A key head has one for each split of its query heads
  int own_head, streamed_head;  // the latter is the first of `members`
  int first;                    // the first owned line
  int top, steps;               // with kListsSteps, `top` is the place of its list
};

// Lines are streamed backwards from `top`, and the heads that share keys take turns. So all blocks
// of a head start at the same place, and find each other's lines in the L2 cache.
struct Step {
  int first, head;
  int place = 0;           // in the lists
  bool is_partial = true;  // a boolean mask or a tc.Mask may hide some of it
};

template <class Config>
struct Problem {
  using Element = typename Config::Element;
  using Real = Accumulator<Element>;
  static constexpr bool kIsPacked = Config::kForm == Form::kVarlen;
  static constexpr bool kAddsMask = Config::kMask == MaskKind::kAdditive;
  static constexpr bool kChangesScores = kAddsMask || Config::kHasScore;
  using Notes = NotePair<Real, kChangesScores>;

  Array<const Element> q, k, v, out, grad;
  Array<const Real> lse, lse_grad;  // the latter may be null
  Array<const typename Config::MaskElement> mask;
  Array<const u32> mask_bits;  // of a boolean mask, with the owned lines as its rows
  Array<Element> dq;
  Array<typename Config::KeySum> dk, dv;
  // Each head has `padded_queries` rows of these, and each sequence whole steps of kPadding.
  Notes* notes;
  Real* query_sums;  // see query_sums.cuh
  Counts<typename Config::Count> query_starts, key_starts;
  Int sequences, heads, key_heads;
  Int group, splits, members;  // a key head's query heads go to `splits` blocks, `members` to each
  Int queries, keys, padded_queries;  // all tokens, if packed
  Int left, right, bottom_right;
  Narrow<Real> scale, softcap;
  Dropout<Real> dropout;
  Schedule schedule;
  Int pass;  // which of the tickets it draws from; for prepare.cuh, how many there are
  Sinks<typename Config::Sink> sinks;
  StepLists lists;
  typename Config::Score score;
  typename Config::Rule rule;

  // TMA fills with zeros only outside its map, and the next packed sequence is inside. So their
  // tiles end at the last line, and overhang at negative positions instead.
  static TC_DEVICE int top_of(int count, u32 tile) {
    return kIsPacked ? count : ceil_div<u32>(count, tile) * tile;
  }

  TC_DEVICE Sequence sequence(int index) const {
    if constexpr (!kIsPacked) return {index, index, queries, keys, 0};
    Sequence s;
    s.batch = query_starts.clamped(index, 0, queries);
    s.key_batch = key_starts.clamped(index, 0, keys);
    s.queries = query_starts.clamped(index + 1, s.batch, queries) - s.batch;
    s.keys = key_starts.clamped(index + 1, s.key_batch, keys) - s.key_batch;
    constexpr u32 kPadding = Config::kPadding;
    s.origin = (s.batch / kPadding + index + ceil_div<u32>(s.queries, kPadding)) * kPadding;
    s.origin -= s.queries;
    return s;
  }

  // Finds the tile of kLines keys or queries that has this slot in a batch. Packed sequences number
  // their tiles with no prefix sum, at the price of spare slots, for which this is false.
  template <bool kOfKeys, u32 kLines>
  TC_DEVICE bool find_tile(int batch, int slot, Sequence& s, int& first) const {
    if constexpr (!kIsPacked) {
      s = sequence(batch);
      first = slot * kLines;
      return true;
    } else {
      const auto first_slot = [&](int i) -> int {
        return (kOfKeys ? key_starts : query_starts).clamped(i, 0, kOfKeys ? keys : queries) /
                   kLines +
               i;
      };
      int low = 0, high = sequences;
      while (high - low > 1) {
        const int middle = u32(low + high) / 2;
        (first_slot(middle) <= slot ? low : high) = middle;
      }
      s = sequence(low);
      const u32 count = kOfKeys ? s.keys : s.queries, tiles = ceil_div(count, kLines);
      const u32 own = slot - first_slot(low);
      first = count - (tiles - own) * kLines;
      return own < tiles;
    }
  }

  TC_DEVICE i64 padded_row(const Sequence& s, int head, int query) const {
    return (i64(kIsPacked ? 0 : s.batch) * heads + head) * padded_queries + (s.origin + query);
  }

  TC_DEVICE Note<Real> note(const Sequence& s, int head, int query) const {
    const u64 row = padded_row(s, head, query);
    const Note<Real> even = notes[row / 2].get(0), odd = notes[row / 2].get(1);
    return row % 2 ? odd : even;
  }

  template <bool kOfKeys>
  TC_DEVICE Band band(const Sequence& s) const {
    const int shift = bottom_right ? s.keys - s.queries : 0;
    return kOfKeys ? Band{-shift, right, left, s.queries} : Band{shift, left, right, s.keys};
  }

  template <bool kOfKeys, class T>
  static TC_DEVICE Lines<T> lines(const Array<T>& array, const Sequence& s, int head) {
    return {array, kOfKeys ? s.key_batch : s.batch, head, kOfKeys ? s.keys : s.queries};
  }
  template <bool kOfKeys>
  TC_DEVICE Lines<const Element> qk(const Sequence& s, int head) const {
    return lines<kOfKeys>(kOfKeys ? k : q, s, head);
  }
  template <bool kOfKeys>
  TC_DEVICE Lines<const Element> vg(const Sequence& s, int head) const {
    return lines<kOfKeys>(kOfKeys ? v : grad, s, head);
  }

  // What the mask adds to one score: -inf if it hides the key.
  TC_DEVICE Real term(Position at) const {
    if constexpr (Config::kMask == MaskKind::kNone) return 0;
    if constexpr (Config::kMask == MaskKind::kRule) return rule.shows(at) ? 0 : minus_infinity();
    const auto value = mask.row(at.batch, at.head, at.query)[at.key * mask.column_stride];
    if constexpr (kAddsMask) {
      return convert<Real>(value);
    } else {
      return value ? 0 : minus_infinity();
    }
  }

  // The tiles of a pass. Under a causal mask, the longest come first.
  TC_DEVICE bool locate(u32 index, Work& work) const {
    constexpr bool kOwnsKeys = Config::kOwnsKeys;
    constexpr u32 kStep = Config::kStep;
    u32 head, tile;
    schedule.place(index, head, tile);
    const u32 batch_heads = kOwnsKeys ? key_heads * splits : int(heads);
    const int slot = kOwnsKeys ? tile : schedule.row_tiles - 1 - tile;
    if (!find_tile<kOwnsKeys, Config::kOwn>(head / batch_heads, slot, work.sequence, work.first)) {
      return false;
    }
    work.head = head % batch_heads;
    work.own_head = kOwnsKeys ? work.head / u32(splits) : work.head;
    work.streamed_head = kOwnsKeys ? work.head * members : work.head / u32(group);

    const Band seen = band<kOwnsKeys>(work.sequence);
    const int begin = seen.first_visible(work.first);
    const int end = max(seen.first_hidden(work.first + Config::kOwn - 1), 0);
    work.top = top_of(seen.count, kStep);
    work.top -= u32(work.top - end) / kStep * kStep;
    work.steps = begin < end ? ceil_div<u32>(work.top - begin, kStep) : 0;
    if constexpr (Config::kListsSteps) {
      work.top = lists.find(work.sequence.batch, work.head, slot);
      work.steps = lists.length(work.top);
    }
    if constexpr (kOwnsKeys) work.steps *= members;
    return true;
  }

  TC_DEVICE Step listed_step(int place, int head) const {
    const ListEntry entry = lists.at(place);
    return {entry.first(), head, place, entry.is_partial()};
  }
  TC_DEVICE Step first_step(const Work& work) const {
    if constexpr (Config::kListsSteps) return listed_step(work.top, work.streamed_head);
    return {work.top - Config::kStep, work.streamed_head};
  }
  TC_DEVICE Step after(Step step, int first_head) const {
    const bool stays = Config::kOwnsKeys && step.head + 1 < first_head + members;
    if constexpr (Config::kListsSteps) {
      return listed_step(step.place + !stays, stays ? step.head + 1 : first_head);
    }
    return stays ? Step{step.first, step.head + 1} : Step{step.first - Config::kStep, first_head};
  }
};

}  // namespace tc::attention::backward
