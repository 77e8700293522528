// Stands in for <mma.h>: nvcuda::wmma, without its experimental sub-byte types.
#pragma once

#ifdef TC_HAS_TOOLKIT
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#else
#include "compat/cuda_bf16.h"
#endif
#include "core/ptx/compat/fragments.cuh"

// On the simulator, a fault names the caller's line and not one of this file.
#ifdef TC_SIMULATOR
#define TC_AND_SITE , TC_SITE
#define TC_AND_PASS_SITE , site
#else
#define TC_AND_SITE
#define TC_AND_PASS_SITE
#endif

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
namespace precision {
struct tf32;
}
enum layout_t { mem_row_major, mem_col_major };

namespace detail {

// A fragment's element as users see it, and as the instructions name it.
template <class Type>
struct Names {
  using Visible = Type;
  using Stored = Type;
};
template <>
struct Names<__half> {
  using Visible = __half;
  using Stored = tc::Half;
};
template <>
struct Names<__nv_bfloat16> {
  using Visible = __nv_bfloat16;
  using Stored = tc::BFloat16;
};
template <>
struct Names<precision::tf32> {
  using Visible = float;
  using Stored = tc::Tf32;
};

template <class Fragment>
TC_DEVICE auto registers_of(const Fragment& fragment) {
  typename Fragment::Registers registers = {};
  memcpy(&registers, fragment.x, sizeof(fragment.x));
  return registers;
}

}  // namespace detail

template <class Use, int kM, int kN, int kK, class Type, class Layout = void>
struct alignas(8) fragment {
  using element_type = typename detail::Names<Type>::Visible;
  using Stored = typename detail::Names<Type>::Stored;
  using Registers = tc::ptx::FragmentRegisters<Stored>;
  static constexpr char kPart = tc::kSame<Use, matrix_a>   ? 'a'
                                : tc::kSame<Use, matrix_b> ? 'b'
                                                           : 'c';
  using Moves = tc::ptx::FragmentMoves<kPart, kM, kN, kK, Stored>;
  static_assert(
      (kPart == 'c') == tc::kSame<Layout, void>,
      "matrix_a and matrix_b need row_major or col_major, and an accumulator has neither");

  // float16 operands keep Volta's sixteen elements, some of them repeats.
  static constexpr int num_elements =
      kPart != 'c' && tc::kSame<Stored, tc::Half>
          ? 16
          : (kPart == 'b' ? kK : kM) * (kPart == 'a' ? kK : kN) / 32;
  static constexpr int num_storage_elements = num_elements;
  element_type x[num_elements];
};

template <class Fragment>
TC_DEVICE void fill_fragment(Fragment& a, const typename Fragment::element_type& value) {
#pragma unroll
  for (int i = 0; i < Fragment::num_elements; ++i) a.x[i] = value;
}

template <class Use, int kM, int kN, int kK, class Type, class Layout>
TC_DEVICE void load_matrix_sync(fragment<Use, kM, kN, kK, Type, Layout>& a,
                                const typename detail::Names<Type>::Visible* source,
                                unsigned stride TC_AND_SITE) {
  using Fragment = fragment<Use, kM, kN, kK, Type, Layout>;
  static_assert(Fragment::kPart != 'c', "an accumulator needs mem_row_major or mem_col_major");
  typename Fragment::Registers registers;
  Fragment::Moves::template load<tc::kSame<Layout, row_major>>(registers, source,
                                                               stride TC_AND_PASS_SITE);
  memcpy(a.x, &registers, sizeof(a.x));
}

template <int kM, int kN, int kK, class Type>
TC_DEVICE void load_matrix_sync(fragment<accumulator, kM, kN, kK, Type>& c, const Type* source,
                                unsigned stride, layout_t layout TC_AND_SITE) {
  using Fragment = fragment<accumulator, kM, kN, kK, Type>;
  typename Fragment::Registers registers;
  if (layout == mem_row_major) {
    Fragment::Moves::template load<true>(registers, source, stride TC_AND_PASS_SITE);
  } else {
    Fragment::Moves::template load<false>(registers, source, stride TC_AND_PASS_SITE);
  }
  memcpy(c.x, &registers, sizeof(c.x));
}

template <int kM, int kN, int kK, class Type>
TC_DEVICE void store_matrix_sync(Type* target, const fragment<accumulator, kM, kN, kK, Type>& d,
                                 unsigned stride, layout_t layout TC_AND_SITE) {
  using Moves = typename fragment<accumulator, kM, kN, kK, Type>::Moves;
  if (layout == mem_row_major) {
    Moves::template store<true>(target, detail::registers_of(d), stride TC_AND_PASS_SITE);
  } else {
    Moves::template store<false>(target, detail::registers_of(d), stride TC_AND_PASS_SITE);
  }
}

template <int kM, int kN, int kK, class Type, class LayoutOfA, class LayoutOfB, class Sum>
TC_DEVICE void mma_sync(fragment<accumulator, kM, kN, kK, Sum>& d,
                        const fragment<matrix_a, kM, kN, kK, Type, LayoutOfA>& a,
                        const fragment<matrix_b, kM, kN, kK, Type, LayoutOfB>& b,
                        const fragment<accumulator, kM, kN, kK, Sum>& c TC_AND_SITE) {
  using Product = tc::ptx::FragmentProduct<kM, kN, kK, typename detail::Names<Type>::Stored,
                                           typename detail::Names<Sum>::Stored>;
  auto sums = detail::registers_of(c);
  Product::template add<tc::kSame<LayoutOfA, row_major>, tc::kSame<LayoutOfB, row_major>>(
      sums, detail::registers_of(a), detail::registers_of(b) TC_AND_PASS_SITE);
  memcpy(d.x, &sums, sizeof(d.x));
}

template <class = void>
TC_DEVICE float __float_to_tf32(float x) {
  return tc::ptx::round_to_tf32(x);
}

}  // namespace nvcuda::wmma
