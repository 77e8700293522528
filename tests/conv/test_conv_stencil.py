"""The stencil kernel against float64, on both sides of its boxes' edges and its chunks of taps."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from support.arrays import LAYOUTS, assert_close
from support.backend import FLOATS, poison
from support.convolutions import channels_last, check_convolution, expected, operands

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")


def check(backend, x, weight, **options):
    return check_convolution(backend, x, weight, np.ascontiguousarray, version="stencil", **options)


@pytest.mark.sanitize
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_large_filter(backend, dtype):
    x, weight = operands((1, 1, 33, 65), 1, 15, dtype)
    x[0, 0, 3, 60], x[0, 0, 30, 16] = np.nan, np.inf
    assert len(check(backend, x, weight, padding="same")) == 1


@pytest.mark.parametrize(
    ("taps", "options"),
    [
        ((2, 31), {}),
        ((2, 32), {"padding": "same"}),
        ((1, 67), {"padding": (0, 40), "dilation": 2}),
        ((40, 1), {"padding": (9, 2)}),
        ((5, 6), {"stride": 2, "padding": 7}),
        ((3, 4), {"stride": (1, 3), "dilation": (4, 5)}),
    ],
    ids=str,
)
def test_geometry(backend, taps, options):
    x, weight = operands((2, 1, 67, 70), 1, taps, np.float32)
    x[0, 0, 33, 35] = np.inf
    check(backend, x, weight, **options)


@hypothesis.settings(max_examples=15)
@hypothesis.given(size=st.tuples(*[st.integers(6, 70)] * 2), padding=st.integers(0, 6))
def test_any_size(backend, size, padding):
    check(backend, *operands((1, 1, *size), 1, 5, np.float32), padding=padding)


def test_a_block_of_several_warps(backend):
    x, weight = operands((6, 12, 33, 120), 12, (1, 40), np.float32, 12, np.ascontiguousarray)
    (launch,) = check(backend, x, weight, padding="same", groups=12)
    assert launch.block[0] > 32


@pytest.mark.parametrize("layout", [*LAYOUTS, "channels last"])
def test_groups_keep_to_their_channels_in_any_layout(backend, layout):
    order = LAYOUTS.get(layout, channels_last)
    x, weight = operands((2, 3, 9, 18), 6, 5, np.float32, 3, np.asarray)
    x[:, 1], weight[5, 0, 0, 0] = np.nan, np.inf
    check(backend, order(x), order(weight), padding=2, groups=3)


@pytest.mark.sanitize
def test_nothing_beside_the_arrays_is_read_or_written(backend):
    inner, weight = operands((2, 1, 9, 18), 1, 5, np.float32)
    x, around = (poison((2, 1, 40, 40), np.float32) for _ in range(2))
    inside = np.s_[..., 3:12, 5:23]
    x[inside], around = inner, backend.put(around)
    arrays = backend.put(x)[inside], backend.put(weight)
    tc.conv2d(*arrays, padding=2, version="stencil", out=around[inside])
    got = backend.get(around)
    assert_close(got[inside], *expected(inner, weight, padding=2))
    assert np.isnan(got).sum() == got.size - inner.size
