"""A kernel of the user's own, on another library's arrays."""

import warnings

import numpy as np
import pytest
import torch
from producers import behind_a_stall, on_jax, stall
from support.arrays import Foreign
from support.backend import bfloat16

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")

SOURCE = """
#include <cuda_bf16.h>
__global__ void twice(const float* x, float* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void careless(float* x, float* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void widen(const __nv_bfloat16* x, float* out) { out[threadIdx.x] = x[threadIdx.x]; }
"""
TWICE, CARELESS, WIDEN = (tc.Kernel(SOURCE, name) for name in ("twice", "careless", "widen"))
X = np.arange(32, dtype="f")


def test_a_const_pointer_takes_a_jax_array_in_silence(backend):
    out = backend.poisoned(32, "float32")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*JAX")
        WIDEN(1, 32, (on_jax(X.astype(bfloat16), backend.simulated), Foreign(out)))
    assert backend.get(out).tolist() == X.tolist()


@pytest.mark.parametrize("wrap", [lambda x: x, tc.Tensor.from_dlpack], ids=["jax", "tensor"])
def test_another_pointer_takes_it_with_a_warning(backend, wrap):
    out = backend.poisoned(32, "float32")
    with pytest.warns(UserWarning, match="x is a JAX array, and its pointer is not const"):
        CARELESS(1, 32, (wrap(on_jax(X, backend.simulated)), wrap(Foreign(out))))
    assert backend.get(out).tolist() == (2 * X).tolist()


def test_a_read_only_array_needs_a_const_pointer(backend):
    frozen = Foreign(tc.Tensor.from_dlpack(on_jax(X, backend.simulated)))
    with pytest.raises(ValueError, match=r"out is read-only; .* or declare it const"):
        TWICE(1, 32, (frozen, frozen))
    assert frozen.array.data().tolist() == X.tolist()


@pytest.mark.gpu
def test_jax_temporaries_are_held():
    import cupy

    x, side = on_jax(X), torch.cuda.Stream()
    outs = [tc.TensorF32([32]) for _ in range(6)]

    def work():
        with cupy.cuda.Stream.from_external(side):
            for i, out in enumerate(outs):
                TWICE(1, 32, (tc.Tensor.from_dlpack(x * float(i)), out))

    _, has_waited = behind_a_stall(work, side)
    assert [out.data().tolist() for out in outs] == [(2 * i * X).tolist() for i in range(6)]
    assert not has_waited


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [Foreign, tc.Tensor.from_dlpack], ids=["unknown", "tensor"])
def test_the_producer_sees_what_was_written(wrap):
    x, side = torch.tensor(X, device="cuda"), torch.cuda.Stream()
    out = torch.zeros_like(x)
    args = wrap(x), wrap(out)
    TWICE(1, 32, (args[0], wrap(torch.zeros_like(x))))
    torch.cuda.synchronize()
    stall(side)
    TWICE(1, 32, args, stream=side)
    assert out.tolist() == (2 * X).tolist()
