"""tc.rope."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._call import NO_NUMBERS, call
from ...core._memory_order import memory_order, order_like
from ...core._op import Array, Gradient, Op, Request, Result, Saved
from ...core._sample import samples_beside
from ...core._structs import axes
from ...jit._render import KernelSpec
from ...runtime._dtypes import FLOATS, INT32, INT64, names
from ...runtime._operand import ALIGNMENT, Operand
from ...runtime._plan import Address
from ._evaluate import converted

_THREADS = 128  # H100, 4x32x4096x128 bf16: 0.99 of a copy, and 0.97 with 256
_TABLES = "cos", "sin", "positions"


def rope(
    x: Any,
    cos: Any,
    sin: Any,
    *,
    interleaved: bool = False,
    positions: Any = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Rotary position embedding of `x`, which is (batch, heads, length, head size).

    `cos` and `sin` are (positions, pairs). Pair i is channels `(2i, 2i + 1)` if `interleaved`, else
    `(i, i + pairs)`; further channels pass through. Token t takes row t of the tables, or the row
    that `positions`, (length,) or (batch, length), gives: NaN if there is none. `out` may be `x`.
    """
    inputs = {"x": x, "cos": cos, "sin": sin}
    if positions is not None:
        inputs["positions"] = positions
    return call(ROPE, (bool(interleaved), False), inputs, (out,), NO_NUMBERS, stream)[0]


class Options(NamedTuple):
    interleaved: bool
    turns_back: bool  # for the gradient


def _infer(request: Request) -> list[Result]:
    x = request.arrays["x"]
    return [Result(x.shape, x.dtype, order_like([x]))]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    operands, (out,) = request.arrays, results
    x, cos, sin = operands["x"], operands["cos"], operands["sin"]
    _check(x, cos, sin)
    batches, _, tokens, size = x.shape
    table_length, pairs = cos.shape
    positions = operands.get("positions")
    if positions:
        if positions.dtype not in (INT32, INT64):
            raise TypeError(f"positions is {positions.dtype}; convert it to int32 or int64")
        positions = positions.broadcast_to((batches, tokens), "positions")
    elif tokens > table_length:
        raise ValueError(
            f"x has {tokens} tokens, but cos and sin have {table_length} rows; pass longer tables"
        )
    builder.allow_in_place(x, out)
    if out.size == 0:
        return

    width = math.gcd(pairs, size, *map(_vector_width, (x, out)))
    while any(_vector_width(t) < min(width, ALIGNMENT // t.dtype.size) for t in (cos, sin)):
        width //= 2
    kernel = KernelSpec.of(
        "rope.cu.j2",
        "rope",
        element=x.dtype.cpp,
        angle=cos.dtype.cpp,
        position=positions.dtype.cpp if positions else "void",
        width=width,
        interleaved=request.options.interleaved,
        turns_back=request.options.turns_back,
        threads=_THREADS,
    )
    order = [axis for axis in memory_order(out) if axis != 3]
    work = (*(x.shape[axis] for axis in order), (size - pairs) // width)

    def heads(array: Operand) -> Struct:
        strides = axes([array.strides[axis] for axis in order])
        return {"data": Address.of(array), "strides": strides, "channel_stride": array.strides[3]}

    def table(array: Operand) -> Struct:
        position, pair = array.strides
        return {"data": Address.of(array), "position_stride": position, "pair_stride": pair}

    token_strides = positions.with_axis(1).strides if positions else (0, 0, 1)
    problem = {
        "x": heads(x),
        "out": heads(out),
        "cos": table(cos),
        "sin": table(sin),
        "positions": Address.of(positions) if positions else 0,
        "position_strides": axes([token_strides[axis] for axis in order]),
        "work": axes(work),
        "pairs": pairs,
        "table_length": table_length,
    }
    builder.launch(kernel, ceil_div(math.prod(work), _THREADS), _THREADS, [problem])


def _vector_width(array: Operand) -> int:
    return array.alignment(-1) // array.dtype.size if array.is_dense(-1) else 1


def _check(x: Operand, cos: Operand, sin: Operand) -> None:
    for name, array in (("x", x), ("cos", cos)):
        if array.dtype not in FLOATS:
            raise TypeError(f"{name} is {array.dtype}; convert it to one of {names(FLOATS)}")
    if sin.dtype != cos.dtype:
        raise TypeError(f"cos is {cos.dtype}, but sin is {sin.dtype}; convert one")
    if x.ndim != 4:
        raise ValueError(f"x has shape {x.shape}; pass (batch, heads, length, head size)")
    if cos.ndim != 2 or sin.shape != cos.shape:
        raise ValueError(
            f"cos has shape {cos.shape} and sin {sin.shape}; pass both as (positions, pairs)"
        )
    if 2 * cos.shape[1] > x.shape[3]:
        raise ValueError(
            f"cos and sin have {cos.shape[1]} columns, one for each pair of channels, but the head "
            f"size is {x.shape[3]}; pass at most {x.shape[3] // 2} columns"
        )


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    """The gradient is turned back by the same angles."""
    inputs = {"x": converted(grads[0], saved.dtypes["x"])} | {
        name: saved.arrays[name] for name in _TABLES if name in saved.shapes
    }
    interleaved, turns_back = saved.options
    return {"x": call(ROPE, (interleaved, not turns_back), inputs)[0]}


ROPE = Op(
    name="rope",
    inputs=("x", *_TABLES),
    outputs=("result",),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "rope"),
    gradient=Gradient(lambda _: ("x",), lambda *_: _TABLES, _backward),
    can_be_invariant=True,
)
