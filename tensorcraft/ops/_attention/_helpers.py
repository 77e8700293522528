"""Plans the small kernels around attention: copies, mask packing, the ticket counter, merging."""

import math
from collections.abc import Sequence

from ...core._builder import PlanBuilder, Struct, ceil_div, round_up
from ...core._task import task_kernel
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ...runtime._sizes import apply
from ._problem import (
    CacheScale,
    Problem,
    array_struct,
    by_start,
    counts_struct,
    has_whole_vectors,
    index_type,
    pages_struct,
    scale_struct,
    sink_type,
)

_THREADS = 256
_SPLITS_PER_WARP = 8  # as in Part::join
_MOST_PARTS_OF_A_WARP = 10  # on average, that it merges alone


def copy_lines(
    builder: PlanBuilder,
    pairs: Sequence[tuple[Operand, Operand]],
    table: Operand | None = None,
    lengths: Operand | None = None,
    starts: Operand | None = None,
    scales: Sequence[CacheScale] = (CacheScale(),),
) -> None:
    """Copies one or two sources to their targets: line for line, or through a page table."""
    source, target = pairs[0]
    is_wide = all(has_whole_vectors(x) for pair in pairs for x in pair)
    vector = 16 // source.dtype.size if is_wide else 1
    copies = [
        {
            "source": array_struct(x),
            "target": array_struct(y),
            "vectors": x.shape[3] // vector,
            "scale": scale_struct(scale),
        }
        for (x, y), scale in zip(pairs, scales)
    ]
    nothing = copies[0] | {"vectors": 0}
    count = sum(x.size for x, _ in pairs) // vector
    task = {
        "pairs": [*copies, nothing][:2],
        "pages": pages_struct(table, target),
        "lengths": counts_struct(lengths),
        "starts": counts_struct(starts),
        "count": count,
        "sequences": table.shape[0] if table else 0,
        "heads": source.shape[1],
        "rows": source.shape[2],
        "capacity": table.shape[1] * target.shape[2] if table else 0,
    }
    word, converts = f"u{8 * source.dtype.size}", source.dtype != target.dtype
    types = {
        "Element": source.dtype.cpp if converts else word,
        "Stored": target.dtype.cpp if converts else word,
        "PageIndex": index_type(table),
        "Count": index_type(lengths),
        "Start": index_type(starts),
    }
    kernel = task_kernel("attention", "copy_lines", types, kVector=vector)
    builder.launch(kernel, ceil_div(count, _THREADS), _THREADS, [task])


def aligned_copy(builder: PlanBuilder, x: Operand) -> Operand:
    """A copy whose lines are contiguous and start on 16 bytes. What is broadcast is copied once."""
    shape = (*x.compact().shape[:2], *x.shape[2:])
    storage = builder.scratch((*shape[:3], round_up(shape[3], 16 // x.dtype.size)), x.dtype)
    copy = storage.view(shape, storage.strides)
    copy_lines(builder, [(x.view(shape, x.strides), copy)])
    return copy.broadcast_to(x.shape, "the copy")


def mask_bits(builder: PlanBuilder, mask: Operand, block_n: int) -> Operand:
    """A boolean mask as four words for each row and step."""
    keys = mask.shape[3]
    lines, steps = mask.compact().shape[:3], ceil_div(keys, block_n)
    words = builder.scratch((*lines, 4 * steps), dt.INT32)
    count = math.prod(lines) * steps
    task = {
        "mask": array_struct(mask),
        "words": Address.of(words),
        "count": count,
        "heads": lines[1],
        "rows": lines[2],
        "steps": steps,
        "keys": keys,
    }
    kernel = task_kernel("attention", "mask_bits", {}, kBlockN=block_n)
    builder.launch(kernel, ceil_div(count, _THREADS), _THREADS, [task])
    return words.broadcast_to((*mask.shape[:3], 4 * steps), "the mask's bits")


def clear_tickets(builder: PlanBuilder, tickets: Address) -> None:
    builder.launch(task_kernel("attention", "clear_tickets", {}), 1, 1, [{"tickets": tickets}])


def merge(builder: PlanBuilder, problem: Problem, sums: Operand, totals: Operand) -> None:
    """Makes the results from `sums`, (splits, batch, heads, queries, padded size)."""
    splits, batch, heads, queries, padded = sums.shape
    rows, column_tiles = batch * heads * queries, padded // 32
    task = {
        "sums": Address.of(sums),
        "totals": Address.of(totals),
        "out": array_struct(problem.out),
        "lse": array_struct(problem.lse),
        "sinks": counts_struct(problem.sinks),
        "query_starts": counts_struct(problem.query_starts),
        "sequences": problem.sequences,
        "splits": splits,
        "rows": rows,
        "heads": heads,
        "queries": queries,
        "value_size": problem.out.shape[3],
        "column_tiles": column_tiles,
    }
    types = _merging_types(problem)
    threads = _merging_threads(splits, 16)
    builder.launch(task_kernel("attention", "merge", types), rows * column_tiles, threads, [task])


def merge_shares(
    builder: PlanBuilder, problem: Problem, parts: Problem, sharing: Struct, block_m: int
) -> None:
    """Makes the results from the `out` and `lse` of `parts`."""
    heads, padded = problem.k.shape[1], problem.padded_sizes[1]
    usual_rows = problem.longest[0] * problem.group
    task = {
        "sums": Address.of(parts.out),
        "totals": array_struct(parts.lse)["data"],
        "out": array_struct(by_start(problem, problem.out)),
        "lse": array_struct(problem.lse and by_start(problem, problem.lse)),
        "sinks": counts_struct(problem.sinks),
        "query_starts": counts_struct(problem.query_starts),
        "sharing": sharing,
        "sequences": problem.sequences,
        "heads": heads,
        "group": problem.group,
        "queries": problem.queries,
        "usual_rows": usual_rows,
        "value_size": problem.out.shape[3],
    }
    parts_of_row = ceil_div(sharing["count"], problem.sequences)
    has_many = bool(parts_of_row > _MOST_PARTS_OF_A_WARP)
    constants = {"kBlockM": block_m, "kPaddedValueSize": padded, "kManyParts": has_many}
    kernel = task_kernel("attention", "merge_shares", _merging_types(problem), **constants)
    jobs = problem.sequences * heads * usual_rows * ceil_div(padded, 128)
    if has_many:  # twice the mean number of parts, since one sequence may have most of them
        builder.launch(kernel, jobs, _merging_threads(2 * parts_of_row, 8), [task])
    else:
        builder.launch(kernel, ceil_div(jobs, 4), 4 * 32, [task])


def _merging_types(problem: Problem) -> dict[str, str]:
    start = index_type(problem.query_starts)
    return {"Element": problem.dtype.cpp, "Start": start, "Sink": sink_type(problem)}


def _merging_threads(parts: int, most_warps: int) -> int:
    """`most_warps` is Part::kMostWarps."""
    warps: int = apply(min, ceil_div(parts, _SPLITS_PER_WARP), most_warps)
    return 32 * warps
