// Turns a warp's products into weights, and then dP into dS. Its 16 rows are owned lines, and its
// kPart columns streamed ones.
//
// A weight costs an FMA and an exp2, and dS a subtraction and a multiplication. What is hidden is
// replaced, not multiplied by zero, so a NaN there does no harm.
#pragma once

#include "attention/backward/problem.cuh"
#include "attention/mask.cuh"

namespace tc::attention::backward {

// One score.
template <class Config>
struct Score {
  using Real = typename Problem<Config>::Real;
  static constexpr bool kChangesScores = Problem<Config>::kChangesScores;
  // Otherwise the scale folds into the FMA.
  static constexpr bool kScalesFirst = Config::kCaps || kChangesScores;

  Real exponent;  // log2 of its weight
  Real slope;     // of the cap and the tc.Score

  static TC_DEVICE Score of(const Problem<Config>& p, Real product, Real term,
                            const Note<Real>& note, Position at) {
    if constexpr (!kScalesFirst) return {fma(product, p.scale * Real(kLog2E), -note.offset), 1};
    Real score = product * p.scale, slope = 1;
    if constexpr (Config::kCaps) {
      const Real share = tanh_for<typename Config::Element>(product * (p.scale / p.softcap));
      score = p.softcap * share;
      slope = 1 - share * share;
    }
    if constexpr (Config::kScoreHasSlope) slope *= p.score.slope(score, at);
    if constexpr (Config::kHasScore) score = p.score.value(score, at);
    if constexpr (!kChangesScores) return {(score - note.offset) * Real(kLog2E), slope};
    if constexpr (Problem<Config>::kAddsMask) score += term;
    const Real exponent = fma(score - note.offset, Real(kLog2E), -note.correction);
    return {term == minus_infinity() ? term : exponent, slope};
  }
};

// Without kToProducts, dS is the gradient of the final scores, which is the mask's too.
template <class Config, bool kToProducts = true>
struct Scorer {
  using Real = typename Problem<Config>::Real;
  using Notes = typename Problem<Config>::Notes;
  using Scores = Fragments<Real, 1, Config::kPart>;
  static constexpr int kColumns = Scores::kColumns;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys, kHasBits = Config::kMask == MaskKind::kBits;
  static constexpr bool kHasRule = Config::kMask == MaskKind::kRule;
  static constexpr bool kHasSignedSlope = Config::kScoreHasSlope && kToProducts;
  static_assert(kColumns <= 32);

  // kPart streamed lines.
  struct Part {
    int first, query_head;
    const Notes* notes;  // theirs, if they are queries
    bool is_clear;       // every row's range holds them all
    bool is_partial;     // `bits` hide some
    u32 bits[2];
  };

  const Problem<Config>& p;
  const Work& work;
  int first_row;
  int clear_low, clear_high;
  Note<Real> row_notes[2];  // if queries are owned
  u64 seed;
  Real boost;

  TC_DEVICE Scorer(const Problem<Config>& p, const Work& work, int warp_row)
      : p(p), work(work), first_row(work.first + warp_row) {
    const Band band = p.template band<kOwnsKeys>(work.sequence);
    clear_low = band.first_visible(first_row + 15);
    clear_high = exists(first_row) && exists(first_row + 15) ? band.first_hidden(first_row) : 0;
    clear_high -= Config::kPart;
    if constexpr (!kOwnsKeys) {
#pragma unroll
      for (int r = 0; r < 2; ++r) row_notes[r] = p.note(work.sequence, work.head, nearest_row(r));
    }
    if constexpr (Config::kDrops) seed = p.dropout.read_seed(), boost = p.dropout.boost();
  }

  // Called before the products, which hide the load of the bits.
  TC_DEVICE Part fetch(Step step, int offset, const Notes* step_notes) const {
    const int first = step.first + offset;
    Part part = {first,
                 kOwnsKeys ? step.head : work.head,
                 kOwnsKeys ? step_notes + offset / 2 : nullptr,
                 first >= clear_low && first <= clear_high,
                 (kHasBits || kHasRule) && step.is_partial,
                 {~0u, ~0u}};
    if (!part.is_partial) return part;
    if constexpr (kHasRule) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        part.bits[r] =
            bits_shown<kColumns>(p.rule, [&](int column) { return position(part, r, column); });
      }
    } else if constexpr (kHasBits) {
      const int count = kOwnsKeys ? p.queries : p.keys;
      const i64 word = u32(min(first, count - 1)) / Config::kPart * 4 * p.mask_bits.column_stride;
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const u32* line = p.mask_bits.row(work.sequence.batch, part.query_head, nearest_row(r));
        part.bits[r] = line[word + quad_lane()];
      }
    }
    return part;
  }

  // Returns the weights that dropout has left. `scores` become what `differentiate` multiplies by:
  // each weight times its slope, and negated if it was dropped, unless the slope has a sign.
  TC_DEVICE Scores weigh(Scores& scores, const Part& part) const {
    Scores weights;
    each([&](int r, int c) {
      const auto score = Score<Config>::of(p, scores(r, c), term(part, r, c), note(part, r, c),
                                           position(part, r, own_column(c)));
      weights(r, c) = score.exponent;
      scores(r, c) = score.slope;
    });
    if (part.is_partial || !part.is_clear) hide(weights, part);
    Draws draws;
    if constexpr (Config::kDrops)
      draws = p.dropout.draws(seed, work.sequence.batch, part.query_head);
    each([&](int r, int c) {
      Real &weight = weights(r, c), &factor = scores(r, c);
      weight = power_of_two(weight);
      if constexpr (kHasSignedSlope) {
        factor = weight != 0 ? weight * factor : 0;
      } else {
        factor = Config::kCaps && kToProducts && weight != 0 ? weight * fabs(factor) : weight;
      }
      if constexpr (Config::kDrops) {
        const Position at = position(part, r, own_column(c));
        const bool is_kept = draws.keeps(at.query, at.key);
        factor = is_kept || kHasSignedSlope ? factor : -factor;
        weight = is_kept ? weight : 0;
      }
    });
    return weights;
  }

  // Turns dP into dS.
  TC_DEVICE void differentiate(Scores& slopes, Scores& factors, const Part& part) const {
    each([&](int r, int c) {
      Real& slope = slopes(r, c);
      if constexpr (Config::kDrops && kHasSignedSlope) {
        const Position at = position(part, r, own_column(c));
        const Draws draws = p.dropout.draws(seed, at.batch, at.head);
        slope = draws.keeps(at.query, at.key) ? slope * boost : 0;
      } else if constexpr (Config::kDrops) {
        slope = factors(r, c) > 0 ? slope * boost : 0;
      }
      slope -= note(part, r, c).delta;
    });
    if (Problem<Config>::kChangesScores || part.is_partial || !part.is_clear) {
      each([&](int r, int c) { slopes(r, c) = factors(r, c) == 0 ? 0 : slopes(r, c); });
    }
    each([&](int r, int c) {
      slopes(r, c) *= Config::kDrops && !kHasSignedSlope ? fabs(factors(r, c)) : factors(r, c);
    });
  }

 private:
  template <class Visit>
  static TC_DEVICE void each(Visit visit) {
#pragma unroll
    for (int c = 0; c < kColumns; ++c) {
#pragma unroll
      for (int r = 0; r < 2; ++r) visit(r, c);
    }
  }

  TC_DEVICE int own_count() const { return kOwnsKeys ? work.sequence.keys : work.sequence.queries; }
  TC_DEVICE bool exists(int row) const { return u32(row) < u32(own_count()); }
  TC_DEVICE int nearest_row(int r) const {
    return max(min(first_row + own_row(r), own_count() - 1), 0);
  }

  TC_DEVICE Position position(const Part& part, int r, int column) const {
    const int own = first_row + own_row(r), other = part.first + column;
    return {work.sequence.batch, part.query_head, kOwnsKeys ? other : own, kOwnsKeys ? own : other};
  }

  TC_DEVICE Note<Real> note(const Part& part, int r, int c) const {
    if constexpr (kOwnsKeys) return part.notes[c / 2 * 4 + quad_lane()].get(c % 2);
    return row_notes[r];
  }

  TC_DEVICE Real term(const Part& part, int r, int c) const {
    if constexpr (!Problem<Config>::kAddsMask) return 0;
    const int batch = work.sequence.batch, row = nearest_row(r);
    const int column = min(part.first + own_column(c), (kOwnsKeys ? p.queries : p.keys) - 1);
    return p.term({batch, part.query_head, kOwnsKeys ? column : row, kOwnsKeys ? row : column});
  }

  TC_DEVICE void hide(Scores& exponents, const Part& part) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      u32 visible = kHasBits || kHasRule ? part.bits[r] : ~0u;
      if (!part.is_clear) {
        const Band band = p.template band<kOwnsKeys>(work.sequence);
        const int row = first_row + own_row(r);
        const int end = exists(row) ? max(band.first_hidden(row), 0) : 0;
        visible &= bits_below(end - part.first) & ~bits_below(band.first_visible(row) - part.first);
      }
      exponents.each_of_row(r, [&](Real& x, int c) {
        if (!(visible & 1u << c)) x = minus_infinity();
      });
    }
  }
};

}  // namespace tc::attention::backward
