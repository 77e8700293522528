// A watched kernel tells the scheduler of each load and store. It is compiled with
// -fsanitize=thread, and these stand in for the sanitizer's library.
#pragma once

#include "cuda/keywords.h"
#include "machine.h"

#if TC_WATCHED

#define TC_HOOK extern "C" [[gnu::no_sanitize_thread, gnu::noinline, gnu::used]]

// A thread's own stack is of no interest, and nothing else is mapped near it.
#define TC_DEFINE_HOOK(name, parameters, bytes, report)                          \
  TC_HOOK void name parameters {                                                 \
    char local;                                                                  \
    if (size_t(address) - size_t(&local) < tc::sim::kStackBytes) return;         \
    tc::sim::report(address, bytes, __builtin_return_address(0));                \
  }
#define TC_DEFINE_HOOKS(form, bytes, on_read, on_write)                           \
  TC_DEFINE_HOOK(__tsan_##form##read##bytes, (void* address), bytes, on_read) \
  TC_DEFINE_HOOK(__tsan_##form##write##bytes, (void* address), bytes, on_write)
#define TC_DEFINE_WIDTH(bytes)                                \
  TC_DEFINE_HOOKS(, bytes, watch_read, watch_write)           \
  TC_DEFINE_HOOKS(unaligned_, bytes, watch_read, watch_write) \
  TC_DEFINE_HOOKS(volatile_, bytes, watch_volatile_read, watch_volatile_write)

TC_DEFINE_WIDTH(1)
TC_DEFINE_WIDTH(2)
TC_DEFINE_WIDTH(4)
TC_DEFINE_WIDTH(8)
TC_DEFINE_WIDTH(16)
TC_DEFINE_HOOK(__tsan_read_range, (void* address, long bytes), bytes, watch_read)
TC_DEFINE_HOOK(__tsan_write_range, (void* address, long bytes), bytes, watch_write)
TC_HOOK void __tsan_init() {}
TC_HOOK void __tsan_vptr_update(void*, void*) {}
TC_HOOK void __tsan_vptr_read(void*) {}
#undef TC_DEFINE_WIDTH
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

#endif
