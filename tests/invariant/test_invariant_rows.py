"""Norms, softmax and elementwise operations in tc.batch_invariant()."""

import numpy as np
import pytest
from invariant_support import assert_same_bits, check_rows, run
from support.arrays import LAYOUTS, assert_close, random
from support.backend import bfloat16

import tensorcraft as tc


def softmax(x, axis=-1):
    weights = np.exp(x.astype("f8"))
    return weights / weights.sum(axis, keepdims=True)


# The rows of an odd length differ in alignment, and a few very long ones would be split.
@pytest.mark.parametrize(
    ("rows", "length"),
    [
        (9, 1001),
        (9, 4096),
        *(pytest.param(300, n, marks=pytest.mark.gpu) for n in (81, 8192, 50257, 128256)),
        pytest.param(70, 2**20 + 8, marks=pytest.mark.gpu),
    ],
)
def test_rows_of_float32(backend, rows, length):
    x, weight = random((rows, length), "f4"), random(length, "f4", 1)
    got = check_rows(lambda some: run(backend, tc.softmax, x[some]), rows, (1, 2))
    assert_close(got[:3], softmax(x[:3]), 1e-5 * softmax(x[:3]))
    got = check_rows(lambda some: run(backend, tc.layer_norm, x[some], weight), rows, (1, 2))
    wide = x[:3].astype("f8")
    want = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    assert_close(got[:3], want * weight, 1e-4)


@pytest.mark.long
@pytest.mark.sanitize
@pytest.mark.parametrize("length", [264, 263])
@pytest.mark.parametrize("layout", ["misaligned", "transposed"])
def test_layouts_change_no_bit(backend, layout, length):
    x, residual, weight = (random(n, "f4", i) for i, n in enumerate([(5, length)] * 2 + [length]))
    want = run(backend, tc.add_rms_norm, x, residual, weight)
    assert_same_bits(want[1], x + residual)
    first, second = (backend.put(LAYOUTS[layout](array.copy())) for array in (x, residual))
    got = run(
        backend, tc.add_rms_norm, first, second, LAYOUTS["stepped"](weight), out=(first, second)
    )
    for pair in zip(got, want):
        assert_same_bits(*pair)


@pytest.mark.long
@pytest.mark.parametrize("length", [64, 61])
def test_softmax_down_columns(backend, length):
    x = random((length, 300), "f4")
    whole = run(backend, tc.softmax, x, 0)
    assert_close(whole, softmax(x, 0), 1e-7)
    assert_same_bits(run(backend, tc.softmax, x[:, 7:8].copy(), 0), whole[:, 7:8])


@pytest.mark.gpu
@pytest.mark.parametrize("length", [4096, 1001])
def test_16_bit_rows_and_expressions(backend, length):
    x, weight = random((2000, length), bfloat16), random(length, bfloat16, 1)
    check_rows(lambda some: run(backend, tc.rms_norm, x[some], weight), 2000, (1, 1000))
    check_rows(lambda some: run(backend, tc.log_softmax, x[some]), 2000, (1, 1000))
    wide, text = random(x.shape, "f4"), "silu(x) * w + x * 0.3 + w * w"
    check_rows(lambda some: run(backend, tc.elementwise, text, x=wide[some], w=weight), 2000, (1,))
