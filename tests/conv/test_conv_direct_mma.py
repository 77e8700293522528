"""The direct_mma kernel against float64: each way of cutting groups, and the edges of its boxes."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from support.arrays import LAYOUTS, assert_close
from support.backend import bfloat16, poison
from support.convolutions import channels_last, check_convolution, expected, main_launch, operands

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")

# A group's channels and filters, the groups, and the filters of a warp and of a block.
CUTS = {
    "groups of 8": (8, 8, 11, 32, 64),
    "groups of 16": (16, 16, 3, 32, 32),
    "groups of 24": (24, 24, 3, 24, 48),
    "a group in two warps": (32, 32, 3, 16, 64),
    "a group in two blocks": (8, 56, 2, 16, 32),
    "pairs": (4, 4, 10, 32, 32),
    "an odd one out of pairs": (4, 4, 3, 16, 32),
    "padded groups": (12, 10, 3, 32, 32),
    "odd groups": (5, 3, 5, 24, 24),
    "one tile": (16, 8, 1, 8, 8),
    "first layer": (3, 40, 1, 32, 64),
}


def layer(cut, images=2, size=(7, 9), taps=3, box=(3, 7), **options):
    """The operands, and the options that cut them so."""
    channels, filters, groups, warp, block = CUTS[cut]
    shape = images, groups * channels, *size
    config = tc.DirectMmaConvConfig(
        warp_filters=warp, block_filters=block, block_rows=box[0], block_columns=box[1], warps=4
    )
    arrays = operands(shape, groups * filters, taps, groups=groups, **options)
    return *arrays, {"groups": groups, "config": config}


@pytest.mark.sanitize
@pytest.mark.parametrize("cut", CUTS)
def test_cuts(backend, cut):
    x, weight, options = layer(cut)
    launches = check_convolution(backend, x, weight, padding=1, **options)
    assert [launch.config for launch in launches] == [options["config"]]


@pytest.mark.parametrize("cut", CUTS)
def test_nan_and_infinity_reach_only_their_own_results(backend, cut):
    channels, filters, *_ = CUTS[cut]
    x, weight, options = layer(cut)
    # The first is in the filter's last unit, which a step that overhangs it reads again.
    x[0, channels - 1, 3, 3], x[1, -1, 6, 8], x[1, -channels, 2, 2] = np.inf, -np.inf, np.nan
    weight[1, -1, 2, 2], weight[-filters, 0, 0, 0] = np.inf, -np.inf
    want, _ = expected(x, weight, padding=1, **options)
    assert np.isinf(want).any() and np.isnan(want).any() and np.isfinite(want).mean() > 0.5
    check_convolution(backend, x, weight, padding=1, **options)


@hypothesis.settings(max_examples=12)
@hypothesis.given(data=st.data())
@pytest.mark.parametrize(
    ("cut", "taps", "geometry"),
    [
        ("groups of 8", 3, {"stride": 2}),
        ("groups of 16", (2, 3), {"stride": (1, 3), "dilation": (3, 2)}),
        ("first layer", 7, {"stride": 2}),
        ("first layer", (2, 3), {"stride": (3, 1), "dilation": 2}),
    ],
    ids=str,
)
def test_any_size_padding_and_box(backend, cut, taps, geometry, data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    x, weight, options = layer(cut, 1, pair(9, 20), taps, box=pair(1, 9))
    check_convolution(backend, x, weight, padding=pair(0, 5), **geometry, **options)


@pytest.mark.parametrize("cut", ["one tile", "first layer"])
def test_a_block_takes_several_boxes(backend, cut):
    x, weight, options = layer(cut, 3, (29, 31), box=(1, 1))
    launches = check_convolution(backend, x, weight, padding=1, **options)
    assert main_launch(launches).grid[0] < 3 * 29 * 31 / 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("cut", ["pairs", "first layer"])
def test_any_layout_is_read_in_place(backend, cut, layout):
    x, weight, options = layer(cut, order=LAYOUTS[layout])
    assert len(check_convolution(backend, x, weight, padding=1, **options)) == 1


@pytest.mark.sanitize
@pytest.mark.parametrize("order", [channels_last, np.ascontiguousarray])
@pytest.mark.parametrize("cut", ["groups of 8", "padded groups"])
def test_nothing_beside_the_arrays_is_read_or_written(backend, cut, order):
    inner, weight, options = layer(cut)
    x = channels_last(poison((2, 96, 11, 13), np.float16))[:, : inner.shape[1], 2:-2, 2:-2]
    x[...] = inner
    around = backend.put(order(poison((2, 96, 9, 16), np.float16)))
    inside = np.s_[:, : len(weight), 1:8, 2:11]
    tc.conv2d(backend.put(x), backend.put(weight), padding=1, out=around[inside], **options)
    got = backend.get(around)
    assert_close(got[inside], *expected(inner, weight, padding=1, **options))
    assert np.isnan(got).sum() == got.size - got[inside].size


def test_the_stride_of_an_axis_of_length_one_does_not_matter(backend):
    row, weight, options = layer("one tile", 1, (1, 9))
    x = np.lib.stride_tricks.as_strided(row, strides=(6, 2, 6, 32))
    check_convolution(backend, x, weight, padding=1, **options)


@pytest.mark.archs("sm_80")
@pytest.mark.parametrize("out_dtype", [bfloat16, np.float32])
def test_bfloat16_and_a_wider_result(backend, out_dtype):
    x, weight, options = layer("groups of 8", dtype=bfloat16)
    check_convolution(backend, x, weight, padding=1, out_dtype=out_dtype, **options)


def test_eight_warps(backend):
    x, weight = operands((1, 64, 12, 13), 64, 3, groups=8)
    config = tc.DirectMmaConvConfig(warp_filters=8, block_filters=64, warps=8)
    check_convolution(backend, x, weight, padding="same", groups=8, config=config)
