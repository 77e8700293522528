"""Turns a row operation into launches of the one skeleton, kernels/rows/skeleton.cuh."""

from dataclasses import dataclass, field, replace
from typing import Any

from ...core._builder import MAX_BLOCKS, PlanBuilder, Struct, ceil_div
from ...core._structs import axes
from ...jit._render import KernelSpec
from ...runtime._dtypes import FLOAT64, FLOATS, names
from ...runtime._operand import Operand, merge_axes
from ...runtime._plan import Address, Word
from ...runtime._sizes import concrete
from . import _config
from ._config import REDUCER_BYTES, WARP, Demand, RowConfig
from ._layout import Rows

_STATE_WORDS = 3  # the largest State, in float64
_SECTOR_BYTES = 32
MAX_I32_LENGTH = 2**29  # leaves room for the threads past the end of a row


@dataclass(frozen=True)
class RowFunction:
    """What is computed for each row."""

    name: str
    header: str
    cpp: str
    struct: Struct = field(default_factory=dict)


def require_float(x: Operand, name: str) -> None:
    if x.dtype not in FLOATS:
        raise TypeError(f"{name} is {x.dtype}; convert it to one of {names(FLOATS)}")


def launch_rows(builder: PlanBuilder, operation: RowFunction, rows: Rows) -> None:
    """Applies the operation along the last axis."""
    rows = _merged(rows)
    if rows.scales:
        operation = replace(operation, struct={"scales": array_struct(rows.scales, rows.out.ndim)})
    demand = _demand(rows)
    if builder.is_invariant:  # a few rows must be shared out as many would be
        demand = replace(demand, rows=MAX_BLOCKS)
    config = concrete(_config.choose(demand, builder.device))
    if config.team != "split":
        _launch(builder, operation, rows, config, "Both")
        return
    blocks = rows.count * config.parts
    partials = Address.of(builder.scratch((blocks, _STATE_WORDS), FLOAT64))
    _launch(builder, operation, rows, config, "Measure", partials)
    _launch(builder, operation, rows, config, "Apply", partials)


def _merged(rows: Rows) -> Rows:
    fields = "x", "out", "residual", "sum", "scales"
    arrays = {name: x for name in fields if (x := getattr(rows, name))}
    merged = merge_axes(list(arrays.values()), rows.out.ndim - 1)
    changes: dict[str, Any] = dict(zip(arrays, merged))
    return replace(rows, **changes)


def _demand(rows: Rows) -> Demand:
    return Demand(
        rows=rows.count,
        vectors=max(rows.length // rows.width, 1),
        least_vectors=max((rows.length - rows.most_edges(rows.width)) // rows.width, 1),
        width=rows.width,
        vector_bytes=rows.width * rows.x.dtype.size,
        most_vectors=_most_vectors(rows),
        term_bytes=tuple(rows.width * term.dtype.size for term in rows.terms),
        shifts_terms=rows.shifts_terms,
    )


def _most_vectors(rows: Rows) -> int:
    """Eight loads take half of a thread's 64 registers, and a shifted vector is two loads."""
    loads = sum(1 + rows.shifts(source) for source in (rows.x, rows.residual) if source)
    return 2 if loads > 2 else 4 if loads == 2 or rows.x.dtype == FLOAT64 else 8


def _launch(
    builder: PlanBuilder,
    operation: RowFunction,
    rows: Rows,
    config: RowConfig,
    stage: str,
    partials: Word = 0,
) -> None:
    out, width = rows.out, rows.width
    count, in_lanes = rows.count, config.team == "lanes"
    alignment = width
    if not in_lanes and rows.most_edges(width):
        # A block has threads to spare for longer edges, and then no two warps share a sector.
        alignment = _SECTOR_BYTES // out.dtype.size
    team_threads = config.lanes if in_lanes else config.threads
    left_over = rows.length - config.lanes * config.vectors * width if in_lanes else 0
    edges = ceil_div(max(rows.most_edges(alignment), left_over), team_threads)
    margins = rows.margins
    staging_bytes = _demand(rows).staging_bytes(config.slots)
    x, residual, total = rows.x, rows.residual, rows.sum
    if stage == "Apply" and total:
        x, residual, total = total, None, None

    kernel = KernelSpec.of(
        "rows.cu.j2",
        operation.name + ("_partials" if stage == "Measure" else ""),
        header=operation.header,
        operation=operation.cpp,
        element=x.dtype.cpp,
        result=out.dtype.cpp,
        weight=rows.weight.dtype.cpp if rows.weight else "void",
        bias=rows.bias.dtype.cpp if rows.bias else "void",
        column="i32" if rows.length <= MAX_I32_LENGTH else "i64",
        rank=out.ndim - 1,
        team="Block" if config.team == "split" else config.team.title(),
        stage=stage,
        lanes=config.lanes,
        width=width,
        vectors=config.vectors,
        edges=edges,
        slots=config.slots,
        staging_bytes=staging_bytes,
        reducer_bytes=REDUCER_BYTES,
        loops=config.chunks > 1 or config.team == "split",
        adds=residual is not None,
        shifts_x=rows.shifts(x),
        shifts_residual=rows.shifts(residual),
        shifts_terms=rows.shifts_terms,
    )
    arrays = {"x": x, "residual": residual, "out": out, "sum": total}
    problem = {
        **{name: array_struct(array, out.ndim) for name, array in arrays.items()},
        "shape": axes(out.shape[:-1]),
        "rows": count,
        "length": rows.length,
        "margin_before": margins[0],
        "margin_after": margins[1],
        "alignment": alignment,
        "parts": config.parts,
        "chunks": config.chunks,
        "parked_chunks": config.parked_chunks,
        "partials": partials,
    }
    parked = config.parked_chunks * config.threads * config.vectors * width * x.dtype.size
    staged = config.threads // WARP * staging_bytes
    builder.launch(
        kernel,
        ceil_div(count, config.threads // config.lanes) if in_lanes else count * config.parts,
        config.threads,
        (operation.struct, problem),
        shared_bytes=0 if in_lanes else REDUCER_BYTES + staged + parked,
        cluster=config.parts if config.team == "cluster" else 1,
        version=config.team,
        config=config,
    )


def array_struct(array: Operand | None, ndim: int) -> Struct:
    """A rows::Array."""
    *strides, step = array.strides if array else (0,) * ndim
    return {"data": Address.of(array) if array else 0, "step": step, "strides": axes(strides)}
