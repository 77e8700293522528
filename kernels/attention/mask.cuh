// Turns products into scores: scales and caps them, gives them to a tc.Score, and masks them.
//
// Causality, windows and the end of the keys all give a row one range of keys, which becomes a bit
// for each of the thread's columns. A boolean mask arrives as such bits, from mask_bits.cuh, and a
// tc.Mask is evaluated into them. Hidden scores are replaced, not added to, so a NaN among them
// does no harm. A step that is wholly inside every row's range, and wholly shown, skips all this.
#pragma once

#include "attention/problem.cuh"
#include "attention/softmax.cuh"

namespace tc::attention {

// The hardware's tanh has 11 bits, too few for what is multiplied by the cap and exponentiated.
TC_DEVICE float precise_tanh(float x) {
  const float far = 1 - 2 * quick_reciprocal(1 + power_of_two(x * float(2 * kLog2E)));
  return fabsf(x) < 0.03f ? x - x * x * x * (1.0f / 3) : far;
}

template <class Element, class Real>
TC_DEVICE Real tanh_for(Real x) {
  if constexpr (sizeof(Element) == 2) {
    return precise_tanh(x);
  } else {
    return tanh(x);
  }
}

// A bit for each of the thread's first 32 columns that is below `limit`.
TC_DEVICE u32 bits_below(int limit) {
  const u32 distance = max(limit - 2 * quad_lane(), 0);
  const u32 count = distance / 8 * 2 + lesser(distance % 8, 2u);
  return count < 32 ? (1u << count) - 1 : ~0u;
}

// The same for those that a tc.Mask shows. `at` gives a column's Position.
template <int kColumns, class Rule, class At>
TC_DEVICE u32 bits_shown(const Rule& rule, At at) {
  u32 bits = 0;
#pragma unroll
  for (int c = 0; c < kColumns; ++c) {
    if (rule.shows(at(own_column(c)))) bits |= 1u << c;
  }
  return bits;
}

// A product, scaled and capped.
template <class Config, class AnyProblem, class Real>
TC_DEVICE Real capped(const AnyProblem& p, Real product) {
  if constexpr (!Config::kCaps) {
    return product * p.scale;
  } else {
    return p.softcap * tanh_for<typename Config::Element>(product * (p.scale / p.softcap));
  }
}

template <class Config>
struct Mask {
  using Real = typename Problem<Config>::Real;
  using Scores = Fragments<Real, Config::kSlabs, Config::kBlockN>;
  static constexpr int kRows = Scores::kRows, kColumns = Scores::kColumns;
  static constexpr bool kHasBits = Config::kMask == MaskKind::kBits;
  static constexpr bool kHasRule = Config::kMask == MaskKind::kRule;
  static_assert(!Config::kListsSteps || kColumns <= 32);

  const Problem<Config>& p;
  const Work& work;
  int first_row;              // the warp's
  int clear_low, clear_high;  // steps that start from one to the other lie inside every range
  const typename Config::MaskElement* lines[kRows];
  u32 bits[kRows];
  Draws draws[kRows];
  Real key_scale;
  Walk<Config> walk;

  // What is left for the softmax, which folds a plain scale into its FMA.
  static TC_DEVICE Real remaining_scale(const Problem<Config>& p) {
    return Config::kScalesFirst ? Real(1) : p.scale;
  }

  static TC_DEVICE Real score_of(const Problem<Config>& p, Real product, Position at) {
    const Real score = capped<Config>(p, product);
    if constexpr (Config::kHasScore) return p.score.value(score, at);
    return score;
  }

  // What the mask adds to one score: -inf if it hides the key.
  static TC_DEVICE Real term_of(const Problem<Config>& p, const Work& work, int row, u32 key) {
    if constexpr (Config::kMask == MaskKind::kAdditive) {
      return convert<Real>(p.row_of(p.mask, work, row)[key * p.mask.column_stride]);
    } else if constexpr (kHasBits) {
      const u32 column = key % Config::kBlockN;
      const u32 word = p.row_of(p.mask, work, row)[key / Config::kBlockN * 4 + owner_of(column)];
      return word >> own_index(column) & 1 ? 0 : minus_infinity();
    } else if constexpr (kHasRule) {
      return p.rule.shows(p.position_of(work, row, key)) ? 0 : minus_infinity();
    } else {
      return 0;
    }
  }

  TC_DEVICE Mask(const Problem<Config>& p, const Work& work, int warp_row)
      : p(p), work(work), first_row(work.first_row + warp_row) {
    clear_low = p.first_visible(work, first_row + 8 * kRows - 1);
    clear_high = p.first_hidden(work, first_row) - Config::kBlockN;
    if constexpr (Problem<Config>::kIsFp8) key_scale = p.key_scale.of(p.key_head(work));
    if constexpr (Config::kMask != MaskKind::kNone && !kHasRule) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) lines[r] = p.row_of(p.mask, work, first_row + own_row(r));
    }
    if constexpr (Config::kDrops) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const int row = first_row + own_row(r);
        draws[r] = p.draws_of(work, row).from(p.query_of(row));
      }
    }
  }

  TC_DEVICE int first_key() { return walk.first(p, work); }
  TC_DEVICE int next_key(int key) { return walk.after(p, key); }

  // Called before the product for the keys from `key`. That hides the load of the bits, and a rule
  // has the scores' registers to itself.
  TC_DEVICE void fetch(int key) {
    if constexpr (Config::kListsSteps) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) bits[r] = ~0u;
      if (!walk.is_partial()) return;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        if constexpr (kHasBits) {
          bits[r] = lines[r][u32(key) / Config::kBlockN * 4 + quad_lane()];
        } else {
          const auto at = [&](int column) { return position(r, key + column); };
          bits[r] = bits_shown<kColumns>(p.rule, at);
        }
      }
    }
  }

  TC_DEVICE void apply(Scores& scores, int key) const {
    if constexpr (Problem<Config>::kIsFp8) {
      scores.each([&](Real& score, int) { score *= key_scale; });
    }
    if constexpr (Config::kScalesFirst) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        scores.each_of_row(r, [&](Real& score, int c) {
          score = score_of(p, score, position(r, key + own_column(c)));
        });
      }
    }

    const bool is_clear = key >= clear_low && key <= clear_high;
    if constexpr (Config::kMask == MaskKind::kAdditive) add_mask(scores, key, is_clear);
    if (is_clear && !walk.is_partial()) return;
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int first = 0; first < kColumns; first += 32) {
        u32 visible = Config::kListsSteps ? bits[r] : ~0u;
        if (!is_clear) visible &= range_bits(first_row + own_row(r), key + 4 * first);
#pragma unroll
        for (int c = first; c < lesser(first + 32, kColumns); ++c) {
          if (!(visible & 1u << (c - first))) scores(r, c) = minus_infinity();
        }
      }
    }
  }

  // Dropout follows the softmax, whose sums count every weight.
  TC_DEVICE void drop(Scores& weights, int key) const {
    if constexpr (Config::kDrops) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        weights.each_of_row(r, [&](Real& weight, int c) {
          if (!draws[r].keeps(0, key + own_column(c))) weight = 0;
        });
      }
    }
  }

 private:
  TC_DEVICE Position position(int r, int key) const {
    return p.position_of(work, first_row + own_row(r), key);
  }

  TC_DEVICE u32 range_bits(int row, int key) const {
    return bits_below(p.first_hidden(work, row) - key) &
           ~bits_below(p.first_visible(work, row) - key);
  }

  TC_DEVICE void add_mask(Scores& scores, int key, bool is_clear) const {
    const auto add = [](Real& score, Real term) {
      score = term == minus_infinity() ? term : score + term;
    };
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      if (Config::kMaskInPairs && is_clear) {
#pragma unroll
        for (int c = 0; c < kColumns; c += 2) {
          const auto pair = load_vector<2>(lines[r] + key + own_column(c));
          add(scores(r, c), convert<Real>(pair[0]));
          add(scores(r, c + 1), convert<Real>(pair[1]));
        }
      } else {
        scores.each_of_row(r, [&](Real& score, int c) {
          const int column = max(min(key + own_column(c), p.keys - 1), 0);
          add(score, convert<Real>(lines[r][column * p.mask.column_stride]));
        });
      }
    }
  }
};

}  // namespace tc::attention
