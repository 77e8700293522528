"""tc.softmax and tc.log_softmax."""

import operator
from collections.abc import Mapping
from typing import Any

from ...runtime._operand import Operand
from .._builder import PlanBuilder
from .._dispatch import call
from ._columns import launch_columns, suits_columns
from ._launch import Operation, launch_rows, require_float
from ._layout import Rows

_OPERATIONS = {
    "softmax": Operation("softmax", "softmax/softmax.cuh", "Softmax"),
    "log_softmax": Operation("log_softmax", "softmax/softmax.cuh", "LogSoftmax"),
}


def softmax(x: Any, axis: int = -1, *, out: Any = None, stream: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow. `out` may be `x`."""
    return call(plan_softmax, ("softmax", _as_axis(axis)), {"x": x}, (out,), (), stream)[0]


def log_softmax(x: Any, axis: int = -1, *, out: Any = None, stream: Any = None) -> Any:
    """`x - log(sum(exp(x)))` along `axis`, without overflow. `out` may be `x`."""
    return call(plan_softmax, ("log_softmax", _as_axis(axis)), {"x": x}, (out,), (), stream)[0]


def _as_axis(axis: Any) -> int:
    try:
        return operator.index(axis)
    except TypeError:
        raise TypeError(f"axis is a {type(axis).__name__}; pass one integer") from None


def plan_softmax(
    builder: PlanBuilder, operands: Mapping[str, Operand], options: tuple[str, int]
) -> None:
    name, axis = options
    x = operands["x"]
    require_float(x, "x")
    ndim = max(x.ndim, 1)  # as in PyTorch, a single value is a row of one
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis is {axis}, but x has shape {x.shape}; use {-ndim} to {ndim - 1}")
    out = builder.result(x.shape, x.dtype)
    builder.allow_in_place(x, out)
    if out.size == 0:
        return
    order = [*(other for other in range(ndim) if other != axis % ndim), axis]
    x, out = ((array if array.ndim else array.with_axis(0)).permuted(order) for array in (x, out))
    if suits_columns(out, builder.device.sm_count):
        launch_columns(builder, _OPERATIONS[name], x, out)
    else:
        launch_rows(builder, _OPERATIONS[name], Rows(x, out))
