"""Sizes that only a GPU can run."""

import numpy as np
import pytest
from support.arrays import assert_close
from support.convolutions import channels_last, check_convolution, expected, operands

import tensorcraft as tc

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("order", [channels_last, np.ascontiguousarray])
@pytest.mark.parametrize(
    ("shape", "filters", "taps", "stride", "groups"),
    [
        ((2, 3, 224, 224), 64, 7, 2, 1),
        ((5, 32, 56, 56), 64, 3, 1, 1),
        ((3, 128, 15, 15), 200, 3, 2, 1),
        ((4, 96, 28, 28), 96, 7, 1, 96),
        ((8, 400, 28, 28), 400, 3, 1, 50),
        ((4, 1024, 28, 28), 1024, 3, 2, 32),
        ((1, 1, 500, 700), 1, 31, 1, 1),
        ((70_000, 8, 2, 2), 8, 3, 1, 1),
    ],
    ids=str,
)
def test_real_layers(backend, order, shape, filters, taps, stride, groups):
    x, weight = operands(shape, filters, taps, groups=groups, order=order)
    check_convolution(backend, x, weight, order, stride=stride, padding=taps // 2, groups=groups)


@pytest.mark.parametrize(
    ("version", "groups"),
    [("auto", 1), ("tensor_core", 1), ("direct", 32), ("direct_mma", 4), ("stencil", 32)],
)
def test_more_than_2_to_the_31_elements(backend, version, groups):
    import cupy

    ends, weight = operands((2, 32, 16, 16), 32, 3, groups=groups)
    x = cupy.zeros((2**18 + 1, 16, 16, 32), np.float16).transpose(0, 3, 1, 2)
    x[:: 2**18] = backend.put(ends)
    got = tc.conv2d(x, backend.put(weight), padding=1, groups=groups, version=version)
    assert got.size > 2**31
    assert_close(backend.get(got[:: 2**18]), *expected(ends, weight, padding=1, groups=groups))
    del x, got
    cupy.get_default_memory_pool().free_all_blocks()
