"""tc.quantize gives the very bits of a float32 division, in as few launches as its blocks allow."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, random
from support.backend import bfloat16, e4m3, e5m2, poison
from support.planning import ARCHS, blank, plan_of

import tensorcraft as tc

hopper = pytest.mark.archs("sm_90")
ROWS, COLUMNS = (1, None), (None, 1)


def expected(x, dtype, block):
    largest = np.float32(127 if dtype == np.int8 else ml_dtypes.finfo(dtype).max)
    x = x.astype(np.float32)
    peaks = np.where(np.isfinite(x), abs(x), 0)
    steps = [(axis, size or x.shape[axis]) for axis, size in zip((-2, -1), block or ())]
    for axis, step in steps:
        peaks = np.maximum.reduceat(peaks, np.arange(0, x.shape[axis], step), axis)
    peaks = peaks if block else peaks.max()
    stretched = scale = np.where(peaks == 0, 1, np.maximum(peaks / largest, np.float32(2**-126)))
    for axis, step in steps:
        stretched = stretched.take(np.arange(x.shape[axis]) // step, axis)
    scaled = (x / stretched).clip(-largest, largest)
    return (np.nan_to_num(scaled).round() if dtype == np.int8 else scaled).astype(dtype), scale


def check(backend, x, dtype, block, out_layout="contiguous"):
    """Returns the launches' versions."""
    values, scale = expected(x, dtype, block)
    out = LAYOUTS[out_layout](poison(x.shape, dtype)), poison(scale.shape, np.float32)
    out = tuple(map(backend.put, out))
    with tc.trace() as launches:
        tc.quantize(backend.put(x), dtype, block=block, out=out)
    np.testing.assert_array_equal(backend.get(out[1]), scale)
    got, want = backend.get(out[0]).astype(np.float32), values.astype(np.float32)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    return [launch.version for launch in launches]


def awkward(shape, dtype):
    """Sizes vary along both axes. There are zeros, infinities and NaN."""
    x = random(shape, np.float32) * np.exp2(-(np.arange(shape[-1]) % 11), dtype=np.float32)
    x *= 1 + np.arange(shape[-2], dtype=np.float32)[:, None] % 7
    x[..., 0, :4], x[..., -1, :], x[..., -1] = (np.inf, -np.inf, np.nan, -0.0), 0, 0
    return x.astype(dtype)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("shape", "source", "target", "layout", "out_layout", "version"),
    [
        ((2, 9, 77), np.float16, e4m3, "contiguous", "contiguous", "lanes"),
        ((3, 4096), bfloat16, e5m2, "contiguous", "misaligned", "block"),
        ((3, 2051), np.float32, np.int8, "misaligned", "sliced", "block"),
        ((5, 100), np.float64, e4m3, "stepped", "reversed", "lanes"),
    ],
)
def test_rows(backend, shape, source, target, layout, out_layout, version):
    x = LAYOUTS[layout](awkward(shape, source))
    assert check(backend, x, target, ROWS, out_layout) == [version]


@hopper
@pytest.mark.parametrize(
    ("shape", "block", "versions"),
    [((2, 70_001), ROWS, ["cluster"]), ((3, 7, 25_999), None, ["split", "split"])],
)
def test_long_rows(backend, shape, block, versions):
    assert check(backend, awkward(shape, np.float32), e4m3, block) == versions


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("shape", "source", "block", "layout", "versions"),
    [
        ((2, 5, 384), bfloat16, (1, 128), "sliced", ["lanes"]),
        ((2, 5, 9), np.float32, (1, 1), "contiguous", ["lanes"]),
        ((2, 5, 24), bfloat16, (128, 128), "contiguous", ["lanes"]),
        ((2, 129, 264), bfloat16, (1, 128), "contiguous", ["tiles"]),
        ((2, 129, 264), bfloat16, (128, 128), "sliced", ["tiles"]),
        ((132, 257), np.float32, (1, 128), "transposed", ["tiles"]),
        ((127, 129), np.float64, COLUMNS, "misaligned", ["tiles"]),
        ((2, 129, 130), np.float16, COLUMNS, "contiguous", ["flat", "tiles", "tiles"]),
        ((130, 129), np.float32, (128, None), "reversed", ["flat", "tiles", "tiles"]),
        ((2, 5, 24), bfloat16, None, "sliced", ["tiles"]),
    ],
    ids=str,
)
def test_blocks(backend, shape, source, block, layout, versions):
    x = LAYOUTS[layout](awkward(shape, source))
    out_layout = layout if layout == "transposed" else "contiguous"
    assert check(backend, x, e4m3, block, out_layout) == versions


@hopper
def test_one_scale_for_batches_that_lie_apart(backend):
    x = awkward((3, 7, 32), bfloat16)[:, :5, :24]
    assert check(backend, x, e4m3, None) == ["flat", "tiles", "tiles"]


@hopper
@pytest.mark.parametrize("target", [e4m3, e5m2, np.int8], ids=str)
def test_quotients_beside_ties_at_every_scale(backend, target):
    """A product with the reciprocal would round some of these the other way."""
    steps = np.arange(128, dtype=np.uint8).view(target).astype(np.float64)
    steps = steps[np.isfinite(steps)]
    ties = np.resize((steps[1:] + steps[:-1]) / 2, 127)
    scales = np.exp2(np.linspace(-107, 111, 200))[:, None]
    near = (ties * scales).astype(np.float32)
    peak = (steps[-1] * scales).astype(np.float32)
    x = np.hstack([near, -np.nextafter(near, 0), np.nextafter(near, np.inf), peak, -peak, peak])
    check(backend, x, target, ROWS)


@hopper
def test_a_scale_is_never_subnormal(backend):
    check(backend, np.tile(np.float32([2e-38, -3e-37, 0]), (200, 128)), e4m3, ROWS)


@hopper
@settings(max_examples=6)
@given(
    lines=st.integers(2, 260),
    length=st.integers(1, 70),
    block=st.tuples(*[st.sampled_from([1, 128, None])] * 2),
)
def test_any_block(backend, lines, length, block):
    check(backend, awkward((lines, 4 * length), np.float32), e4m3, block)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("block", [ROWS, (1, 128), (128, 1), (128, 128)], ids=str)
def test_rows_and_blocks_take_one_launch_and_no_workspace(arch, block):
    for shape in (16, 4096), (4096, 4096), (3, 1000, 1001):
        plan = plan_of(arch, tc.quantize, blank(shape, bfloat16), block=block)
        assert (len(plan.launches), plan.scratch_bytes) == (1, ())
