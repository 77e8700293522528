"""Plans the lists of the steps that a mask leaves. See kernels/attention/step_lists.cuh."""

from typing import NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._task import task_kernel
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address, Word
from ._formula import bindings, formula_struct
from ._problem import Problem, array_struct

NO_LISTS = dict.fromkeys(("words", "batch_stride", "head_stride", "tile_stride"), 0)
_WARPS = 4
_OVERHEAD = 3  # as kListOverhead


class Walk(NamedTuple):
    """How a kernel divides the scores among tiles and steps."""

    rows: int  # of a tile
    step: int
    part: int  # the lines of a step that share four words of bits
    members: int  # the query heads that share a tile
    owns_keys: bool = False
    is_forward: bool = False  # its tiles count from the end, and its members take turns along them


def step_lists(
    builder: PlanBuilder, problem: Problem, bits: Operand | None, walk: Walk, tickets: Word = 0
) -> Struct:
    """`bits` are those of a boolean mask, with the tiles' own lines as rows. Clears `tickets`."""
    if not problem.lists_steps:
        return NO_LISTS
    if problem.rule:
        by_batch, by_head = (name in problem.rule.positions for name in ("batch", "head"))
    else:
        assert bits is not None
        by_batch, by_head = (stride != 0 for stride in bits.strides[:2])
    own, streamed = problem.queries, problem.keys
    shift, before, after = problem.bottom_right * (streamed - own), problem.left, problem.right
    if walk.owns_keys:
        own, streamed, shift, before, after = streamed, own, -shift, after, before
    line_rows = walk.members if walk.is_forward else 1
    heads = problem.q.shape[1] // walk.members if by_head else 1
    tiles, steps = ceil_div(own * line_rows, walk.rows), ceil_div(streamed, walk.step)
    lists, length = (problem.sequences if by_batch else 1) * heads * tiles, steps + _OVERHEAD
    if lists * length >= 2**31 - 1:
        raise ValueError(
            f"the mask has {lists * length} tiles, and the limit is {2**31 - 2}; split the call"
        )

    words = Address.of(builder.scratch((1 + lists * length,), dt.INT32))
    survey = {
        "words": words,
        "lists": lists,
        "heads": heads,
        "tiles": tiles,
        "steps": steps,
        "members": walk.members if by_head else 1,
        "first_row": own * line_rows - walk.rows if walk.is_forward else 0,
        "tile_stride": -walk.rows if walk.is_forward else walk.rows,
        "rows": walk.rows,
        "line_rows": line_rows,
        "own_count": own,
        "streamed_count": streamed,
        "shift": shift,
        "before": before,
        "after": after,
        "bits": array_struct(bits),
        "rule": formula_struct(problem.rule),
    }
    builder.launch(_kernel(problem, walk), ceil_div(lists * steps, _WARPS), 32 * _WARPS, [survey])
    task = {
        "words": words,
        "tickets": tickets,
        "lists": lists,
        "steps": steps,
        "step_lines": walk.step,
    }
    kernel = task_kernel("attention", "list_steps", {})
    builder.launch(kernel, ceil_div(lists, _WARPS), 32 * _WARPS, [task])
    return {
        "words": words,
        "batch_stride": heads * tiles * length if by_batch else 0,
        "head_stride": tiles * length if by_head else 0,
        "tile_stride": length,
    }


def _kernel(problem: Problem, walk: Walk) -> KernelSpec:
    types, expressions = bindings(Rule=problem.rule)
    constants = {
        "kMask": f"MaskKind::k{problem.mask_kind}",
        "kStep": walk.step,
        "kPart": walk.part,
        "kOwnsKeys": walk.owns_keys,
    }
    return KernelSpec.of(
        "attention_survey.cu.j2",
        "attention_mask_survey",
        expressions=expressions,
        types=tuple(types.items()),
        constants=tuple(constants.items()),
    )
