// Comes before a tc.Kernel, which may use more of CUDA than our own kernels do.
#pragma once

#include "cuda/intrinsics.h"
#include "cuda/rare_intrinsics.h"
#include "cuda/vectors.h"
#include "prelude.h"

// tensorcraft/runtime/_simulator/_user_kernel.py puts these two where no macro could reach.

// Left undefined, such a variable belongs to no thread-local segment of the kernel's, which tells
// the scheduler to answer with the dynamic shared memory.
#define TC_EXTERN_SHARED extern __attribute__((weak))

// Only a call that the kernel can reach is an error.
[[gnu::error(
    "inline PTX does not run on the simulator; use a GPU, call a wrapper from core/ptx/, or give "
    "plain C++ under #ifdef TC_SIMULATOR")]] void
tc_inline_ptx();
#define TC_INLINE_PTX(...) tc_inline_ptx()
