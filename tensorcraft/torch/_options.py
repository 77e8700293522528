"""A planner's options as an operator's arguments, and back.

The options become a Python literal. Each integer in it is `...`, and travels in a list beside it,
so that one which changes, such as `max_seqlen_q`, needs no new graph. A list in the literal stands
for an object: its class's name, then its fields. torch.compile traces `encode`.
"""

import ast
import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..ops._attention._config import AttentionConfig
from ..ops._conv._config import DirectConvConfig
from ..ops._expression._parse import Expression
from ..ops._gemm._config import GemmConfig
from ..ops._gemm._packed import Packing
from ..runtime._dtypes import as_dtype

_CLASSES = {
    kind.__name__: (kind, tuple(field.name for field in dataclasses.fields(kind)))
    for kind in (AttentionConfig, DirectConvConfig, Expression, GemmConfig)
}


def encode(value: Any, integers: list[int]) -> str | None:
    """The literal, or None if there is none. Its integers are added to `integers`."""
    if isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, (bool, str)):
        return repr(value)
    if isinstance(value, int):
        integers.append(value)
        return "..."
    if isinstance(value, (torch.dtype, np.dtype, type)):
        return _dtype_literal(value)  # type: ignore[no-any-return]
    # torch.compile cannot take type() of an Expression that it has made, or of its fields.
    for name, (kind, fields) in _CLASSES.items():
        if isinstance(value, kind):
            return _sequence("[]", [name, *[getattr(value, field) for field in fields]], integers)
    is_plain = isinstance(value, tuple) and not isinstance(value, Packing)
    return _sequence("()", value, integers) if is_plain else None


def _sequence(brackets: str, parts: Sequence[Any], integers: list[int]) -> str | None:
    text = brackets[0]
    for part in parts:
        literal = encode(part, integers)
        if literal is None:
            return None
        text += literal + ","
    return text + brackets[1]


def decode(text: str, integers: Sequence[int]) -> Any:
    remaining = iter(integers)

    def build(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(build, value))
        if isinstance(value, list):
            kind, fields = _CLASSES[value[0]]
            return kind(**dict(zip(fields, map(build, value[1:]))))
        return next(remaining) if value is ... else value

    return build(ast.literal_eval(text))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _dtype_literal(dtype: Any) -> str | None:
    try:
        return repr(as_dtype(dtype, "dtype").name)
    except TypeError:  # the eager call says which argument is wrong
        return None
