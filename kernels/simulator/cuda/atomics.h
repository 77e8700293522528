// One thread runs at a time, so a plain update is atomic.
#pragma once

#include "machine.h"

namespace tc::sim {

// Takes T from the pointer alone, so that atomicAdd(unsigned*, 1) converts as CUDA's overloads do.
template <class T>
struct Pointee {
  using Type = T;
};

template <class T, class Update>
T update_atomically(T* address, bool compares, Update update) {
#if TC_WATCHED
  T old;
  begin_atomic(&old, address, sizeof(T));
  const T updated = update(old);
  end_atomic(address, &updated, sizeof(T), compares);
#else
  const T old = *address;
  *address = update(old);
#endif
  return old;
}

}  // namespace tc::sim

#define TC_DEFINE_ATOMIC(name, updated)                                                     \
  template <class T>                                                                        \
  T name(T* address, typename tc::sim::Pointee<T>::Type value) {                            \
    return tc::sim::update_atomically(address, false, [=](T old) -> T { return updated; }); \
  }

TC_DEFINE_ATOMIC(atomicAdd, old + value)
TC_DEFINE_ATOMIC(atomicSub, old - value)
TC_DEFINE_ATOMIC(atomicExch, value)
TC_DEFINE_ATOMIC(atomicMin, value < old ? value : old)
TC_DEFINE_ATOMIC(atomicMax, value > old ? value : old)
TC_DEFINE_ATOMIC(atomicAnd, (old & value))
TC_DEFINE_ATOMIC(atomicOr, old | value)
TC_DEFINE_ATOMIC(atomicXor, old ^ value)
TC_DEFINE_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
TC_DEFINE_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
#undef TC_DEFINE_ATOMIC

template <class T>
T atomicCAS(T* address, typename tc::sim::Pointee<T>::Type expected,
            typename tc::sim::Pointee<T>::Type value) {
  return tc::sim::update_atomically(address, true,
                                    [=](T old) { return old == expected ? value : old; });
}
