// A watched kernel tells the scheduler of each load and store. It is compiled with
// -fsanitize=thread, and these stand in for the sanitizer's library.
#pragma once

#include "cuda/keywords.h"
#include "machine.h"

#if TC_WATCHED

#define TC_UNCHECKED __attribute__((no_sanitize("thread", "alignment", "bounds")))
#define TC_HOOK extern "C" __attribute__((noinline, used)) TC_UNCHECKED

namespace tc::sim {

// A thread's own stack is of no interest, and nothing else is mapped near it.
[[gnu::always_inline]] TC_UNCHECKED inline bool is_own(const void* address) {
  char local;
  return u64(address) - u64(&local) < kStackBytes;
}

[[gnu::always_inline]] TC_UNCHECKED inline bool is_in_window(const void* address, u64 bytes,
                                                             bool writes, const void* code) {
  const Window& window = windows[writes][u64(code) / 4 % kWindows];
  return u64(address) >= window.start && u64(address) < window.end &&
         bytes <= window.end - u64(address);
}

}  // namespace tc::sim

#define TC_DEFINE_HOOK(name, parameters, bytes, report, may_skip, writes)        \
  TC_HOOK void name parameters {                                                 \
    const void* code = __builtin_return_address(0);                              \
    if (may_skip && tc::sim::is_in_window(address, bytes, writes, code)) return; \
    if (!tc::sim::is_own(address)) tc::sim::report(address, bytes, code);        \
  }
#define TC_DEFINE_HOOKS(form, bytes, report, may_skip)                                       \
  TC_DEFINE_HOOK(__tsan_##form##read##bytes, (void* address), bytes, report##read, may_skip, \
                 false)                                                                      \
  TC_DEFINE_HOOK(__tsan_##form##write##bytes, (void* address), bytes, report##write, may_skip, true)
#ifdef __clang__
#define TC_DEFINE_UNALIGNED(bytes)                       \
  TC_DEFINE_HOOKS(unaligned_, bytes, watch_range_, true) \
  TC_DEFINE_HOOKS(unaligned_volatile_, bytes, watch_volatile_, false)
#else
#define TC_DEFINE_UNALIGNED(bytes)
#endif
#define TC_DEFINE_WIDTH(bytes)                              \
  TC_DEFINE_HOOKS(, bytes, watch_, true)                    \
  TC_DEFINE_HOOKS(volatile_, bytes, watch_volatile_, false) \
  TC_DEFINE_UNALIGNED(bytes)

TC_DEFINE_WIDTH(1)
TC_DEFINE_WIDTH(2)
TC_DEFINE_WIDTH(4)
TC_DEFINE_WIDTH(8)
TC_DEFINE_WIDTH(16)
TC_DEFINE_HOOK(__tsan_read_range, (void* address, long bytes), bytes, watch_range_read, true, false)
TC_DEFINE_HOOK(__tsan_write_range, (void* address, long bytes), bytes, watch_range_write, true,
               true)
TC_HOOK void __tsan_init() {}
TC_HOOK void __tsan_vptr_update(void*, void*) {}
TC_HOOK void __tsan_vptr_read(void*) {}
#undef TC_DEFINE_WIDTH
#undef TC_DEFINE_UNALIGNED
#undef TC_DEFINE_HOOKS
#undef TC_DEFINE_HOOK

#ifdef __clang__
TC_HOOK void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return tc::sim::watch_copy(to, from, bytes, __builtin_return_address(0));
}
TC_HOOK void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  return tc::sim::watch_copy(to, from, bytes, __builtin_return_address(0));
}
TC_HOOK void* __tsan_memset(void* to, int byte, size_t bytes) {
  return tc::sim::watch_fill(to, byte, bytes, __builtin_return_address(0));
}
#else
// GCC leaves these to the library, unless they become one load and one store.
extern "C" [[gnu::always_inline, gnu::gnu_inline]] inline void* memcpy(void* to, const void* from,
                                                                       size_t bytes) noexcept {
  if (__builtin_constant_p(bytes) && bytes <= 8 && (bytes & (bytes - 1)) == 0) {
    return __builtin___memcpy_chk(to, from, bytes, -1);
  }
  return tc::sim::watch_copy(to, from, bytes, nullptr);
}
extern "C" [[gnu::always_inline, gnu::gnu_inline]] inline void* memset(void* to, int byte,
                                                                       size_t bytes) noexcept {
  return tc::sim::watch_fill(to, byte, bytes, nullptr);
}
#endif

// A launch that is run a second time must not print twice.
TC_HOOK int __wrap_printf(const char* format, ...) {
  __builtin_va_list values;
  __builtin_va_start(values, format);
  const int count = tc::sim::print(format, values);
  __builtin_va_end(values);
  return count;
}
#undef TC_HOOK
#undef TC_UNCHECKED

#endif
