// Computes dS again, for the gradients of what is added to the scores. Rows are queries.
#pragma once

#include "attention/backward/scorer.cuh"

namespace tc::attention::backward {

// Calls visit(first key, products, dS) for each step of `work`'s tile from `begin` to `end`. This
// dS is the gradient of the final scores. Pass is Simple<Config> or Mma<Config>.
template <class Config, class Pass, class Visit>
TC_DEVICE void each_step_of_slopes(const Problem<Config>& p, const Work& work, int begin, int end,
                                   Visit visit) {
  const Sequence& s = work.sequence;
  const Band band = p.template band<false>(s);
  const Scorer<Config, false> scorer(p, work, threadIdx.x / kWarpSize * 16);
  const int key_head = work.head / p.group;
  for (int key = begin; key < end; key += Config::kStep) {
    if (key >= band.first_hidden(work.first + Config::kOwn - 1)) break;
    if (key + Config::kStep <= band.first_visible(work.first)) continue;
    const auto part = scorer.fetch({key, key_head}, 0, nullptr);
    auto products = Pass::template multiply<Config::kSize>(
        p.template qk<false>(s, work.head), work.first, p.template qk<true>(s, key_head), key);
    auto slopes = Pass::template multiply<Config::kValueSize>(
        p.template vg<false>(s, work.head), work.first, p.template vg<true>(s, key_head), key);
    auto factors = products;
    scorer.weigh(factors, part);
    scorer.differentiate(slopes, factors, part);
    visit(key, products, slopes);
  }
}

}  // namespace tc::attention::backward
