// Vector clocks that stay short: a warp or a block that has synchronized takes one entry.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "machine.h"

namespace tc::sim {

// One clock serves the whole launch. It advances whenever threads synchronize.
using Time = u32;
constexpr Time kInFlight = ~0u;  // of a copy that has not landed, which nothing is ordered after

// What makes an access: a thread, or the copies that complete on one mbarrier. From the top, its
// bits are the block's number, whether it is an mbarrier, and its number in the block.
using Agent = u32;
constexpr int kWarpBits = 5, kThreadBits = 10, kBlockShift = kThreadBits + 1;

// An agent, a warp, a block, or all that has been released through one flag.
using Group = u64;
constexpr Group group_of_agent(Agent agent) { return agent; }
constexpr Group group_of_warp(Agent agent) { return 1ull << 32 | agent >> kWarpBits; }
constexpr Group group_of_block(Agent agent) { return 2ull << 32 | agent >> kThreadBits; }
constexpr Group group_of_flag(u32 number) { return 3ull << 32 | number; }

// What the group did before this time has happened.
struct Stamp {
  Group group;
  Time time;
  bool operator==(const Stamp& other) const { return group == other.group && time == other.time; }
};

// Sorted by group, and never changed, so that threads can share one. Null if empty.
using View = std::shared_ptr<const std::vector<Stamp>>;

// What has happened before a thread's next step, and the parts of that which a fence has covered.
enum Reach { kKnown, kFencedInBlock, kFencedInGrid, kReaches };
using Knowledge = std::array<View, kReaches>;

Time time_in(const View& view, Group group);  // 0 if it has none
bool covers(const View& view, Agent agent, Time time);
View joined(const View& a, const View& b);
void forget_joins();

// Joins many views and stamps at once.
class Gathering {
 public:
  void add(Stamp stamp) { stamps_.push_back(stamp); }
  void add(const View& view) {
    if (view && (views_.empty() || views_.back() != view)) views_.push_back(view);
  }
  View take();  // and starts anew

 private:
  std::vector<View> views_;
  std::vector<Stamp> stamps_;
};

// What the threads that arrive at a barrier bring to it.
struct Meeting {
  Gathering parts[kReaches];

  void add(const Knowledge& knowledge) {
    for (int i = 0; i < kReaches; ++i) parts[i].add(knowledge[i]);
  }
  Knowledge take() { return {parts[0].take(), parts[1].take(), parts[2].take()}; }
};

}  // namespace tc::sim
