#include "views.h"

#include <algorithm>

namespace tc::sim {
namespace {

Time time_among(const std::vector<Stamp>& stamps, Group group) {
  const auto found = std::lower_bound(stamps.begin(), stamps.end(), group,
                                      [](const Stamp& a, Group b) { return a.group < b; });
  return found != stamps.end() && found->group == group ? found->time : 0;
}

// Whether a larger group's stamp says as much.
bool is_implied(Stamp stamp, const std::vector<Stamp>& stamps) {
  if (stamp.group >= group_of_block(0)) return false;
  const bool is_warp = stamp.group >= group_of_warp(0);
  const Agent agent = is_warp ? stamp.group << kWarpBits : stamp.group;
  return stamp.time <= time_among(stamps, group_of_block(agent)) ||
         (!is_warp && stamp.time <= time_among(stamps, group_of_warp(agent)));
}

// The lanes of a warp join the same two views, one after another.
struct Join {
  View a, b, both;
};
constexpr size_t kRememberedJoins = 61;
Join recent_joins[kRememberedJoins];

}  // namespace

Time time_in(const View& view, Group group) { return view ? time_among(*view, group) : 0; }

bool covers(const View& view, Agent agent, Time time) {
  return time < time_in(view, group_of_agent(agent)) ||
         time < time_in(view, group_of_warp(agent)) || time < time_in(view, group_of_block(agent));
}

View Gathering::take() {
  std::sort(views_.begin(), views_.end());
  views_.erase(std::unique(views_.begin(), views_.end()), views_.end());
  View result = views_.size() == 1 ? views_[0] : nullptr;
  if (!stamps_.empty() || views_.size() > 1) {
    for (const View& view : views_) stamps_.insert(stamps_.end(), view->begin(), view->end());
    std::sort(stamps_.begin(), stamps_.end(), [](const Stamp& a, const Stamp& b) {
      return a.group != b.group ? a.group < b.group : a.time > b.time;
    });
    std::vector<Stamp> kept;
    for (size_t i = 0; i < stamps_.size(); ++i) {
      const bool is_latest = i == 0 || stamps_[i - 1].group != stamps_[i].group;
      if (is_latest && !is_implied(stamps_[i], stamps_)) kept.push_back(stamps_[i]);
    }
    const auto same =
        std::find_if(views_.begin(), views_.end(), [&](const View& view) { return *view == kept; });
    result = same != views_.end() ? *same : std::make_shared<std::vector<Stamp>>(std::move(kept));
  }
  views_.clear();
  stamps_.clear();
  return result;
}

View joined(const View& a, const View& b) {
  if (!a || !b || a == b) return a ? a : b;
  Join& join = recent_joins[(size_t(a.get()) + 3 * size_t(b.get())) % kRememberedJoins];
  if (join.a != a || join.b != b) {
    static Gathering gathering;
    gathering.add(a);
    gathering.add(b);
    join = {a, b, gathering.take()};
  }
  return join.both;
}

void forget_joins() { std::fill_n(recent_joins, kRememberedJoins, Join{}); }

}  // namespace tc::sim
