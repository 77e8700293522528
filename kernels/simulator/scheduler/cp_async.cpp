// cp.async. Its target is NaN from the issue until the wait that covers it.
#include "watch.h"

namespace tc::sim {

void cp_async(void* target, const void* source, int bytes, int source_bytes, Site site) {
  if (source_bytes < 0 || source_bytes > bytes) {
    fault(kIllegalInstruction, site, "cp.async reads 0 to %d bytes, not %d", bytes, source_bytes);
  }
  check_shared(target, bytes, bytes, "the target of cp.async", site);
  check_alignment(uintptr_t(source), bytes, "the source of cp.async", site);
  AsyncCopy copy{static_cast<u8*>(target), bytes, {}, site};
  if (launch.watched) watch_access(source, source_bytes, Kind::kRead, site);
  if (launch.counts)
    count_access(*running, offset_in(running_block(), target), bytes, bytes, true, place_of(site));
  if (launch.races)
    watch_copy_target(running_block(), target, bytes, start_copy(observer.agent, site));
  if (source_bytes) memcpy(copy.bytes, source, source_bytes);
  memset(target, kPoison, bytes);
  running->copies.push(copy);
}

void cp_async_commit() { running->copies.commit(); }

void cp_async_wait(int pending) {
  auto& copies = running->copies;
  const size_t count = copies.due(pending);
  for (size_t i = 0; i < count; ++i) memcpy(copies[i].target, copies[i].bytes, copies[i].size);
  for (size_t i = 0; launch.races && i < count; ++i) {
    land_copy(running_block(), copies[i].target, copies[i].size,
              start_copy(observer.agent, copies[i].site));
  }
  copies.pop(count);
}

}  // namespace tc::sim
