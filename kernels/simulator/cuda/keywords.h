// CUDA's extensions to the language.
#pragma once

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

// A macro cannot tie these to their kernel, so the build reads them from the source.
#define __launch_bounds__(...)
#define __cluster_dims__(...)

// The linker gathers thread-local variables into one segment, and code asks a function for its
// address. The scheduler replaces that function, and answers with the block's shared memory.
#define __shared__ thread_local

using size_t = decltype(sizeof(0));

extern "C" {
void* memcpy(void*, const void*, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
int printf(const char*, ...);
}
