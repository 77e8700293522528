// Comes before a kernel that includes one of CUDA's own headers. Those include CUDA's 16-bit
// floats, so such a kernel has them in place of ours.
#pragma once

#include "compat/signature.cuh"

#define TC_HAS_TOOLKIT

#define TC_NARROW(Type, Stored) \
  struct Type;                  \
  template <>                   \
  struct tc::compat::ElementOf<Type, false> : tc::compat::ElementOf<tc::Stored> {};
TC_NARROW(__half, Half)
TC_NARROW(__half2, Half)
TC_NARROW(__nv_bfloat16, BFloat16)
TC_NARROW(__nv_bfloat162, BFloat16)
TC_NARROW(__nv_fp8_e4m3, E4M3)
TC_NARROW(__nv_fp8_e5m2, E5M2)
#undef TC_NARROW
