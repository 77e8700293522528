// Checks a kernel's parameter against the planner's idea of it: named fields of 8 bytes each.
#pragma once

namespace tc {

template <int kPlace, class Kernel>
struct ParameterOf;

template <class First, class... Rest>
struct ParameterOf<0, void(First, Rest...)> {
  using Type = First;
};

template <int kPlace, class First, class... Rest>
struct ParameterOf<kPlace, void(First, Rest...)> : ParameterOf<kPlace - 1, void(Rest...)> {};

}  // namespace tc

// NVRTC has no offsetof.
#ifdef __CUDACC_RTC__
#define TC_OFFSET_OF(Struct, field) __INTADDR__(&((Struct*)0)->field)
#else
#define TC_OFFSET_OF(Struct, field) __builtin_offsetof(Struct, field)
#endif

#define TC_CHECK_WORDS(Struct, words) \
  static_assert(sizeof(Struct) == (words ? 8 * words : 1), "the plan gives " #words " words")

#define TC_CHECK_FIELD(Struct, field, word) \
  static_assert(TC_OFFSET_OF(Struct, field) == 8 * word, "the plan has " #field " as word " #word)
