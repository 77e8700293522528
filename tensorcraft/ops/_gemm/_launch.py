"""The launches of a product whose tiling is chosen: any packing, the kernel, and any reduction."""

import math
from dataclasses import replace

from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._fusion import Output
from ...runtime import _dtypes as dt
from ...runtime._errors import ConfigError
from ...runtime._plan import Address
from ._bits import with_other_bit_op
from ._fma_rungs import DoubleBuffer
from ._pack import pack_side
from ._problem import Problem
from ._reduce import reduce_parts
from ._rung import Gate, Rung, Setup, Tiling

# The largest product of two stored elements. A part's sum must fit an int32.
_LARGEST_PRODUCT = {
    dt.INT8: 128**2,
    dt.UINT8: 255**2,
    dt.INT4: 2 * 8**2,
    dt.UINT4: 2 * 15**2,
    dt.BITS_AND: 8,
    dt.BITS_XOR: 8,
}


def add_product(builder: PlanBuilder, rung: Rung, tiling: Tiling, problem: Problem) -> None:
    setup, _ = rung.set_up_for(tiling, problem, builder.device)
    parts, k_per_part = cut_k(setup, problem, tiling.split_k)
    setup = setup._replace(tiling=tiling._replace(split_k=int(parts)))
    if setup.route.a.kind == "packed" and setup.route.a != problem.a.dtype:
        problem = with_other_bit_op(builder, problem)
    if parts == 1:
        _multiply(builder, rung, setup, problem)
        return
    sums = builder.scratch((setup.tiling.split_k, *problem.out.shape), problem.output.sums)
    _multiply(builder, rung, setup, problem.split(sums, k_per_part))
    reduce_parts(builder, sums, problem.output)


def cut_k(setup: Setup, problem: Problem, count: int) -> tuple[int, int]:
    """About `count` parts of K: how many, and their length in the kernel's elements."""
    tiling, spread = setup.tiling, setup.route.spread
    unit = math.lcm(tiling.block_k * tiling.cluster_k, 16)  # parts begin on a step, and aligned
    length = round_up(ceil_div(problem.k * spread, count), unit)
    # Integer sums over more of K than this could overflow, so parts are added in 64 bits.
    if largest := _LARGEST_PRODUCT.get(problem.a.dtype):
        longest = (2**31 - 1) // largest * spread // unit * unit
        if longest == 0:
            raise ConfigError(
                f"block_k is {tiling.block_k}, too long for exact sums; use a smaller one"
            )
        length = min(length, longest)
    elif count == 1:
        return 1, length
    return ceil_div(problem.k * spread, length), length


def _multiply(builder: PlanBuilder, rung: Rung, setup: Setup, problem: Problem) -> None:
    tiling, route, accesses, _ = setup
    if tiling.swap_operands:
        problem = problem.swapped()
    flag = None
    if route.parts > 1:
        cleared = builder.scratch((1, 1, 1), dt.INT32)
        reduce_parts(builder, None, Output(cleared, dt.INT32))
        flag = Address.of(cleared)

    a, b = (
        pack_side(builder, side, access, way, flag) if access.packs else side
        for side, access, way in zip((problem.a, problem.b), accesses, (route, route.swapped()))
    )
    packed = replace(problem, a=a, b=b)
    rung.launch(builder, setup._replace(gate=Gate(flag, False) if flag else None), packed)
    if flag is not None:
        _stand_in(builder, tiling, problem, Gate(flag, True))


def _stand_in(builder: PlanBuilder, split: Tiling, problem: Problem, gate: Gate) -> None:
    """The FMA kernel, for float32 data that turns out too large, too small or not finite to split.

    The device decides which of the two runs, so the host never waits for the answer.
    """
    rung = DoubleBuffer()
    route = rung.route(problem, builder.device)
    kept = {"split_k": split.split_k, "swap_operands": split.swap_operands}
    setup = rung.set_up({**rung.presets(route)[0], **kept}, route, problem, builder.device)
    rung.launch(builder, setup._replace(gate=gate), problem)
