"""Checks of shapes and dtypes that several families make."""

from collections.abc import Mapping

from ..runtime import _dtypes as dt
from ..runtime._operand import Operand


def require_axes(x: Operand, name: str, axes: tuple[str, ...]) -> None:
    if x.ndim != len(axes):
        raise ValueError(
            f"{name} has shape {x.shape}, but needs {len(axes)} axes: ({', '.join(axes)})"
        )


def require_one_float(arrays: Mapping[str, Operand]) -> None:
    (first, x), *others = arrays.items()
    if x.dtype not in dt.FLOATS:
        raise TypeError(f"{first} is {x.dtype}; use one of {dt.names(dt.FLOATS)}")
    for name, other in others:
        if other.dtype != x.dtype:
            raise TypeError(f"{first} is {x.dtype}, but {name} is {other.dtype}; convert one")


def require_indices(x: Operand, name: str) -> None:
    if x.dtype not in (dt.INT32, dt.INT64):
        raise TypeError(f"{name} is {x.dtype}; use int32 or int64")
