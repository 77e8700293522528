"""The records that quantize a weight, and that expand one again."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...core._builder import PlanBuilder, ceil_div
from ...core._op import DTypeLike, Op, Request, Result
from ...core._sample import samples_beside
from ...core._structs import matrix
from ...core._task import task_kernel
from ...runtime import _dtypes as dt
from ...runtime._operand import ALIGNMENT, Operand
from ...runtime._plan import Address
from .._rows._launch import require_float
from ._format import COLUMNS, ROWS, checked_data, checked_order, parsed

_THREADS = 256


class QuantizeOptions(NamedTuple):
    form: str


class DequantizeOptions(NamedTuple):
    form: str
    dtype: DTypeLike | None


def _by_expert(x: Operand) -> Operand:
    return x if x.ndim == 3 else x.with_axis(0)


def _plan_quantize(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    weight, (data,), form = request.arrays["weight"], results, parsed(request.options.form)
    require_float(weight, "weight")
    if weight.shape != form.shape:
        raise ValueError(f"weight has shape {weight.shape}, but the call is for {form.shape}")
    if not data.size:
        return
    *_, rows, columns = form.shape
    count = math.prod(form.shape[:-1]) * form.groups
    types = {"Format": form.format.cpp, "Element": weight.dtype.cpp, "Rounded": form.dtype.cpp}
    factors = Address.of(builder.scratch((count, 2), dt.FLOAT32))
    arrays = {"weight": matrix(_by_expert(weight)), "factors": factors}
    sizes = {"rows": rows, "columns": columns, "groups": form.groups, "group_size": form.group_size}
    builder.launch(
        task_kernel("quantized", "find_factors", types),
        ceil_div(32 * count, _THREADS),
        _THREADS,
        [{**arrays, "count": count, **sizes}],
    )
    builder.launch(
        task_kernel("quantized", "encode", types),
        math.prod(form.data_shape[:-1]) * (ROWS * COLUMNS // 8 // _THREADS),
        _THREADS,
        [{**arrays, "blocks": form.format.blocks(data, rows, columns), **sizes}],
    )


def _infer_dequantize(request: Request) -> list[Result]:
    form, (out,), dtype = parsed(request.options.form), request.outs, request.options.dtype
    dtype = (out or form).dtype if dtype is None else dt.as_dtype(dtype, "dtype")
    if dtype not in dt.FLOATS:
        raise TypeError(f"a weight cannot be dequantized to {dtype}; use {dt.names(dt.FLOATS)}")
    return [Result(form.shape, dtype)]


def _plan_dequantize(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    (out,), form = results, parsed(request.options.form)
    data = checked_data(builder, request.arrays["data"], form)
    order = checked_order(builder, request.arrays.get("order"), form)
    if not out.size:
        return
    *_, rows, columns = form.shape
    count = math.prod(form.shape[:-1]) * ceil_div(columns, 8)
    is_aligned = out.is_dense(-1) and out.alignment(-1) == ALIGNMENT and columns % 8 == 0
    task = {
        "blocks": form.format.blocks(data, rows, columns),
        "order": Address.of(order) if order else 0,
        "out": matrix(_by_expert(out)),
        "count": count,
        "rows": rows,
        "columns": columns,
        "stores_vectors": is_aligned and not order,
    }
    types = {"Format": form.format.cpp, "Element": out.dtype.cpp}
    kernel = task_kernel("quantized", "expand", types)
    builder.launch(kernel, ceil_div(count, _THREADS), _THREADS, [task])


QUANTIZE_WEIGHT = Op(
    name="quantize_weight",
    inputs=("weight",),
    outputs=("data",),
    options=QuantizeOptions,
    infer=lambda request: [Result(parsed(request.options.form).data_shape, dt.UINT8)],
    plan=_plan_quantize,
    samples=samples_beside(__name__, "quantize_weight"),
)
DEQUANTIZE = Op(
    name="dequantize",
    inputs=("data", "order"),
    outputs=("result",),
    options=DequantizeOptions,
    infer=_infer_dequantize,
    plan=_plan_dequantize,
    samples=samples_beside(__name__, "dequantize"),
)
