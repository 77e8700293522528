"""Gets one of the two 1-bit products from the other, for GPUs that have only one.

popcount(a ^ b) = popcount(a) + popcount(b) - 2 popcount(a & b).
"""

from dataclasses import replace

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._fusion import Stage
from ...core._structs import axes, matrix
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address, Word
from ._problem import Problem, Side

_WARPS = 8


def with_other_bit_op(builder: PlanBuilder, problem: Problem) -> Problem:
    """The same result, from a kernel that sums with the other operation."""
    wants_xor = problem.a.dtype == dt.BITS_XOR
    text = "ones_a + ones_b - 2 * acc" if wants_xor else "(ones_a + ones_b - acc) // 2"
    shape, output = problem.out.shape, problem.output
    counts = (
        ("ones_a", _count_ones(builder, problem.a).broadcast_to(shape, "a")),
        ("ones_b", _count_ones(builder, problem.b).transposed().broadcast_to(shape, "b")),
    )
    stages = (Stage.of(text, "ones_a", "ones_b"), *output.stages)
    return replace(problem, output=replace(output, stages=stages, arrays=output.arrays + counts))


def _count_ones(builder: PlanBuilder, side: Side) -> Operand:
    values = side.values
    batch = values.compact().shape[:-2]
    counts = builder.scratch((*batch, side.outer, 1), dt.INT64)
    kernel = KernelSpec.of("gemm_count_ones.cu.j2", "gemm_count_ones", rank=len(batch))
    parameters: tuple[Word | Struct, ...] = (
        Address.of(counts),
        counts.size,
        matrix(values),
        axes(batch),
        *values.shape[-2:],
    )
    builder.launch(kernel, ceil_div(counts.size, _WARPS), 32 * _WARPS, parameters)
    return counts
