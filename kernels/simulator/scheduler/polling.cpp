// Loops that wait on memory, with volatile reads or atomics. A thread that keeps coming back to one
// address gives way, which is harmless if it was not waiting after all.
#include "watch.h"

namespace tc::sim {
namespace {

constexpr u32 kPollsInTurn = 16;
// A loop may poll several addresses. The one that is watched for is changed this often.
constexpr u32 kPollsPerAddress = 1024;
constexpr u64 kMostFruitlessTurns = 1 << 22;

u64 signals;  // writes that a poll may be waiting for, and exits

bool has_polling_threads() {
  for (const Warp& warp : cluster.warps) {
    if (warp.polling) return true;
  }
  return false;
}

}  // namespace

void note_poll(const void* address, Site site) {
  Thread& thread = *running;
  if (thread.polls++ % kPollsPerAddress == 0) {
    thread.polled = address;
    thread.repeats = 0;
  }
  if (address != thread.polled || ++thread.repeats % kPollsInTurn) return;
  // Plain accesses are a sign of work, and open windows would hide them.
  if (++fruitless_turns == kMostFruitlessTurns / 2) close_windows();
  thread.warp->polling |= 1u << lane;
  suspend("a loop that waits on memory", site);
}

void note_signal() {
  ++signals;
  fruitless_turns = 0;
}

// Called when no thread of the cluster can run.
bool wake_polling_threads() {
  if (!has_polling_threads() || fruitless_turns > kMostFruitlessTurns) return false;
  if (cluster.signals_heard == signals) set_cluster_aside();
  cluster.signals_heard = signals;
  for (Warp& warp : cluster.warps) {
    warp.runnable |= warp.polling;
    warp.polling = 0;
  }
  return true;
}

void forget_polls() { signals = fruitless_turns = 0; }

}  // namespace tc::sim
