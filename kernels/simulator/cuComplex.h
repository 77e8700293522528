// Stands in for <cuComplex.h>. A GPU gets CUDA's own header.
#pragma once

#include "cuda/math.h"
#include "cuda/vectors.h"

// clang-format off
#define TC_COMPLEX(Z, Real, f)                                                                  \
  typedef Real##2 Z;                                                                            \
  inline Z make_##Z(Real real, Real imaginary) { return {real, imaginary}; }                    \
  inline Real cuCreal##f(Z a) { return a.x; }                                                   \
  inline Real cuCimag##f(Z a) { return a.y; }                                                   \
  inline Real cuCabs##f(Z a) { return hypot(a.x, a.y); }                                        \
  inline Z cuConj##f(Z a) { return {a.x, -a.y}; }                                               \
  inline Z cuCadd##f(Z a, Z b) { return {a.x + b.x, a.y + b.y}; }                               \
  inline Z cuCsub##f(Z a, Z b) { return {a.x - b.x, a.y - b.y}; }                               \
  inline Z cuCmul##f(Z a, Z b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }       \
  inline Z cuCfma##f(Z a, Z b, Z c) { return cuCadd##f(cuCmul##f(a, b), c); }                   \
  inline Z cuCdiv##f(Z a, Z b) {                                                                \
    const Real size = cuCabs##f(b);                                                             \
    return cuCmul##f({a.x / size, a.y / size}, {b.x / size, -b.y / size});                      \
  }
TC_COMPLEX(cuFloatComplex, float, f)
TC_COMPLEX(cuDoubleComplex, double, )
#undef TC_COMPLEX
// clang-format on

typedef cuFloatComplex cuComplex;
inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
