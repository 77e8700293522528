"""Plans the copy of an operand into the form that a rung needs."""

import math
from dataclasses import replace

from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._structs import axes, matrix
from ...jit._render import KernelSpec
from ...runtime._dtypes import DType
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ._problem import Side
from ._route import Route
from ._rung import Access, is_k_major

_THREADS = 256


def packed_shape(side: Side, access: Access, route: Route) -> tuple[int, ...]:
    """(batches..., parts, lines, padded length). A broadcast batch is copied once."""
    outer, k = side.outer, side.values.shape[-1] * route.spread
    lines, length = (outer, k) if access.k_major else (k, outer)
    # Long lines start on a cache line, which costs little space and saves TMA a request a row.
    unit = 128 if length * route.size >= 1024 else 16
    batch = side.values.compact().shape[:-2]
    return (*batch, route.parts, lines, round_up(length, unit // route.size))


def packed_bytes(side: Side, access: Access, route: Route) -> int:
    return math.prod(packed_shape(side, access, route)) * route.size if access.packs else 0


def pack_side(
    builder: PlanBuilder, side: Side, access: Access, route: Route, flag: Address | None
) -> Side:
    """The side's copy. `flag` is set if a float32 is out of the range that can be split."""
    stored: DType = route.a if route.converts else side.dtype
    storage = builder.scratch(packed_shape(side, access, route), stored)
    *batch, _, lines, padded = storage.shape
    target = storage.permuted([*range(len(batch)), -2, -1])
    source = side.values if access.k_major else side.values.transposed()

    interleave = 1 if is_k_major(side) == access.k_major or lines < 16 else 64
    vectors = padded * stored.size // 16
    run = 1 if interleave == 1 else 2
    groups, runs = ceil_div(lines, interleave), ceil_div(vectors, run)
    threads = math.prod(batch) * groups * runs * run * interleave
    kernel = KernelSpec.of(
        "gemm_pack.cu.j2",
        "gemm_pack",
        source=side.dtype.cpp,
        target=stored.cpp,
        rank=len(batch),
        parts=route.parts,
        interleave=interleave,
    )
    packing = {
        "source": matrix(source),
        "target": matrix(target),
        "part_stride": lines * padded,
        "lines": lines,
        "length": source.shape[-1],
        "padded_length": padded,
        "threads": threads,
        "line_groups": groups,
        "runs_per_line": runs,
        "batches": axes(batch),
        "out_of_range": flag or 0,
    }
    builder.launch(kernel, ceil_div(threads, _THREADS), _THREADS, [packing])

    length = source.shape[-1] * route.spread
    values: Operand = target.view((*batch, lines, length), target.strides)
    values = values.broadcast_to((*side.values.shape[:-2], lines, length), "the copy")
    return replace(
        side,
        values=values if access.k_major else values.transposed(),
        part_stride=lines * padded if route.parts > 1 else 0,
    )
