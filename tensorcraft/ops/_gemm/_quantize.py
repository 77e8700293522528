"""tc.quantize: 8-bit values and the float32 scales that gemm takes with them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, ceil_div
from ...core._call import call
from ...core._fusion import Output
from ...core._op import DTypeLike, Op, Request, Result
from ...core._sample import samples_beside
from ...core._structs import axes, matrix
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand, merge_axes
from ._reduce import reduce_parts

_LARGEST = {dt.E4M3: 448, dt.E5M2: 57344, dt.INT8: 127}
# A warp's patch; see kernels/gemm/quantize.cuh.
_PATCH_LINES, _PATCH_LENGTH = 16, 128
_WARPS = 4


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
    if values.dtype not in _LARGEST:
        raise TypeError(f"dtype is {values.dtype}; use one of {dt.names(_LARGEST)}")
    sizes, transposed = _block_sizes(request.options.block, x), _is_transposed(x)
    if scale.size == 0:
        return
    largest = builder.scratch(scale.shape, dt.INT32)
    reduce_parts(builder, None, Output(largest.view((1, 1, scale.size), (0, 0, 1)), dt.INT32))

    while x.ndim < 2:
        x, values = x.with_axis(0), values.with_axis(0)
    blocks = (*x.shape[:-2], *(scale.shape[-2:] or (1, 1)))
    arrays = [x, values, largest.broadcast_to(blocks, "scale"), scale.broadcast_to(blocks, "scale")]
    if transposed:
        arrays, sizes = [array.transposed() for array in arrays], sizes[::-1]
    if x.size == 0:  # no elements, but scales to set
        arrays[0] = arrays[0].view((*(max(1, n) for n in x.shape[:-2]), 0, 0), arrays[0].strides)
    _launch(builder, merge_axes(arrays, x.ndim - 2), sizes)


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


def _launch(builder: PlanBuilder, arrays: list[Operand], sizes: tuple[int | None, ...]) -> None:
    x, values, _, scale = arrays
    # Where an axis is empty, the patches still cover every scale.
    extents = [
        max(n, (count - 1) * (size or 0) + 1)
        for n, count, size in zip(x.shape[-2:], scale.shape[-2:], sizes)
    ]
    patches = (
        *x.shape[:-2],
        ceil_div(extents[0], _PATCH_LINES),
        ceil_div(extents[1], _PATCH_LENGTH),
    )
    quantizing = {
        **dict(zip(("source", "target", "largest", "scales"), map(matrix, arrays))),
        **dict(
            zip(("lines", "length", "scaled_lines", "scaled_length"), (*x.shape[-2:], *extents))
        ),
        "patch_count": math.prod(patches),
        "patches": axes(patches),
    }
    for step in "measure", "convert":
        kernel = KernelSpec.of(
            "quantize.cu.j2",
            f"quantize_{step}",
            step=step,
            source=x.dtype.cpp,
            target=values.dtype.cpp,
            rank=x.ndim - 2,
            block_lines=sizes[0] or 0,
            block_length=sizes[1] or 0,
            largest=_LARGEST[values.dtype],
        )
        builder.launch(kernel, ceil_div(math.prod(patches), _WARPS), 32 * _WARPS, [quantizing])


QUANTIZE = Op(
    name="quantize",
    inputs=("x",),
    outputs=("values", "scale"),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "quantize"),
)
