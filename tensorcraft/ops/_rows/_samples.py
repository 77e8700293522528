"""Samples of softmax and the norms."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core._sample import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    Expected,
    HostArray,
    Sample,
    random,
    roundoff,
    wide,
)
from . import _norms, _softmax

_SHAPE = 9, 4000
# Each takes another team of threads; see _config.py.
_OTHER_SHAPES = {"short rows": (37, 81), "long rows": (3, 50257), "one huge row": (1, 2_200_001)}


def _softmaxed(is_log: bool, x: HostArray, axis: int = -1) -> Expected:
    shifted = wide(x) - wide(x).max(axis, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    # Rounding an exponent costs in proportion to its size.
    slack = roundoff(x) * (24 + 4 * np.abs(shifted))
    if is_log:
        return Expected(logs, x.dtype, slack)
    return Expected(np.exp(logs), x.dtype, slack * np.exp(logs))


def softmax() -> Iterator[Sample]:
    function, reference = _softmax.softmax, partial(_softmaxed, False)
    for dtype in FLOATS:
        yield Sample("softmax", function, [random(_SHAPE, dtype)], reference, in_table=True)
    for title, shape in _OTHER_SHAPES.items():
        yield Sample(f"softmax, {title}", function, [random(shape, BFLOAT16)], reference)
    yield Sample("softmax, columns", function, [random((67, 300), FLOAT32), 0], reference)


def log_softmax() -> Iterator[Sample]:
    function, reference = _softmax.log_softmax, partial(_softmaxed, True)
    for dtype in FLOAT16, FLOAT64:
        yield Sample("log_softmax", function, [random(_SHAPE, dtype)], reference)
    yield Sample("log_softmax, columns", function, [random((3, 67, 41), BFLOAT16), 1], reference)


def _normalized(
    is_centered: bool, x: HostArray, weight: Any = 1, bias: Any = 0, *, eps: float
) -> Expected:
    mean = wide(x).mean(-1, keepdims=True) * is_centered
    deviation = np.sqrt(np.square(wide(x) - mean).mean(-1, keepdims=True) + eps)
    unit = (wide(x) - mean) / deviation
    # The mean is rounded at its own magnitude.
    steps = 12 * np.abs(unit) + 4 * (1 + np.abs(mean) / deviation) * is_centered
    slack = roundoff(x) * (steps * np.abs(wide(weight)) + np.abs(wide(bias)))
    return Expected(unit * wide(weight) + wide(bias), x.dtype, slack)


def _added(
    is_centered: bool, x: HostArray, residual: HostArray, *terms: HostArray, eps: float
) -> list[Expected]:
    total = (wide(x) + wide(residual)).astype(x.dtype)
    return [_normalized(is_centered, total, *terms, eps=eps), Expected(wide(total), x.dtype)]


def _norm_samples(function: Callable[..., Any], in_table: bool) -> Iterator[Sample]:
    name = function.__name__
    adds, is_centered = name.startswith("add_"), "layer" in name
    reference = partial(_added if adds else _normalized, is_centered)

    def sample(title: str, shape: tuple[int, int], dtype: Any, terms: Any, listed: bool) -> Sample:
        arrays = *random((1 + adds, *shape), dtype), *random((1 + is_centered, shape[1]), terms, 1)
        return Sample(title, function, arrays, reference, {"eps": 1e-3}, in_table=listed)

    for dtype in FLOATS if in_table else (BFLOAT16, FLOAT64):
        yield sample(name, _SHAPE, dtype, dtype, in_table)
    for title, shape in _OTHER_SHAPES.items() if in_table else ():
        yield sample(f"{name}, {title}", shape, BFLOAT16, FLOAT32, False)


layer_norm = partial(_norm_samples, _norms.layer_norm, in_table=True)
rms_norm = partial(_norm_samples, _norms.rms_norm, in_table=False)
add_layer_norm = partial(_norm_samples, _norms.add_layer_norm, in_table=False)
add_rms_norm = partial(_norm_samples, _norms.add_rms_norm, in_table=True)
