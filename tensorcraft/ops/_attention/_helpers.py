"""Plans the small kernels around attention: copies, mask packing, the ticket counter, merging."""

import math
from collections.abc import Sequence

from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._task import task_kernel
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ._problem import (
    Problem,
    array_struct,
    counts_struct,
    has_whole_vectors,
    index_type,
    pages_struct,
)

_THREADS = 256
_SPLITS_PER_WARP = 8  # as Merge::kChunk


def copy_lines(
    builder: PlanBuilder,
    pairs: Sequence[tuple[Operand, Operand]],
    table: Operand | None = None,
    lengths: Operand | None = None,
) -> None:
    """Copies one or two sources to their targets: line for line, or through a page table."""
    source, target = pairs[0]
    is_wide = all(has_whole_vectors(x) for pair in pairs for x in pair)
    vector = 16 // source.dtype.size if is_wide else 1
    copies = [
        {"source": array_struct(x), "target": array_struct(y), "vectors": x.shape[3] // vector}
        for x, y in pairs
    ]
    nothing = {"source": array_struct(None), "target": array_struct(None), "vectors": 0}
    count = sum(x.size for x, _ in pairs) // vector
    task = {
        "pairs": [*copies, nothing][:2],
        "pages": pages_struct(table, target),
        "lengths": counts_struct(lengths),
        "count": count,
        "heads": source.shape[1],
        "rows": source.shape[2],
        "capacity": table.shape[1] * target.shape[2] if table else 0,
    }
    types = {
        "Element": {2: "u16", 4: "u32", 8: "u64"}[source.dtype.size],
        "PageIndex": index_type(table),
        "Count": index_type(lengths),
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


def cleared_tickets(builder: PlanBuilder) -> Address:
    tickets = Address.of(builder.scratch((1,), dt.INT32))
    builder.launch(task_kernel("attention", "clear_tickets", {}), 1, 1, [{"tickets": tickets}])
    return tickets


def merge(builder: PlanBuilder, problem: Problem, sums: Operand, totals: Operand) -> None:
    """Makes the results from `sums`, (splits, batch, heads, queries, padded size)."""
    splits, batch, heads, queries, padded = sums.shape
    rows, column_tiles = batch * heads * queries, padded // 32
    task = {
        "sums": Address.of(sums),
        "totals": Address.of(totals),
        "out": array_struct(problem.out),
        "lse": array_struct(problem.lse),
        "query_starts": counts_struct(problem.query_starts),
        "sequences": problem.sequences,
        "splits": splits,
        "rows": rows,
        "heads": heads,
        "queries": queries,
        "value_size": problem.out.shape[3],
        "column_tiles": column_tiles,
    }
    types = {"Element": problem.dtype.cpp, "Count": index_type(problem.query_starts)}
    threads = 32 * min(ceil_div(splits, _SPLITS_PER_WARP), 16)
    builder.launch(task_kernel("attention", "merge", types), rows * column_tiles, threads, [task])
