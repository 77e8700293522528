"""A user's kernel is stopped at its first stray access, and told if it uses an absent lane."""

import functools

import numpy as np
import pytest

import tensorcraft as tc

from .harness import ARRANGEMENTS, arranged

SOURCE = """#include <cuda_fp16.h>
#include <mma.h>
#include "core/ptx/cp_async.cuh"
__global__ void access(const float* x, float* out, int kind, long i) {
  extern __shared__ float dynamic[];
  float three[3];
  if (kind == 0) out[0] = x[i];  // read
  if (kind == 1) out[i] = 1;  // write
  if (kind == 2) out[0] = __ldg(x + i);  // ldg
  if (kind == 3) atomicAdd(out + i, 1.0f);  // atomic
  if (kind == 4) out[0] = ((const __half*)x)[2 * i];  // half
  if (kind == 5) out[0] = ((const volatile float*)x)[i];  // volatile
  if (kind == 6) memset(out + i, 0, 4);  // memset
  if (kind == 7) memcpy(three, x + i, 12), out[0] = three[0] * three[2];  // memcpy
  if (kind == 8) *(float4*)out = *(const float4*)(x + i);  // vector
  if (kind == 9) tc::ptx::cp_async(dynamic, x + i);  // cp_async
  if (kind == 10) out[0] = dynamic[i];  // shared
  if (kind == 11) ((float*)x)[i] = 2;  // input
  using namespace nvcuda::wmma;
  fragment<accumulator, 16, 16, 16, float> tile;
  if (kind == 12) load_matrix_sync(tile, x + i, 16, mem_row_major);  // wmma
  if (kind == 12) store_matrix_sync(out, tile, 16, mem_row_major);
  if (kind == 12) load_matrix_sync(tile, x, 16, mem_row_major), out[512] = tile.x[0];
}

__device__ int launches;
template <class T>
__global__ void reduce(T* out, int* count, int first_step, bool takes_maximum) {
  T value = threadIdx.x + 1;
  for (int step = first_step; step > 0; step /= 2) {
    const T other = __shfl_down_sync(0xff, value, step);  // shuffle
    value = takes_maximum ? max(value, other) : value + other;
  }
  if (threadIdx.x == 0) *out += value, *count = ++launches, printf("once\\n");
}
"""
MARKS = [line.partition("// ")[2] for line in SOURCE.splitlines()]
KINDS = [mark for mark in MARKS if mark]


@functools.cache
def kernel(name):
    return tc.Kernel(SOURCE, name, strided=("x", "out") if name == "access" else ())


def access(kind, index, x=None, out=None):
    x = np.ones(777, np.float32) if x is None else x
    out = np.zeros(777, np.float32) if out is None else out
    kernel("access")(1, 32 if kind == "wmma" else 1, (x, out, KINDS.index(kind), index), 100)


def assert_stopped(kind, index, text, **arrays):
    with pytest.raises(tc.CudaError) as caught:
        access(kind, index, **arrays)
    assert caught.value.name == "CUDA_ERROR_ILLEGAL_ADDRESS"
    assert f"at <source>:{MARKS.index(kind) + 1}, in block (0, 0, 0)" in caught.value.description
    assert text in caught.value.description


@pytest.mark.parametrize("arrangement", ARRANGEMENTS[:2])
@pytest.mark.parametrize("races", [False, True])
def test_just_outside(arrangement, races):
    with arranged(arrangement, races):
        for kind in KINDS[:7]:
            access(kind, 0)
            access(kind, 776)
            for index in (-1, 777):
                assert_stopped(kind, index, f"byte {4 * index} of ")
        for kind, last, step in (
            *(("memcpy", 774, 1), ("vector", 772, 4), ("cp_async", 772, 4)),
            *(("shared", 24, 1), ("wmma", 520, 4)),
        ):
            access(kind, last)
            assert_stopped(kind, last + step, "outside")
            assert_stopped(kind, -step, "outside")


@pytest.mark.parametrize("index", [10**6, -(10**7), 2**55])
def test_far_outside(index):
    with tc.simulate():
        assert_stopped("read", index, "illegal memory access")


def test_views():
    whole = np.zeros(64, np.float32)
    with tc.simulate():
        access("read", -2, x=whole[::-2])
        assert_stopped("read", 1, "between an array's elements", x=whole[::2])
        assert_stopped("read", 1, "outside an array", x=np.broadcast_to(whole[:1], 9))
        assert_stopped("read", 32, "outside an array", x=whole[:32], out=whole[32:])
        assert_stopped("input", 3, "to an input")
        access("input", 8, x=whole[:16], out=whole[8:])
        assert_stopped("input", 7, "to an input", x=whole[:16], out=whole[8:])
    assert whole.nonzero()[0].tolist() == [8]


@pytest.mark.parametrize("takes_maximum", [False, True])
@pytest.mark.parametrize(("element", "dtype"), [("float", np.float32), ("int", np.int32)])
def test_a_shuffle_from_an_absent_lane(element, dtype, takes_maximum, capfd):
    reduce = kernel(f"reduce<{element}>")
    out, count = np.zeros(1, dtype), np.zeros(2, np.int32)
    with tc.simulate():
        # Lanes 4 to 7 read from absent lanes, and lane 0 never hears of that.
        reduce(1, 8, (out, count[:1], 4, takes_maximum))
        line = MARKS.index("shuffle") + 1
        with pytest.raises(tc.CudaError, match=f"takes no part.* at <source>:{line}, in block"):
            reduce(1, 8, (out, count[1:], 16, takes_maximum))
        reduce(1, 8, (out, count[1:], 4, takes_maximum))
    assert out[0] == 2 * (8 if takes_maximum else 36)
    assert count[1] == count[0] + 1
    assert capfd.readouterr().out == "once\n" * 3
