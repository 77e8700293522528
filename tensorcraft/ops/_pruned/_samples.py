"""Samples of 2:4 pruning, and of products with a pruned weight."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core._sample import BFLOAT16, FLOAT16, Expected, HostArray, Sample, random, wide
from .._gemm._api import linear
from .._gemm._samples import product
from . import _matrix
from ._rungs import VARIANTS


def _kept(weight: HostArray, axis: int = -1) -> Expected:
    rows = np.moveaxis(wide(weight), axis, -1)
    sizes = np.pad(np.abs(rows), ((0, 0), (0, -rows.shape[1] % 4))).reshape(len(rows), -1, 4)
    ranks = np.argsort(-sizes, kind="stable").argsort().reshape(len(rows), -1)
    kept = np.where(ranks[:, : rows.shape[1]] < 2, rows, 0)
    return Expected(np.moveaxis(kept, -1, axis), weight.dtype)


def _round_trip(weight: Any, axis: int, out: Any = None, stream: Any = None) -> Any:
    return _matrix.prune(weight, axis, stream=stream).to_dense(out=out, stream=stream)


def prune() -> Iterator[Sample]:
    yield Sample("prune", _round_trip, [random((77, 131), FLOAT16), -1], _kept)


def to_dense() -> Iterator[Sample]:
    yield Sample("to_dense", _round_trip, [random((136, 77), BFLOAT16), -2], _kept)


def _linear(x: Any, weight: Any, stream: Any = None, **options: Any) -> Any:
    return linear(x, _matrix.prune(weight, stream=stream), stream=stream, **options)


def _product(x: HostArray, weight: HostArray) -> Expected:
    return product(x, _kept(weight).values.T)


def pruned_gemm() -> Iterator[Sample]:
    title = "linear, 2:4 weight"
    for dtype in FLOAT16, BFLOAT16:
        arrays = random((200, 272), dtype), random((264, 272), dtype, 1)
        yield Sample(title, _linear, arrays, _product, in_table=True)
    for variant in VARIANTS:
        arrays = random((19, 136), FLOAT16), random((131, 136), FLOAT16, 1)
        options = {"version": variant.name}
        yield Sample(f"{title}, {variant.name}", _linear, arrays, _product, options)
