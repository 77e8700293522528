"""Plans the launch that adds up the parts of a split K."""

from ...core._builder import PlanBuilder, ceil_div
from ...core._fusion import Output
from ...core._structs import axes
from ...jit._render import KernelSpec
from ...runtime._dtypes import INT32
from ...runtime._operand import Operand
from ...runtime._plan import Address

_THREADS = 128


def zeros(builder: PlanBuilder, count: int) -> Address:
    """At least so many int32 counters or flags."""
    cleared = builder.scratch((1, ceil_div(count, 4), 4), INT32)
    reduce_parts(builder, None, Output(cleared, INT32))
    return Address.of(cleared)


def reduce_parts(builder: PlanBuilder, parts: Operand | None, output: Output) -> None:
    """Stores the sum of `parts` through the epilogue; the sum of none is zero."""
    out = output.out
    run = 4 if out.shape[-1] % 4 == 0 else 1
    kernel = KernelSpec.of(
        "gemm_reduce.cu.j2",
        "gemm_reduce",
        sum=output.sums.cpp,
        run=run,
        output=output.spec(output.widest_store(run)),
    )
    source = (0, 0) if parts is None else (Address.of(parts), parts.shape[0])
    parameters = (*source, out.size, axes(out.shape[:-2]), output.struct())
    builder.launch(kernel, ceil_div(out.size // run, _THREADS), _THREADS, parameters)
