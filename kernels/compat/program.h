// Comes before a whole program: what nvcc gives every file, and NVRTC does not.
#pragma once

#include "compat/limits.h"

// Programs test these to choose between old intrinsics and new ones.
#ifndef __CUDACC_VER_MAJOR__
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 0
#endif
#ifndef CUDART_VERSION
#define CUDART_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif
#ifndef CUDA_VERSION
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
#endif

typedef unsigned long ulong;

#ifdef TC_SIMULATOR
#define __managed__
#endif
