// What every attention kernel is given, and how it finds its share of the work.
//
// The three calls differ only here. In an array of packed sequences the batch index is the token at
// which a sequence starts, and in a paged cache it is a page.
#pragma once

#include "attention/dropout.cuh"
#include "attention/sinks.cuh"
#include "attention/step_lists.cuh"
#include "core/types.cuh"

namespace tc::attention {

enum class Form { kDense, kVarlen, kPaged };
enum class MaskKind { kNone, kBits, kAdditive, kRule };  // the last is a tc.Mask

// A parameter is an 8-byte word. This reads its low half.
template <class T>
struct alignas(8) Narrow {
  T value;
  TC_DEVICE operator T() const { return value; }
};
using Int = Narrow<int>;

// (batch, head, row, column), with any strides.
template <class T>
struct Array {
  T* data;
  i64 batch_stride, head_stride, row_stride, column_stride;

  TC_DEVICE T* row(i64 batch, int head, int index) const {
    return data + batch * batch_stride + head * head_stride + index * row_stride;
  }
};

// One integer for each sequence. The caller wrote them on the device, so nobody has checked them.
template <class T>
struct Counts {
  const T* data;
  i64 stride;

  TC_DEVICE int clamped(int index, int low, int high) const {
    return lesser<T>(greater<T>(data[index * stride], low), high);
  }
};

// What the bytes of an fp8 cache are multiplied by.
struct CacheScale {
  const float* data;  // or null, for `number`
  i64 head_stride;
  Narrow<float> number;

  TC_DEVICE float of(int head) const { return data != nullptr ? data[head * head_stride] : number; }
};

// The last of `count` items whose start is at most `place`, or else the first.
template <class StartOf>
TC_DEVICE int last_up_to(int place, int count, StartOf start_of) {
  int low = 0, high = count;
  while (high - low > 1) {
    const int middle = u32(low + high) / 2;
    (start_of(middle) <= place ? low : high) = middle;
  }
  return low;
}

// Where a key is. The batch index comes straight from a page table, and may be out of range.
template <class Index>
struct Place {
  Index batch;
  int row;
};

template <class Index>
struct Pages {
  const Index* table;
  i64 sequence_stride, entry_stride;
  Int size, count;

  TC_DEVICE Place<Index> find(int sequence, u32 position) const {
    const u32 entry = position / u32(size);
    return {table[sequence * sequence_stride + entry * entry_stride], int(position - entry * size)};
  }

  TC_DEVICE bool has(Index page) const { return page >= 0 && page < count; }
};

// Which score an expression is asked about.
struct Position {
  int batch, head, query, key;
};

// Stands for a tc.Score or a tc.Mask that the call does not have.
struct NoExpression {
  i64 unused;
};

// A line of one side sees those of the other from `shift - before` to `shift + after` past itself.
struct Band {
  int shift, before, after, count;

  TC_DEVICE int first_visible(int line) const { return max(line + shift - before, 0); }
  TC_DEVICE int first_hidden(int line) const { return min(line + shift + after + 1, count); }
};

// One sequence.
struct Extent {
  int batch, key_batch;  // the latter is its row of a page table, if there is one
  int queries, keys;
};

// A tile of kBlockM rows, and the keys that one block takes it through.
//
// A row is a query of one head. With kPacksHeads, the heads that share their keys take turns along
// the rows, and so share their loads. Tiles are counted from a sequence's end: the partial one
// starts at a negative row, where a causal mask makes it cheapest.
struct Work {
  int batch, key_batch;
  int head;  // of the keys if heads are packed, else of the queries
  int first_row;
  int shift;       // query i is on the diagonal at key i + shift
  int begin, end;  // no row sees a key outside these
  int split;       // with kShares, the line that the first row's part goes to
  // Keys are walked backwards from `top`, kBlockN at a time. With kListsSteps, `top` is the place
  // in the lists of the first step instead.
  int top, steps;
};

// What one split of the keys leaves for the merge, beside its weighted sums of values.
template <class Real>
struct alignas(2 * sizeof(Real)) RowTotal {
  Real max, sum;  // the largest score, and the sum of exp(score - max)
};

// Tiles are numbered section by section. A section is a few heads whose keys fit the L2 cache
// together, and within it the longest tiles come first.
struct Schedule {
  Int count, heads, section_heads, row_tiles, splits;
  u32* tickets;  // zero at launch, or null: see wgmma.cuh

  // A tile's head, and its number there.
  TC_DEVICE void place(u32 index, u32& head, u32& tile) const {
    // The first section is the short one, so that the last has enough work to even out the end.
    const u32 tiles_per_head = row_tiles * splits, size = section_heads;
    const u32 after = (heads - 1 - index / tiles_per_head) / size * size;
    const u32 width = lesser(size, heads - after), first = heads - after - width;
    const u32 inside = index - first * tiles_per_head;
    head = first + inside % width;
    tile = inside / width;
  }
};

// How shares.cuh divides the keys, and where merge_shares.cuh finds the parts. A line holds a
// row's part for every key head. Each row has a line for its first part, and after all those each
// share has kBlockM lines, for the one tile that it may take over from the share before.
struct Sharing {
  struct alignas(8) Span {
    int first, last;
  };

  Span* spans;         // the shares that took part in a tile, at the line of its last row
  Int count;           // of shares
  Int most_queries;    // a sequence with more is left to another launch
  Int sequence_lines;  // or 0 if rows have lines in the order of their packed tokens
  Int row_lines;

  TC_DEVICE int first_line(int sequence, int first_token, int group) const {
    return sequence_lines != 0 ? sequence * sequence_lines : first_token * group;
  }
};

template <class Config>
struct Problem {
  using Element = typename Config::Element;
  using Stored = typename Config::Stored;  // keys and values
  using Real = Accumulator<Element>;
  using PageIndex = typename Config::PageIndex;
  static constexpr bool kIsFp8 = sizeof(Stored) == 1;

  Array<const Element> q;
  Array<const Stored> k, v;
  // With kSplitsKeys these are the splits' sums and totals, and `split_rows` lie between splits.
  Array<Choose<Config::kSplitsKeys, Real, Element>> out;
  Array<Choose<Config::kSplitsKeys, RowTotal<Real>, Real>> lse;  // or null
  i64 split_rows;
  Array<const typename Config::MaskElement> mask;
  Counts<typename Config::Start> query_starts;  // with kHasStarts
  Counts<typename Config::Count> key_counts;    // starts if varlen, lengths if paged
  Pages<PageIndex> pages;
  Int sequences, heads, group;  // heads as Work counts them; query heads to a key head
  Int queries, keys;            // all tokens if packed; the most that the table holds if paged
  Int left, right, bottom_right;
  Narrow<Real> scale, softcap;
  Schedule schedule;
  Dropout<Real> dropout;
  Int short_queries;  // a paged sequence with no more is left to a launch with kShares
  Sharing sharing;
  CacheScale key_scale, value_scale;
  Sinks<typename Config::Sink> sinks;  // with kHasSinks; splits leave them to the merge
  StepLists lists;
  typename Config::Score score;
  typename Config::Rule rule;

  TC_DEVICE u32 packed() const { return Config::kPacksHeads ? int(group) : 1; }
  TC_DEVICE int key_head(const Work& work) const {
    return Config::kPacksHeads ? work.head : u32(work.head) / u32(group);
  }

  // Rows before the first stand in for it, and are never stored.
  TC_DEVICE int query_of(int row) const { return u32(max(row, 0)) / packed(); }
  TC_DEVICE u32 head_of(const Work& work, int row) const {
    return work.head * packed() + u32(max(row, 0)) % packed();
  }
  template <class T>
  TC_DEVICE T* row_of(const Array<T>& array, const Work& work, int row) const {
    return array.row(work.batch, head_of(work, row), query_of(row));
  }

  // Where a row's result goes, or this split's part of it, which is `width` long.
  template <class T>
  TC_DEVICE T* result_of(const Array<T>& array, const Work& work, int row, int width = 1) const {
    if constexpr (Config::kShares) {
      return array.row(0, work.head, work.split + row - work.first_row);
    } else if constexpr (Config::kSplitsKeys) {
      return row_of(array, work, row) + work.split * split_rows * width;
    } else {
      return row_of(array, work, row);
    }
  }

  TC_DEVICE Position position_of(const Work& work, int row, int key) const {
    // Unclamped, a thread's rows are 8 apart as its columns are, and so share each key - query.
    const int query = Config::kPacksHeads ? query_of(row) : row;
    return {work.batch, int(head_of(work, row)), query, key};
  }

  // The first key of a step. Past the last step, it means nothing.
  TC_DEVICE int key_of(const Work& work, int step) const {
    if constexpr (Config::kListsSteps) return lists.at(work.top + min(step, work.steps)).first();
    return work.top - (step + 1) * Config::kBlockN;
  }

  // All the steps' keys are from the one up to the other.
  TC_DEVICE int bottom_of(const Work& work) const {
    if constexpr (Config::kListsSteps) return key_of(work, work.steps - 1);
    return work.top - work.steps * Config::kBlockN;
  }
  TC_DEVICE int top_of(const Work& work) const {
    if constexpr (Config::kListsSteps) return key_of(work, 0) + Config::kBlockN;
    return work.top;
  }

  TC_DEVICE Draws draws_of(const Work& work, int row) const {
    const u32 head = head_of(work, row);
    return dropout.draws(dropout.read_seed(), work.batch, head);
  }

  // Causality, windows and the end of the keys leave a row this range of keys.
  TC_DEVICE int first_visible(const Work& work, int row) const {
    return max(query_of(row) + work.shift - left, 0);
  }
  TC_DEVICE int first_hidden(const Work& work, int row) const {
    return min(query_of(row) + work.shift + right + 1, work.end);
  }
  TC_DEVICE bool hides_keys() const {
    return Config::kMask != MaskKind::kNone || Config::kHasScore ||
           lesser<int>(left, right) < greater<int>(queries, keys);
  }

  // The place of a key, or batch -1 if no row of the tile sees it.
  TC_DEVICE Place<PageIndex> find_key(const Work& work, int key) const {
    if (key < work.begin || key >= work.end) return {-1, 0};
    if constexpr (Config::kForm == Form::kPaged) return pages.find(work.key_batch, key);
    return {work.key_batch, key};
  }
  TC_DEVICE bool has(Place<PageIndex> place) const {
    return Config::kForm == Form::kPaged ? pages.has(place.batch) : place.batch >= 0;
  }
  // A key's line in k or v, or null if it has no place.
  TC_DEVICE const Stored* line_of(const Array<const Stored>& array, const Work& work,
                                  int key) const {
    const auto place = find_key(work, key);
    return has(place) ? array.row(place.batch, key_head(work), place.row) : nullptr;
  }

  TC_DEVICE Extent extent_of(int sequence) const {
    Extent x = {sequence, sequence, queries, keys};
    if constexpr (Config::kHasStarts) x.batch = query_starts.clamped(sequence, 0, queries);
    if constexpr (Config::kForm == Form::kVarlen) {
      x.key_batch = key_counts.clamped(sequence, 0, keys);
    }
    if constexpr (Config::kHasStarts) {
      x.queries = query_starts.clamped(sequence + 1, x.batch, queries) - x.batch;
    }
    if constexpr (Config::kForm == Form::kVarlen) {
      x.keys = key_counts.clamped(sequence + 1, x.key_batch, keys) - x.key_batch;
    } else if constexpr (Config::kForm == Form::kPaged) {
      x.keys = key_counts.clamped(sequence, 0, keys);
    }
    return x;
  }

  TC_DEVICE u32 tiles_of(const Extent& x) const {
    return ceil_div<u32>(x.queries * packed(), Config::kBlockM);
  }

  // Gives `work` a sequence's tile, counted from its end, with all the keys that its rows see.
  TC_DEVICE void take_tile(Work& work, const Extent& x, u32 tile) const {
    constexpr u32 kN = Config::kBlockN;
    work.batch = x.batch;
    work.key_batch = x.key_batch;
    work.first_row = x.queries * packed() - (tile + 1) * Config::kBlockM;
    work.shift = bottom_right ? x.keys - x.queries : 0;
    const int last_query = query_of(work.first_row + Config::kBlockM - 1);
    work.begin = first_visible(work, work.first_row);
    work.end = max(min(last_query + work.shift + right + 1, x.keys), 0);
    // TMA fills with zeros only outside its map, and the next sequence is inside. So packed
    // sequences end their steps at the last key, and overhang at negative positions instead.
    work.top = Config::kForm == Form::kVarlen ? work.end : ceil_div<u32>(work.end, kN) * kN;
    work.steps = work.begin < work.end ? ceil_div<u32>(work.top - work.begin, kN) : 0;
    if constexpr (Config::kListsSteps) {
      work.top = lists.find(work.batch, work.head, tile);
      work.steps = lists.length(work.top);
    }
  }

  // False for a tile that has no rows, which only packed sequences have.
  TC_DEVICE bool locate(u32 index, Work& work) const {
    const Schedule& s = schedule;
    u32 head, tile;
    s.place(index, head, tile);
    work.split = 0;
    if constexpr (Config::kSplitsKeys) {
      work.split = tile % u32(s.splits);
      tile /= u32(s.splits);
    }
    int sequence = head / u32(heads);
    work.head = head % u32(heads);
    const int slot = s.row_tiles - 1 - tile;
    if constexpr (Config::kHasStarts) {
      sequence = last_up_to(slot, sequences, [&](int i) { return first_slot(i); });
    }
    const Extent x = extent_of(sequence);
    if constexpr (Config::kHasStarts) {
      const u32 tiles = tiles_of(x), own = slot - first_slot(sequence);
      if (own >= tiles) return false;
      if (Config::kForm == Form::kPaged && x.queries <= short_queries) return false;
      tile = tiles - 1 - own;
    }
    take_tile(work, x, tile);
    if constexpr (Config::kSplitsKeys) {
      const int share = u32(work.steps) / u32(schedule.splits);
      const int longer = work.steps - share * schedule.splits;
      const u32 stride = Config::kListsSteps ? -1 : Config::kBlockN;
      work.top -= (work.split * share + min(work.split, longer)) * stride;
      work.steps = share + (work.split < longer);
    }
    return true;
  }

 private:
  // Packed sequences number their tiles with no prefix sum, at the price of a spare slot each.
  TC_DEVICE int first_slot(int sequence) const {
    return query_starts.clamped(sequence, 0, queries) * packed() / Config::kBlockM + sequence;
  }
};

// Gives the first key of each of a tile's steps in turn.
template <class Config>
struct Walk {
  int place;
  ListEntry entry, ahead;  // the latter is loaded a step early

  TC_DEVICE int first(const Problem<Config>& p, const Work& work) {
    if constexpr (!Config::kListsSteps) return work.top - Config::kBlockN;
    ahead = p.lists.at(place = work.top);
    return after(p, 0);
  }

  TC_DEVICE int after(const Problem<Config>& p, int key) {
    if constexpr (!Config::kListsSteps) return key - Config::kBlockN;
    entry = ahead;
    ahead = p.lists.at(++place);
    return entry.first();
  }

  // Whether the mask hides some of the latest step.
  TC_DEVICE bool is_partial() const { return Config::kListsSteps && entry.is_partial(); }
};

}  // namespace tc::attention
