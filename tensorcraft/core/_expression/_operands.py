"""Sorts an expression's operands into arrays and numbers."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...runtime._libraries import is_array, symbol_kind
from ...runtime._operand import Operand, broadcast_shape
from ...runtime._plan import Number

# A complex number travels as two: its real part under its own name, and then this one.
IMAGINARY = ".imag"


def as_number(value: Any, name: str) -> Number:
    """A Python or NumPy scalar as an int or a float."""
    if type(value) is float:
        return value
    if isinstance(value, int) and value.bit_length() > 1023:
        raise ValueError(
            f"{name} is an integer of {value.bit_length()} bits, too large for a float"
        )
    if isinstance(value, (int, np.integer, np.bool_)):
        return int(value)
    # ml_dtypes' scalars are NumPy scalars of kind "V".
    real_scalar = isinstance(value, np.generic) and value.dtype.kind in "fV"
    if isinstance(value, float) or (real_scalar and hasattr(value, "__float__")):
        return float(value)
    if symbol_kind(value):
        return value  # type: ignore[no-any-return]
    raise TypeError(f"{name} is a {type(value).__name__}; pass a real number")


def as_integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}; pass one integer") from None


def as_softcap(value: Any) -> float:
    """Both it and its reciprocal are far from float32's limits."""
    softcap = float(as_number(value, "softcap"))
    if not 1e-30 < softcap < 1e30:
        raise ValueError(f"softcap is {softcap}; pass from 1e-30 to 1e30, or None for no cap")
    return softcap


def split_operands(
    operands: Mapping[str, Any], takes_complex: bool = False
) -> tuple[dict[str, Any], dict[str, Number]]:
    arrays: dict[str, Any] = {}
    numbers: dict[str, Number] = {}
    for name, value in operands.items():
        if is_array(value):
            arrays[name] = value
        elif takes_complex and isinstance(value, (complex, np.complexfloating)):
            numbers[name], numbers[name + IMAGINARY] = float(value.real), float(value.imag)
        else:
            try:
                numbers[name] = as_number(value, name)
            except TypeError:
                kind, wanted = type(value).__name__, "number" if takes_complex else "real number"
                raise TypeError(f"{name} is a {kind}; pass an array or a {wanted}") from None
    return arrays, numbers


def broadcast_together(arrays: Mapping[str, Operand]) -> list[Operand]:
    shape = broadcast_shape([x.shape for x in arrays.values()])
    if shape is None:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in arrays.items())
        raise ValueError(
            f"the shapes do not broadcast ({shapes}): the lengths on each axis, counted from the "
            "last, must be equal or 1"
        )
    return [x.broadcast_to(shape, name) for name, x in arrays.items()]
