"""The record of an elementwise expression: its shape, its types and its formula."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._expression._emit import Emitter, Value, kind_of, require_fit
from ...core._expression._functions import Kind
from ...core._expression._parse import parse
from ...core._map import Formula, launch_map
from ...core._memory_order import order_like
from ...core._op import AxisRoles, DTypeLike, Op, Request, Result, along_last_axes
from ...core._sample import samples_beside
from ...runtime._dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, as_dtype
from ...runtime._operand import Operand, broadcast_shape
from ...runtime._plan import Scalar
from ._gradient import GRADIENT
from ._promotion import result_dtype


class Options(NamedTuple):
    expression: str
    out_dtype: DTypeLike | None


def _lower(request: Request) -> tuple[Emitter, dict[str, Value], Value]:
    values = {
        name: Value(f"widen(x{i})", kind_of(x.dtype))
        for i, (name, x) in enumerate(request.arrays.items())
    }
    for i, (name, kind) in enumerate(request.numbers.items()):
        values[name] = Value(f"scalar{i}.value", Kind.REAL if kind is float else Kind.INT)
    emitter = Emitter()
    return emitter, values, emitter.emit(parse(request.options.expression, tuple(values)), values)


def _infer(request: Request) -> list[Result]:
    arrays, _, (out,), options = request
    dtype = _result_dtype(_lower(request)[2].kind, list(arrays.values()), out, options.out_dtype)
    shape = broadcast_shape([x.shape for x in arrays.values()])
    if shape is None:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in arrays.items())
        raise ValueError(
            f"the shapes do not broadcast ({shapes}): the lengths on each axis, counted from the "
            "last, must be equal or 1"
        )
    inputs = [x.broadcast_to(shape, name) for name, x in arrays.items()]
    return [Result(shape, dtype, order_like(inputs))]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    (out,), arrays = results, request.arrays.values()
    emitter, values, value = _lower(request)
    result = emitter.cast(value, value.kind)
    dtypes = {out.dtype, *(x.dtype for x in arrays)}
    real = FLOAT64 if FLOAT64 in dtypes else FLOAT32
    narrow = INT64 not in dtypes and any(x.dtype.kind == "int" for x in arrays)
    integer = INT32 if narrow else INT64
    for used in emitter.integers:
        require_fit(used, 8 * integer.size)
    # An integer that only meets floats, as in x / n, travels as one and so may be of any size.
    words = tuple(
        Scalar(i, integer if values[name] in emitter.integers else real)
        for i, name in enumerate(request.numbers)
    )
    formula = Formula(result, tuple(emitter.steps), integer.cpp, real.cpp, words)

    inputs = [x.broadcast_to(out.shape, name) for name, x in request.arrays.items()]
    for x in inputs:
        builder.allow_in_place(x, out)
    launch_map(builder, "elementwise", formula, out, inputs)


def _result_dtype(kind: Kind, arrays: list[Operand], out: Operand | None, asked: Any) -> DType:
    if asked is not None:
        return as_dtype(asked, "out_dtype")
    if out is None:
        return result_dtype(kind, arrays)
    if kind_of(out.dtype) < kind:
        what = "a float" if kind == Kind.REAL else "an integer"
        raise TypeError(
            f"out is {out.dtype}, but the result is {what}; "
            f"pass out_dtype={out.dtype.name!r} as well, to convert it"
        )
    return out.dtype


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
)
