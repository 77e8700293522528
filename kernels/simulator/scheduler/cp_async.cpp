// cp.async. Its target is NaN from the issue until the wait that covers it.
#include "state.h"

namespace tc::sim {

void cp_async(void* target, const void* source, int bytes, int source_bytes, Site site) {
  if (source_bytes < 0 || source_bytes > bytes) {
    fault(kIllegalInstruction, site, "cp.async reads 0 to %d bytes, not %d", bytes, source_bytes);
  }
  check_shared(target, bytes, bytes, "the target of cp.async", site);
  check_alignment(uintptr_t(source), bytes, "the source of cp.async", site);
  AsyncCopy copy{static_cast<u8*>(target), bytes, {}};
  if (source_bytes) memcpy(copy.bytes, source, source_bytes);
  memset(target, kPoison, bytes);
  running->copies.push(copy);
}

void cp_async_commit() { running->copies.commit(); }

void cp_async_wait(int pending) {
  auto& copies = running->copies;
  const size_t count = copies.due(pending);
  for (size_t i = 0; i < count; ++i) memcpy(copies[i].target, copies[i].bytes, copies[i].size);
  copies.pop(count);
}

}  // namespace tc::sim
