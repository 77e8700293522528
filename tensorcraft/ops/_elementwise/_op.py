"""The record of an elementwise expression: its shape, its types and its formula."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...core._builder import PlanBuilder
from ...core._expression._emit import Emitter, Value, operand_values
from ...core._expression._operands import broadcast_together
from ...core._expression._parse import parse
from ...core._expression._promotion import given_dtype, promoted_dtype
from ...core._map import launch_map
from ...core._memory_order import order_like
from ...core._op import AxisRoles, DTypeLike, Op, Request, Result, along_last_axes
from ...core._sample import samples_beside
from ...runtime._dtypes import RARE
from ...runtime._operand import Operand
from ._formula import formula_of
from ._gradient import GRADIENT


class Options(NamedTuple):
    expression: str
    out_dtype: DTypeLike | None


def _lower(request: Request) -> tuple[Emitter, dict[str, Value], Value]:
    values, emitter = operand_values(request.arrays, request.numbers), Emitter()
    expression = parse(request.options.expression, tuple(values), takes_complex=True)
    return emitter, values, emitter.emit(expression, values)


def _infer(request: Request) -> list[Result]:
    arrays, _, (out,), options = request
    kind = _lower(request)[2].kind
    dtype = given_dtype(kind, out, options.out_dtype) or promoted_dtype(kind, [*arrays.values()])
    inputs = broadcast_together(arrays)
    return [Result(inputs[0].shape, dtype, order_like(inputs))]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    (out,), (emitter, values, value) = results, _lower(request)
    formula = formula_of(emitter, values, [value], request, results)
    inputs = [x.broadcast_to(out.shape, name) for name, x in request.arrays.items()]
    for x in inputs:
        builder.allow_in_place(x, out)
    launch_map(builder, "elementwise", formula, out, inputs)


def _axes(ndims: Mapping[str, int], _: Options) -> dict[str, AxisRoles]:
    return {name: along_last_axes(ndim, max(ndims.values())) for name, ndim in ndims.items()}


ELEMENTWISE = Op(
    name="elementwise",
    inputs=(),
    outputs=("result",),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "elementwise"),
    gradient=GRADIENT,
    axes=_axes,
    rare_dtypes=RARE,
    can_be_invariant=True,
)
