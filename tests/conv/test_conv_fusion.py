"""Bias, activations and epilogues, whose operands decide how the result is cut into batches."""

import numpy as np
import pytest
from support.arrays import assert_close, random
from support.convolutions import channels_last, check_convolution, expected, operands
from support.products import ACTIVATIONS, wide

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")

# One layer for each kernel: its channels, taps and groups.
LAYERS = {
    "naive": (16, 3, 1),
    "direct": (16, 3, 16),
    "direct_mma": (16, 3, 2),
    "stencil": (16, 3, 16),
    "double_buffer": (16, 3, 2),
    "mma": (16, 3, 1),
    "wgmma": (32, 3, 1),
    "pointwise": (32, 1, 1),
}


def layer(backend, kind):
    """A call that takes further options, its sums, and their slack."""
    channels, taps, groups = LAYERS[kind]
    x, weight = operands((3, channels, 6, 7), 16, taps, groups=groups)
    geometry = {"padding": "same", "groups": groups}
    version = "wgmma" if kind == "pointwise" else kind

    def run(*bias, **options):
        arrays = map(backend.put, (x, weight, *bias))
        return backend.get(tc.conv2d(*arrays, version=version, **geometry, **options))

    want, slack = expected(x, weight, **geometry)
    return run, want, 2 * slack + 1e-5


@pytest.mark.parametrize(
    ("kind", "activation"),
    [("naive", None), ("direct", "relu"), ("direct_mma", "silu"), ("wgmma", "gelu")],
)
def test_bias_and_activation(backend, kind, activation):
    run, want, slack = layer(backend, kind)
    bias = random(16, np.float32, seed=2)
    want = ACTIVATIONS[activation](want + wide(bias)[:, None, None])
    assert_close(run(bias, activation=activation), want, slack)


@pytest.mark.sanitize
@pytest.mark.parametrize("kind", LAYERS)
def test_folded_batch_norm_and_a_residual_in_place(backend, kind):
    run, want, slack = layer(backend, kind)
    scale, shift = random((2, 16, 1, 1), np.float32, seed=2)
    residual = channels_last(random(want.shape, np.float16, seed=3))
    want = np.maximum(want * scale + shift + 0.5 * wide(residual), 0)
    scale, shift, out = map(backend.put, (scale, shift, residual))
    text = "relu(acc * scale + shift + share * residual)"
    epilogue = tc.Epilogue(text, scale=scale, shift=shift, share=0.5, residual=out)
    with tc.trace() as launches:
        assert_close(run(epilogue=epilogue, out=out), want, 4 * slack)
    assert "copy" not in [launch.kernel for launch in launches]


@pytest.mark.parametrize("kind", ["direct_mma", "stencil", "double_buffer", "wgmma"])
@pytest.mark.parametrize("shape", [(3, 16, 1, 1), (6, 1), (3, 16, 6, 7)], ids=str)
def test_operands_whose_pixels_are_not_one_axis(backend, kind, shape):
    run, want, slack = layer(backend, kind)
    addend = random(shape, np.float32, seed=2)
    got = run(epilogue=tc.Epilogue("acc + addend", addend=backend.put(addend)))
    assert_close(got, want + addend, slack)


def test_a_wider_result(backend):
    x, weight = operands((3, 32, 6, 7), 16, 3)
    check_convolution(backend, x, weight, out_dtype=np.float32, version="wgmma")


@pytest.mark.parametrize("kind", ["direct", "direct_mma", "stencil", "wgmma"])
def test_out_may_be_x(backend, kind):
    groups = LAYERS[kind][2]
    x, weight = operands((3, 16, 12, 13), 16, 3, groups=groups)
    want = expected(x, weight, padding=1, groups=groups)
    x = backend.put(x)
    tc.conv2d(x, backend.put(weight), padding=1, groups=groups, version=kind, out=x)
    assert_close(backend.get(x), *want)
