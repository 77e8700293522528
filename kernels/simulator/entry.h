// Describes a kernel to the scheduler, which passes its arguments as cuLaunchKernel does.
#pragma once

#include "machine.h"

namespace tc::sim {

template <int... kIndices>
struct Indices {};
template <int kCount, int... kIndices>
struct CountTo : CountTo<kCount - 1, kCount - 1, kIndices...> {};
template <int... kIndices>
struct CountTo<0, kIndices...> : Indices<kIndices...> {};

template <auto kKernel>
struct Signature;

template <class... Parameters, void (*kKernel)(Parameters...)>
struct Signature<kKernel> {
  static constexpr int kBytes[] = {sizeof(Parameters)..., 0};

  template <int... kIndices>
  static void unpack(void** arguments, Indices<kIndices...>) {
    kKernel(*static_cast<Parameters*>(arguments[kIndices])...);
  }
#if TC_WATCHED
  // With everything inlined, as on a GPU, each access has the line of the call that led to it.
  [[gnu::flatten]]
#endif
  static void call(void** arguments) {
    unpack(arguments, CountTo<sizeof...(Parameters)>{});
  }

  static constexpr Entry entry(int max_threads, int cluster) {
    return {call, kBytes, sizeof...(Parameters), max_threads, cluster};
  }
};

// These take the arguments of __launch_bounds__ and __cluster_dims__.
constexpr int launch_bounds(int threads = 0, int = 0, int = 0) { return threads; }
constexpr int cluster_dims(int x = 0, int y = 1, int z = 1) { return y * z == 1 ? x : -1; }

}  // namespace tc::sim
