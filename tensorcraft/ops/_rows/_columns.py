"""Plans softmax along an axis that is not the result's dense one."""

from ...core._builder import PlanBuilder, ceil_div, next_power_of_two
from ...core._structs import axes
from ...jit._render import KernelSpec
from ...runtime._operand import ALIGNMENT, Operand, merge_axes
from ._launch import RowFunction, array_struct

_THREADS = 512
_BATCH = 4  # loads that a thread has in flight
_REQUEST_BYTES = 64  # the least that neighbouring threads should read together
_LONG = 16384


def suits_columns(out: Operand, sm_count: int) -> bool:
    """Whether to walk the last axis as columns. A few long ones are better split, as rows are."""
    length, step = out.shape[-1], abs(out.strides[-1])
    finer = any(n > 1 and abs(s) < step for n, s in zip(out.shape[:-1], out.strides))
    return finer and (length < _LONG or out.size // length >= sm_count)


def launch_columns(builder: PlanBuilder, operation: RowFunction, x: Operand, out: Operand) -> None:
    """Applies the operation along the last axis."""
    order = sorted(range(out.ndim - 1), key=lambda axis: -abs(out.strides[axis]))
    x, out = merge_axes([array.permuted([*order, -1]) for array in (x, out)], out.ndim - 1)
    size, length = out.dtype.size, out.shape[-1]
    width = ALIGNMENT // size
    aligned = all(array.is_dense(-2) and array.alignment(-2) == ALIGNMENT for array in (x, out))
    if not aligned or out.shape[-2] % width:
        width = 1
    x, out = _in_groups(x, width), _in_groups(out, width)

    groups = out.size // length
    narrowest = min(_REQUEST_BYTES // (width * size), next_power_of_two(groups))
    across = max(narrowest, _THREADS // next_power_of_two(ceil_div(length, 2 * _BATCH)))
    shared_bytes = _THREADS * width * 2 * max(size, 4)  # a largest value and a sum for each column
    kernel = KernelSpec.of(
        "softmax_columns.cu.j2",
        f"{operation.name}_columns",
        operation=operation.cpp,
        element=out.dtype.cpp,
        rank=out.ndim - 1,
        width=width,
        threads=_THREADS,
        shared_bytes=shared_bytes,
    )
    columns = {
        "x": array_struct(x, x.ndim),
        "out": array_struct(out, out.ndim),
        "shape": axes(out.shape[:-1]),
        "groups": groups,
        "length": length,
        "across": across,
    }
    blocks = ceil_div(groups, across)
    builder.launch(
        kernel, blocks, _THREADS, (columns,), shared_bytes=shared_bytes, version="columns"
    )


def _in_groups(array: Operand, width: int) -> Operand:
    *shape, columns, length = array.shape
    *strides, stride, step = array.strides
    return array.view((*shape, columns // width, length), (*strides, stride * width, step))
