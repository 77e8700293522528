"""Plans softmax along an axis that is not the result's dense one."""

from ...core._builder import PlanBuilder, ceil_div, next_power_of_two
from ...core._structs import axes
from ...jit._render import KernelSpec
from ...runtime._arch import Device
from ...runtime._operand import ALIGNMENT, Operand, merge_axes
from ._launch import RowFunction, array_struct

_THREADS, _FEWER_THREADS = 512, 128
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
    widest = ALIGNMENT // size
    aligned = all(array.is_dense(-2) and array.alignment(-2) == ALIGNMENT for array in (x, out))
    if not aligned or out.shape[-2] % widest:
        widest = 1
    threads, width, across = _choose(out.size // length, length, size, widest, builder.device)
    x, out = _in_groups(x, width), _in_groups(out, width)

    groups = out.size // length
    shared_bytes = threads * width * 2 * max(size, 4)  # a largest value and a sum for each column
    kernel = KernelSpec.of(
        "softmax_columns.cu.j2",
        f"{operation.name}_columns",
        operation=operation.cpp,
        element=out.dtype.cpp,
        rank=out.ndim - 1,
        width=width,
        threads=threads,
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
        kernel, blocks, threads, (columns,), shared_bytes=shared_bytes, version="columns"
    )


def _choose(
    columns: int, length: int, size: int, widest: int, device: Device
) -> tuple[int, int, int]:
    """A block's threads, the columns of each, and how many threads are side by side.

    Short columns that would leave SMs idle go to smaller blocks, and then to narrower vectors.
    """
    deep = next_power_of_two(ceil_div(length, 2 * _BATCH))
    narrowest = min(_REQUEST_BYTES // (widest * size), next_power_of_two(columns // widest))
    threads, width, across = _THREADS, widest, max(narrowest, _THREADS // deep)
    for narrower in widest, min(widest, max(4 // size, 1)):
        is_coalesced = _FEWER_THREADS // deep * narrower * size >= _REQUEST_BYTES
        if is_coalesced and columns < device.sm_count * across * width:
            threads, width, across = _FEWER_THREADS, narrower, _FEWER_THREADS // deep
    return threads, width, across


def _in_groups(array: Operand, width: int) -> Operand:
    *shape, columns, length = array.shape
    *strides, stride, step = array.strides
    return array.view((*shape, columns // width, length), (*strides, stride * width, step))
