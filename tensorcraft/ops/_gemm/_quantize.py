"""tc.quantize: 8-bit values and the float32 scales that gemm takes with them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, ceil_div, gcd
from ...core._call import call
from ...core._map import Formula, launch_map
from ...core._memory_order import along_memory
from ...core._op import DTypeLike, Op, Request, Result
from ...core._sample import samples_beside
from ...core._structs import axes, matrix
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._arch import CudaArch
from ...runtime._operand import Operand, merge_axes
from .._rows._launch import RowFunction, launch_rows
from .._rows._layout import Rows

_TARGETS = dt.E4M3, dt.E5M2, dt.INT8
_SIDE = 128  # of a tile; see kernels/quantize/tiles.cuh


def quantize(
    x: Any,
    dtype: Any = "float8_e4m3fn",
    *,
    block: tuple[int | None, int | None] | None = None,
    out: tuple[Any, Any] | None = None,
    stream: Any = None,
) -> tuple[Any, Any]:
    """Returns `(values, scale)` with `x` close to `values * scale`, for fp8 or int8 values.

    One scale covers a `block` of (rows, columns) in the last two axes, None meaning all of them:
    (1, None) for rows, (None, 1) for columns, (1, 128) and (128, 128) for gemm's block scales.
    By default one scale covers the whole array. It takes the block's largest finite magnitude to
    the dtype's largest value. Infinities saturate; NaN stays NaN in fp8 and becomes 0 in int8.
    """
    if out is not None and not (isinstance(out, tuple) and len(out) == 2):
        raise TypeError("out must be a tuple of two arrays: (values, scale)")
    options = (dtype, tuple(block) if isinstance(block, list) else block)
    values, scale = call(QUANTIZE, options, {"x": x}, out or (None, None), stream=stream)
    return values, scale


class Options(NamedTuple):
    dtype: DTypeLike
    block: tuple[int | None, ...] | None


def _infer(request: Request) -> list[Result]:
    x, (dtype, block) = request.arrays["x"], request.options
    sizes = _block_sizes(block, x)
    # A transposed weight stays transposed, so that it needs no packing.
    order = (*range(x.ndim - 2), -1, -2) if _is_transposed(x) else None
    counts = (1 if size is None else ceil_div(n, size) for n, size in zip(x.shape[-2:], sizes))
    return [
        Result(x.shape, dt.as_dtype(dtype, "dtype"), order),
        Result(() if block is None else (*x.shape[:-2], *counts), dt.FLOAT32),
    ]


def _is_transposed(x: Operand) -> bool:
    return x.ndim >= 2 and 0 < abs(x.strides[-2]) < abs(x.strides[-1])


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    x, (values, scale) = request.arrays["x"], results
    if x.dtype not in dt.FLOATS:
        raise TypeError(f"x is {x.dtype}; use one of {dt.names(dt.FLOATS)}")
    if values.dtype not in _TARGETS:
        raise TypeError(f"dtype is {values.dtype}; use one of {dt.names(_TARGETS)}")
    if x.size == 0:
        _fill(builder, scale, 1)
        return
    block = request.options.block
    if block is None:  # as few and as long rows as the layouts allow
        values, x = along_memory(values, [x])
    while x.ndim < 2:
        x, values = x.with_axis(0), values.with_axis(0)
    # A block that covers its axis may as well be all of it.
    sizes = [
        size if size and size < n else None for size, n in zip(_block_sizes(block, x), x.shape[-2:])
    ]
    arrays = [x, values, scale]
    if block is not None and _is_transposed(x):
        arrays, sizes = [array.transposed() for array in arrays], sizes[::-1]
    if rows := _as_rows(arrays, sizes):
        launch_rows(builder, RowFunction("quantize_rows", "quantize/rows.cuh", "Quantize"), rows)
    else:
        _launch_tiles(builder, arrays, sizes)


def _block_sizes(block: Any, x: Operand) -> tuple[int | None, ...]:
    if block is None:
        return None, None
    if (
        not isinstance(block, tuple)
        or len(block) != 2
        or any(n not in (None, 1, 128) for n in block)
    ):
        raise ValueError(f"block is {block!r}; pass (rows, columns), each 1, 128 or None for all")
    if x.ndim < 2:
        raise ValueError(f"x has shape {x.shape}, but block needs two axes or more")
    return tuple(n and int(n) for n in block)


def _as_rows(arrays: Sequence[Operand], sizes: Sequence[int | None]) -> Rows | None:
    """Views in which each block is a row, if there are any."""
    x, values, scale = arrays
    *batches, lines, length = x.shape
    if scale.ndim == 0 and math.prod(batches) > 1:
        return None
    if sizes[0] != 1 and lines > 1:
        if any(sizes) or any(a.strides[-2] != length * a.strides[-1] for a in (x, values)):
            return None
        x, values = (a.view((*batches, 1, lines * length), a.strides) for a in (x, values))
    size = sizes[1] or x.shape[-1]
    if sizes[1] and length % size:
        return None
    shape = (*x.shape[:-1], length // size if sizes[1] else 1)
    x, values = (
        a.view((*shape, size), (*a.strides[:-1], size * a.strides[-1], a.strides[-1]))
        for a in (x, values)
    )
    return Rows(x, values, scales=scale.broadcast_to(shape, "scale").with_axis(-1))


def _launch_tiles(
    builder: PlanBuilder, arrays: Sequence[Operand], sizes: Sequence[int | None]
) -> None:
    x, values, scale = arrays
    peaks, stages = scale, ["Both"]  # one stage never touches the peaks
    is_shared = scale.ndim == 0 and math.prod(x.shape[:-2]) > 1
    if is_shared or any(size is None and n > _SIDE for size, n in zip(sizes, x.shape[-2:])):
        peaks, stages = builder.scratch(scale.shape, dt.INT32), ["Measure", "Apply"]
        _fill(builder, peaks, 0)
    blocks = (*x.shape[:-2], *(scale.shape[-2:] or (1, 1)))
    scale, peaks = (array.broadcast_to(blocks, "scale") for array in (scale, peaks))
    x, values, scale, peaks = merged = merge_axes([x, values, scale, peaks], x.ndim - 2)

    *batches, lines, length = x.shape
    counts = (*batches, ceil_div(lines, _SIDE), ceil_div(length, _SIDE))
    tiles = dict(zip(("source", "target", "scales", "peaks"), map(matrix, merged)))
    fields = {**tiles, "lines": lines, "length": length, "counts": axes(counts)}
    width = _widest_vector(x, values)
    # A thread holds 32 registers of the tile, and a lone 16-bit element takes a whole one.
    threads = 256 if width > 1 and x.dtype.size == 2 else 1024 if x.dtype.size == 8 else 512
    # Blackwell's code takes more registers.
    most_blocks = 3 if builder.device.arch < CudaArch.SM_100 else 2
    for stage in stages:
        kernel = KernelSpec.of(
            "quantize.cu.j2",
            "quantize_peaks" if stage == "Measure" else "quantize_tiles",
            source=x.dtype.cpp,
            target=values.dtype.cpp,
            stage=stage,
            rank=len(batches),
            width=width,
            threads=threads,
            blocks_per_sm=min(1024 // threads, most_blocks),
            block_lines=sizes[0] or 0,
            block_length=sizes[1] or 0,
        )
        builder.launch(kernel, math.prod(counts), threads, [fields], version="tiles")


def _fill(builder: PlanBuilder, array: Operand, value: int) -> None:
    launch_map(builder, "fill", Formula(str(value)), array, [array])  # a map needs an input


def _widest_vector(x: Operand, values: Operand) -> int:
    if not (x.is_dense(-1) and values.is_dense(-1)):
        return 1
    aligned = (array.alignment(-1) // array.dtype.size for array in (x, values))
    return int(gcd(x.shape[-1], *aligned))


QUANTIZE = Op(
    name="quantize",
    inputs=("x",),
    outputs=("values", "scale"),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "quantize"),
)
