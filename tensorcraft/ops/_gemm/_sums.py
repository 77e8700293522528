"""Sums over axes for gradients, as products with a vector of ones."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._call import call
from ...core._copy import copy_into
from ...core._fusion import Output, Stage
from ...core._map import Formula, launch_map
from ...core._op import Array, DTypeLike, Op, Request, Result
from ...core._sample import samples_beside
from ...runtime._dtypes import as_dtype
from ...runtime._operand import Operand, merge_axes
from .._elementwise._evaluate import converted
from ._check import sum_dtype
from ._planner import Product, plan_problem
from ._problem import Problem, Side


class Options(NamedTuple):
    axes: tuple[int, ...]  # counted from the end
    dropped: int  # so many of the first axes are left out of the result; the others have length 1
    dtype: DTypeLike


def sum_to(x: Array, shape: Sequence[int], dtype: Any) -> Array:
    """Undoes a broadcast from `shape`."""
    given = x.shape
    if given == shape:
        return converted(x, dtype)
    axes = [i for i in range(-len(given), 0) if i < -len(shape) or given[i] != shape[i]]
    return call(SUM, (tuple(axes), len(given) - len(shape), dtype), {"x": x})[0]


def row_means(x: Array, dtype: Any) -> Array:
    return call(SUM, ((-1,), 0, dtype), {"x": x}, (None,), {"scale": 1 / max(x.shape[-1], 1)})[0]


def _infer(request: Request) -> list[Result]:
    x, (axes, dropped, dtype) = request.arrays["x"], request.options
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape, -x.ndim)]
    return [Result(tuple(shape[dropped:]), as_dtype(dtype, "dtype"))]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    x, summed, (out,) = request.arrays["x"], request.options.axes, results
    if out.size == 0:
        return
    kept = [axis for axis in range(-x.ndim, 0) if axis not in summed]
    count = math.prod(x.shape[axis] for axis in summed)
    (rows,) = merge_axes([x.permuted([*summed, *kept])], len(summed))
    if rows.ndim > 1 + len(kept):  # no one stride walks all the summed axes
        turned = x.permuted([*kept, *summed])
        copy = copy_into(builder, builder.scratch(turned.shape, x.dtype), turned)
        rows = copy.view((count, out.size), (1, count))
    (rows,) = merge_axes([rows.permuted([*range(1, rows.ndim), 0])], rows.ndim - 1)
    rows = rows.with_axis(0)

    ones = builder.scratch((count,), x.dtype)
    launch_map(builder, "ones", Formula("1.0f"), ones, [x.view((count,), (0,))])
    sums = Operand.contiguous(out.buffer, rows.shape[:-1], out.dtype).with_axis(-1)
    stages = tuple(Stage.of(f"{name} * acc", name) for name in request.numbers)
    output = Output(sums, sum_dtype(x.dtype), stages, numbers=tuple(request.numbers.items()))
    b = ones.broadcast_to((*rows.shape[:-2], 1, count), "the ones")
    plan_problem(builder, Product(Problem(Side(rows), Side(b), output).simplified()), "auto", None)


SUM = Op(
    name="sum",
    inputs=("x",),
    outputs=("result",),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "sums"),
)
