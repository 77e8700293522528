"""The storage of a pruned matrix, as in core/pruned.cuh, and the launches to and from it."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core._builder import PlanBuilder, ceil_div
from ...core._copy import copy_into
from ...core._op import Op, Request, Result
from ...core._sample import samples_beside
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import ALIGNMENT, Operand
from ...runtime._plan import Address

BLOCK = 64  # rows, and elements of K
BLOCK_BYTES = 4608
_THREADS = 256


class Form(NamedTuple):
    """A PrunedMatrix without its data."""

    shape: tuple[int, ...]
    dtype: str
    axis: int  # -1 or -2


class PruneOptions(NamedTuple):
    axis: int


def _rows(request: Request) -> Operand:
    weight = request.arrays["weight"]
    if weight.ndim != 2:
        raise ValueError(f"weight has shape {weight.shape}; prune takes one matrix, with two axes")
    return weight if request.options.axis == -1 else weight.transposed()


def _plan_prune(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    _check_dtype("weight", request.arrays["weight"].dtype)
    _launch(builder, "prune", results[0], _rows(request))


def _plan_expand(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    data = checked_data(builder, "data", request.arrays["data"], request.options)
    expand_into(builder, results[0], data, request.options)


PRUNE = Op(
    name="prune",
    inputs=("weight",),
    outputs=("data",),
    options=PruneOptions,
    infer=lambda request: [Result(_data_shape(*_rows(request).shape), dt.UINT8)],
    plan=_plan_prune,
    samples=samples_beside(__name__, "prune"),
)
EXPAND = Op(
    name="to_dense",
    inputs=("data",),
    outputs=("result",),
    options=Form,
    infer=lambda request: [Result(request.options.shape, dtype_of(request.options))],
    plan=_plan_expand,
    samples=samples_beside(__name__, "to_dense"),
)


def expand_into(builder: PlanBuilder, dense: Operand, data: Operand, form: Form) -> None:
    _launch(builder, "expand", data, dense if form.axis == -1 else dense.transposed())


def dtype_of(form: Form) -> dt.DType:
    return dt.as_dtype(form.dtype, "the pruned matrix")


def checked_data(builder: PlanBuilder, name: str, data: Operand, form: Form) -> Operand:
    """A matrix's data, contiguous and aligned."""
    _check_dtype("the pruned matrix", dtype_of(form))
    if data.dtype != dt.UINT8:
        raise TypeError(f"{name} is {data.dtype}; the data that tc.prune makes is uint8")
    shape = _data_shape(*(form.shape if form.axis == -1 else form.shape[::-1]))
    if data.shape != shape:
        raise ValueError(
            f"{name} has shape {data.shape}, but a matrix of shape {form.shape} that is pruned "
            f"along axis {form.axis} takes {shape}; pass the data that tc.prune made"
        )
    if data.size == 0 or (data.is_contiguous() and data.alignment(-1) == ALIGNMENT):
        return data
    return copy_into(builder, builder.scratch(shape, dt.UINT8), data)


def as_matrix(data: Operand, form: Form) -> Operand:
    """The data in the matrix's shape. The strides are right for the first element of each block."""
    dtype = dtype_of(form)
    along = BLOCK_BYTES // BLOCK // dtype.size
    strides = (data.shape[1] * along, along) if form.axis == -1 else (along, data.shape[1] * along)
    return Operand(data.buffer, form.shape, strides, dtype, data.misalignment)


def _data_shape(rows: int, k: int) -> tuple[int, int, int]:
    return ceil_div(rows, BLOCK), ceil_div(k, BLOCK), BLOCK_BYTES


def _check_dtype(name: str, dtype: dt.DType) -> None:
    if dtype not in dt.PRUNED:
        raise TypeError(f"{name} is {dtype}; 2:4 sparsity is for {dt.names(dt.PRUNED)}")


def _launch(builder: PlanBuilder, direction: str, data: Operand, rows: Operand) -> None:
    if data.size == 0:
        return
    aligned = rows.is_dense(-1) and rows.alignment(-1) == ALIGNMENT
    pruning = {
        "data": Address.of(data),
        "dense": Address.of(rows),
        **dict(zip(("rows", "k", "row_stride", "k_stride"), (*rows.shape, *rows.strides))),
        "rows_are_aligned": aligned,
    }
    kernel = KernelSpec.of("prune.cu.j2", f"{direction}_2_of_4", direction=direction)
    builder.launch(kernel, data.size // BLOCK_BYTES, _THREADS, [pruning])
