"""Samples of the sparse products. A matrix is given as its three arrays, so they need no SciPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core._sample import FLOAT32, FLOATS, Expected, HostArray, Sample, random, roundoff, wide
from . import _api
from ._storage import COLUMNS, ROW_POINTERS, VALUES, Storage

_WIDTH = 257


def _csr(dtype: Any, index: str = "int32") -> list[HostArray]:
    """Short rows, runs of empty ones, and rows that cross two spans and several."""
    short, tiny = random(30, "i4") % 40, random(150, "i4") % 3
    starts = np.cumsum([0, 0, 0, *short, 300, *[0] * 300, 1100, *tiny, 0]).astype(index)
    return [starts, random(starts[-1], index, 1) % _WIDTH, random(starts[-1], dtype, 2)]


def _multiply(
    dense: Any, starts: Any, columns: Any, values: Any, *addend: Any, **options: Any
) -> Any:
    arrays = {ROW_POINTERS: starts, COLUMNS: columns, VALUES: values}
    a = Storage("csr", (starts.shape[0] - 1, _WIDTH), arrays)
    return (_api.spmv if dense.ndim == 1 else _api.spmm)(a, dense, *addend, **options)


def _product(
    dense: HostArray,
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    addend: Any = 0,
    alpha: float = 1,
    beta: float = 0,
) -> Expected:
    rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    a, sizes = np.zeros((2, len(starts) - 1, _WIDTH))
    np.add.at(a, (rows, columns), alpha * wide(values))
    np.add.at(sizes, (rows, columns), np.abs(alpha * wide(values)))
    added = beta * wide(addend)
    slack = 16 * roundoff(dense) * (sizes @ np.abs(wide(dense)) + np.abs(added))
    return Expected(a @ wide(dense) + added, dense.dtype, slack)


def _products(name: str, usual: tuple[int, ...], odd: tuple[int, ...]) -> Iterator[Sample]:
    for dtype in FLOATS:
        arrays = [random((_WIDTH, *usual), dtype, 3), *_csr(dtype)]
        yield Sample(name, _multiply, arrays, _product, in_table=True)
    csr = _csr(FLOAT32, "int64")
    dense, addend = (random((rows, *odd), FLOAT32, 3) for rows in (_WIDTH, len(csr[0]) - 1))
    title, options = f"{name}, int64 indices, with beta", {"alpha": 0.5, "beta": -2.0}
    yield Sample(title, _multiply, [dense, *csr, addend], _product, options)


spmv = partial(_products, "spmv", (), ())
spmm = partial(_products, "spmm", (64,), (19,))


def analysis() -> Iterator[Sample]:
    def function(x: Any, starts: Any, columns: Any, values: Any, **options: Any) -> Any:
        arrays = {ROW_POINTERS: starts, COLUMNS: columns, VALUES: values}
        a = _api.SparseMatrix(Storage("csr", (len(starts) - 1, _WIDTH), arrays))
        return _api.spmv(a, x, **options)

    arrays = [random(_WIDTH, FLOAT32, 3), *_csr(FLOAT32)]
    yield Sample("spmv, SparseMatrix", function, arrays, _product, waits=True)
