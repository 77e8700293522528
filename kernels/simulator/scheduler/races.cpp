// Two accesses to a byte race if one writes, they are not both atomic, and neither happens before
// the other.
#include "races.h"

#include <cstdio>

namespace tc::sim {
namespace {

// A race that the thread's next step may yet show to be harmless.
struct Suspicion {
  Record earlier, later;
  const Shadow* shadow;
  u64 offset;
  u32 bytes;
  u8 before[16];
};
std::vector<Suspicion> suspicions;

bool is_strong(Kind kind) { return kind >= Kind::kVolatileRead; }
bool is_store(Kind kind) { return kind == Kind::kWrite || kind == Kind::kVolatileWrite; }

void describe(char (&text)[1024], const Record& record) {
  static constexpr const char* kKinds[] = {"a read",
                                           "a write",
                                           "a write",
                                           "an asynchronous read",
                                           "an asynchronous write",
                                           "a volatile read",
                                           "a volatile write",
                                           "an atomic update"};
  u32 block = record.agent >> kBlockShift, thread = record.agent % (1 << kThreadBits);
  if (record.agent >> kThreadBits & 1) {
    block = block - block % launch.cluster + record.issuer / threads_per_block();
    thread = record.issuer % threads_per_block();
  }
  const Index b = unflatten(block, gridDim), t = unflatten(thread, blockDim);
  const Site site = site_of(record.place);
  snprintf(text, sizeof(text), "%s at %s:%d, in block (%u, %u, %u), thread (%u, %u, %u)",
           kKinds[int(record.kind)], site.file, site.line, b.x, b.y, b.z, t.x, t.y, t.z);
}

[[noreturn]] void report_race(const Shadow& shadow, u64 offset, const Record& earlier,
                              const Record& later) {
  char first[1024], second[1024];
  describe(first, earlier);
  describe(second, later);
  running = nullptr;
  if (shadow.space == kSharedSpace) {
    fault(kLaunchFailed, {}, "a race at byte %llu of shared memory: nothing orders %s, and %s",
          offset, first, second);
  }
  if (shadow.space == kGlobalSpace) blame_address(shadow.start + offset);
  fault(kLaunchFailed, {}, "a race in %s: nothing orders %s, and %s", shadow.space, first, second);
}

[[gnu::always_inline]] inline bool is_ordered(const Record& record) {
  return is_plainly_ordered(record) || is_known(record.agent, record.time);
}

// Whether two accesses that nothing orders are fine all the same.
bool is_allowed(const Record& earlier, const Record& access, const Cell& cell, const u8* address) {
  if (!is_strong(earlier.kind)) return false;
  // A flag's value, once seen, is in the past, though it was written after the fence.
  if (writes(earlier.kind) && has_seen_flag(address, earlier.time)) return true;
  // So are the atomics before one's own: the last to take a ticket may reset the counter.
  const Record& newest = cell.updates[1];
  if (earlier.kind == Kind::kAtomic && is_store(access.kind) && newest.kind == Kind::kAtomic &&
      is_ordered(newest)) {
    return true;
  }
  if (!is_strong(access.kind)) return false;
  if (earlier.kind == Kind::kAtomic || access.kind == Kind::kAtomic) return true;
  // Volatile may poll another warp. It neither makes an update atomic nor keeps lanes in step.
  return writes(earlier.kind) != writes(access.kind) && (earlier.agent ^ access.agent) >> kWarpBits;
}

// For two accesses that nothing orders. Returns whether they are rival stores, which both stay on
// record.
bool examine(const Record& earlier, const Record& access, const Cell& cell, const Shadow& shadow,
             u64 offset, u32 bytes) {
  if (is_allowed(earlier, access, cell, shadow.start + offset)) return false;
  const bool may_store_same_value = is_store(earlier.kind) && is_store(access.kind);
  const bool may_seed_swap = earlier.kind == Kind::kAtomic && access.kind == Kind::kRead;
  if (!may_store_same_value && !may_seed_swap) report_race(shadow, offset, earlier, access);
  suspicions.push_back({earlier, access, &shadow, offset, bytes});
  memcpy(suspicions.back().before, shadow.start + offset, bytes);
  return may_store_same_value;
}

}  // namespace

void check_race(Shadow& shadow, u64 offset, u64 bytes, const Record& access) {
  const bool is_write = writes(access.kind);
  if (is_write) settle_suspicions();
  shadow.for_each_cell(offset, bytes, [&](Cell& cell, u64 at, u32 width) {
    bool has_rival = false;
    const auto check = [&](const Record& earlier) {
      if (!is_ordered(earlier)) has_rival |= examine(earlier, access, cell, shadow, at, width);
    };
    check(cell.store);
    if (cell.updates[1].time) check(cell.updates[1]), check(cell.updates[0]);
    if (!is_write) return remember(cell.reads, access);
    if (cell.reads[1].time) check(cell.reads[1]), check(cell.reads[0]);
    if (has_rival || is_strong(access.kind)) return remember(cell.updates, access);
    cell = {access};
  });
}

void record_landing(Shadow& shadow, u64 offset, u64 bytes, const Record& access) {
  shadow.for_each_cell(offset, bytes, [&](Cell& cell, u64, u32) { cell.store = access; });
}

// A loop around atomicCAS starts from a plain read, and does not care if that is stale.
void excuse_read_before_swap(Shadow& shadow, u64 offset, u64 bytes) {
  size_t kept = 0;
  for (const Suspicion& s : suspicions) {
    const bool is_seed =
        s.later.kind == Kind::kRead && s.shadow == &shadow && s.offset - offset < bytes;
    if (!is_seed) suspicions[kept++] = s;
  }
  suspicions.resize(kept);
  shadow.for_each_cell(offset, bytes, [&](Cell& cell, u64, u32) {
    for (Record& read : cell.reads) {
      if (read.agent == observer.agent && read.kind == Kind::kRead) read.kind = Kind::kVolatileRead;
    }
  });
}

// A store is reported before it is made, so only later can its value be seen.
void settle_suspicions() {
  for (const Suspicion& s : suspicions) {
    if (s.later.kind == Kind::kRead || memcmp(s.before, s.shadow->start + s.offset, s.bytes)) {
      report_race(*s.shadow, s.offset, s.earlier, s.later);
    }
  }
  suspicions.clear();
}

void forget_suspicions() { suspicions.clear(); }

}  // namespace tc::sim
