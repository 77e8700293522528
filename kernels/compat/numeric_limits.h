// Stands in for <limits>.
#pragma once

#include "compat/limits.h"
#include "compat/math.h"

namespace std {

template <class Type>
struct numeric_limits;
template <class Type>
struct numeric_limits<const Type> : numeric_limits<Type> {};

#define TC_VALUE(Type, name, value) \
  __device__ static constexpr Type name() { return value; }
#define TC_INTEGER_LIMITS(Type)                                                \
  template <>                                                                  \
  struct numeric_limits<Type> {                                                \
    static constexpr bool is_integer = true, is_signed = (Type) - 1 < (Type)1; \
    static constexpr bool has_infinity = false;                                \
    static constexpr int digits = 8 * sizeof(Type) - is_signed;                \
    TC_VALUE(Type, max, ~0ull >> (64 - digits))                                \
    TC_VALUE(Type, min, is_signed ? -1 - max() : 0)                            \
    TC_VALUE(Type, lowest, min())                                              \
  };
#define TC_FLOAT_LIMITS(Type, PREFIX, bits)                                          \
  template <>                                                                        \
  struct numeric_limits<Type> {                                                      \
    static constexpr bool is_integer = false, is_signed = true, has_infinity = true; \
    static constexpr int digits = bits;                                              \
    TC_VALUE(Type, max, PREFIX##_MAX)                                                \
    TC_VALUE(Type, min, PREFIX##_MIN)                                                \
    TC_VALUE(Type, lowest, -PREFIX##_MAX)                                            \
    TC_VALUE(Type, epsilon, PREFIX##_EPSILON)                                        \
    TC_VALUE(Type, infinity, INFINITY)                                               \
    TC_VALUE(Type, quiet_NaN, NAN)                                                   \
  };
// clang-format off
TC_INTEGER_LIMITS(char) TC_INTEGER_LIMITS(signed char) TC_INTEGER_LIMITS(unsigned char)
TC_INTEGER_LIMITS(short) TC_INTEGER_LIMITS(unsigned short)
TC_INTEGER_LIMITS(int) TC_INTEGER_LIMITS(unsigned)
TC_INTEGER_LIMITS(long) TC_INTEGER_LIMITS(unsigned long)
TC_INTEGER_LIMITS(long long) TC_INTEGER_LIMITS(unsigned long long)
TC_FLOAT_LIMITS(float, FLT, 24) TC_FLOAT_LIMITS(double, DBL, 53)
#undef TC_FLOAT_LIMITS
#undef TC_INTEGER_LIMITS
#undef TC_VALUE

}  // namespace std
// clang-format on
