"""Row operations in tc.batch_invariant(): a row's length alone decides who sums which elements.

Otherwise its address would too, since vectors start where the result is aligned.
"""

from dataclasses import replace

from ...core._builder import PlanBuilder
from ...core._copy import copy_into
from ...runtime._operand import ALIGNMENT, Operand
from ._launch import RowFunction, launch_rows
from ._layout import Rows


def aligned_input(builder: PlanBuilder, source: Operand, x: Operand) -> Operand:
    """`source`, or a copy of it, for an operation on the rows of `x`."""
    copy = _aligned(builder, source, x)
    return source if copy is source else copy_into(builder, copy, source)


def launch_invariant(builder: PlanBuilder, operation: RowFunction, rows: Rows) -> None:
    """The weight and the bias, which `operation` points to, have been through `aligned_input`."""
    x = rows.x
    aligned = replace(
        rows,
        x=aligned_input(builder, x, x),
        residual=rows.residual and aligned_input(builder, rows.residual, x),
        out=_aligned(builder, rows.out, x),
        sum=rows.sum and _aligned(builder, rows.sum, x),
        is_scalar=not _has_whole_vectors(x),
    )
    launch_rows(builder, operation, aligned)
    for result, written in (rows.out, aligned.out), (rows.sum, aligned.sum):
        if result and written and written is not result:
            copy_into(builder, result, written)


def _has_whole_vectors(x: Operand) -> bool:
    """If not, even contiguous rows differ in alignment, and so are taken an element at a time."""
    return x.shape[-1] * x.dtype.size % ALIGNMENT == 0


def _aligned(builder: PlanBuilder, array: Operand, x: Operand) -> Operand:
    if not _has_whole_vectors(x) or (array.is_dense(-1) and array.alignment(-1) == ALIGNMENT):
        return array
    return builder.scratch(array.shape, array.dtype)
