"""The C++ structs that the parameters of many kernels hold; see kernels/core and kernels/fusion."""

import functools
import math
from collections.abc import Sequence

from ..runtime._operand import Operand
from ..runtime._plan import Address
from ..runtime._sizes import apply
from ._builder import Struct, ceil_div


def axes(values: Sequence[int]) -> Struct:
    """A tc::Axes."""
    return {"at": values}


def length(value: int, bits: int = 32) -> Struct:
    """A tc::Length, by which a kernel divides indices of that many bits."""
    return {"value": value, "magic": apply(_magic, value, bits), "shift": (value - 1).bit_length()}


def space(lengths: Sequence[int], bits: int) -> Struct:
    """A tc::Space."""
    return {"size": math.prod(lengths), "lengths": [length(n, bits) for n in lengths]}


def matrix(x: Operand | None, ndim: int = 0) -> Struct:
    """A tc::Matrix, from (batches..., rows, columns). For None, a null one with `ndim` axes."""
    *batches, row, column = x.strides if x else (0,) * ndim
    return {
        "data": Address.of(x) if x else 0,
        "row_stride": row,
        "col_stride": column,
        "batch_strides": axes(batches),
    }


@functools.lru_cache(maxsize=1024)
def _magic(value: int, bits: int) -> int:
    """It is unsigned, and words are signed."""
    magic = ceil_div(1 << (bits - 1 + (value - 1).bit_length()), value)
    return magic - 2**64 if magic >= 2**63 else magic
