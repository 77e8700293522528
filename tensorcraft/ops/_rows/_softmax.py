"""tc.softmax and tc.log_softmax, and their gradients."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._call import NO_NUMBERS, call
from ...core._expression._operands import as_integer
from ...core._op import Array, AxisRoles, Gradient, Op, Request, Result, Saved
from ...core._sample import samples_beside
from ...runtime._operand import Operand
from .._elementwise._evaluate import converted
from ._backward_launch import Gradients, launch_backward
from ._columns import launch_columns, suits_columns
from ._invariant import launch_invariant
from ._launch import RowFunction, launch_rows, require_float
from ._layout import Rows


def softmax(x: Any, axis: int = -1, *, out: Any = None, stream: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow. `out` may be `x`."""
    return call(SOFTMAX, (as_integer(axis, "axis"),), {"x": x}, (out,), NO_NUMBERS, stream)[0]


def log_softmax(x: Any, axis: int = -1, *, out: Any = None, stream: Any = None) -> Any:
    """`x - log(sum(exp(x)))` along `axis`, without overflow. `out` may be `x`."""
    return call(LOG_SOFTMAX, (as_integer(axis, "axis"),), {"x": x}, (out,), NO_NUMBERS, stream)[0]


class Options(NamedTuple):
    axis: int


def _plan(
    function: RowFunction, builder: PlanBuilder, request: Request, results: Sequence[Operand]
) -> None:
    x, (out,), (axis,) = request.arrays["x"], results, request.options
    require_float(x, "x")
    ndim = max(x.ndim, 1)  # as in PyTorch, a single value is a row of one
    if not -ndim <= axis < ndim:
        raise ValueError(f"axis is {axis}, but x has shape {x.shape}; use {-ndim} to {ndim - 1}")
    builder.allow_in_place(x, out)
    if out.size == 0:
        return
    x, out = _with_axis_last(axis, x, out)
    if builder.is_invariant:
        launch_invariant(builder, function, Rows(x, out))
    elif suits_columns(out, builder.device.sm_count):
        launch_columns(builder, function, x, out)
    else:
        launch_rows(builder, function, Rows(x, out))


def _with_axis_last(axis: int, *arrays: Operand) -> list[Operand]:
    ndim = max(arrays[0].ndim, 1)
    order = [*(other for other in range(ndim) if other != axis % ndim), axis]
    return [(array if array.ndim else array.with_axis(0)).permuted(order) for array in arrays]


def _infer(request: Request) -> list[Result]:
    first, *_ = request.arrays.values()
    return [Result(first.shape, first.dtype)]


def _axes(ndims: Mapping[str, int], options: Any) -> dict[str, AxisRoles] | None:
    ndim = max(ndims.values())
    if not -ndim <= options.axis < ndim or min(ndims.values()) < ndim:
        return None
    roles = tuple(None if axis == options.axis % ndim else axis for axis in range(ndim))
    return dict.fromkeys(ndims, roles)


def _backward(is_log: bool, saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    y = saved.arrays["result"]
    inputs = {"y": y, "grad": converted(grads[0], y.dtype)}
    return {"x": call(SOFTMAX_GRADIENT, (saved.options.axis, is_log), inputs)[0]}


class GradientOptions(NamedTuple):
    axis: int
    is_log: bool


def _plan_gradient(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    given, (axis, is_log) = request.arrays, request.options
    if results[0].size == 0:
        return
    out, y, grad = _with_axis_last(axis, results[0], given["y"], given["grad"])
    name, cpp = ("log_softmax", "LogSoftmax") if is_log else ("softmax", "Softmax")
    rule = RowFunction(f"{name}_gradient", "softmax/gradient.cuh", f"{cpp}Gradient")
    abreast = suits_columns(out, builder.device.sm_count)
    launch_backward(builder, rule, Gradients(out, y, grad), abreast)


def _record(name: str, cpp: str) -> Op:
    backward = functools.partial(_backward, name == "log_softmax")
    return Op(
        name=name,
        inputs=("x",),
        outputs=("result",),
        options=Options,
        infer=_infer,
        plan=functools.partial(_plan, RowFunction(name, "softmax/softmax.cuh", cpp)),
        samples=samples_beside(__name__, name),
        gradient=Gradient(lambda _: ("x",), lambda *_: ("result",), backward),
        axes=_axes,
        can_be_invariant=True,
    )


SOFTMAX = _record("softmax", "Softmax")
LOG_SOFTMAX = _record("log_softmax", "LogSoftmax")
SOFTMAX_GRADIENT = Op(
    name="softmax_gradient",
    inputs=("y", "grad"),
    outputs=("result",),
    options=GradientOptions,
    infer=_infer,
    plan=_plan_gradient,
    samples=samples_beside(__name__, "softmax_gradient"),
    axes=_axes,
)
