"""How a user's kernel and its arguments are named in a tuning file."""

import hashlib
import numbers
from collections.abc import Sequence
from typing import Any

from ..runtime._libraries import is_array
from ..runtime._tuning_file import shape_key
from ._code import Code
from ._values import spelled


def tuning_key(code: Code, args: Sequence[Any]) -> str:
    """Covers the template, its untuned values, the arrays' shapes and types, and the integers."""
    recipe = code.recipe
    values = sorted((name, repr(spelled(value, name))) for name, value in code.values.items())
    digest = hashlib.sha256(repr((recipe.template, recipe.options, values)).encode()).hexdigest()
    return " ".join(["kernel", code.name, digest[:16], *map(_argument_key, args)])


def _argument_key(value: Any) -> str:
    if is_array(value):
        shape = value.shape() if callable(value.shape) else value.shape  # as tc.Tensor's is
        return f"{str(value.dtype).removeprefix('torch.')}:{shape_key(shape)}"
    return str(value) if isinstance(value, numbers.Integral) else "_"
