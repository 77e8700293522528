"""Sorts an expression's operands into arrays and numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...runtime._libraries import is_array, symbol_kind
from ...runtime._plan import Number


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


def split_operands(operands: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Number]]:
    arrays, numbers = {}, {}
    for name, value in operands.items():
        if is_array(value):
            arrays[name] = value
        else:
            try:
                numbers[name] = as_number(value, name)
            except TypeError:
                kind = type(value).__name__
                raise TypeError(f"{name} is a {kind}; pass an array or a real number") from None
    return arrays, numbers
