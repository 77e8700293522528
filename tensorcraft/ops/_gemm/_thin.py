"""The mma rung's tilings for shallow, small and poorly aligned 16-bit products, and their cost."""

from typing import Any

from ...core._builder import ceil_div, next_power_of_two, round_up
from ...core._footprint import Footprint
from ...runtime._arch import Device
from ._cost import L2_BYTES_PER_CLOCK, MEMORY_LATENCY, slowest, steps_per_tile
from ._problem import Problem
from ._rung import Setup, Tiling

BUSY_LATENCY = 1.5 * MEMORY_LATENCY  # of a load, while device memory works at its full rate
_STEP = 64  # of K, in the other rungs' tiles
_FEW_STEPS = 4 * _STEP
_WIDEST_WARP = 96
_WARP_SUMS = 2048  # few enough that an SM holds many warps
_MOST_LOADS = 96  # of a thread in a step; more would not fit its registers
# Instructions that a warp issues, roughly, by the compiled code.
_PER_TILE, _PER_COPY, _PER_STORE, _PER_PAIR = 200, 10, 8, 3
_CLOCKS_PER_INSTRUCTION = 3  # of one warp


def is_shallow(problem: Problem) -> bool:
    """Whether K is too short for a pipeline: under a step, or a few for many narrow tiles."""
    short, long = sorted((problem.m, problem.n))
    limit = _FEW_STEPS if short <= 48 and problem.batches * long > 8192 else _STEP
    return problem.a.dtype.size == 2 and problem.k < limit


def one_stage_tilings(problem: Problem, vectors: tuple[int, int]) -> list[dict[str, Any]]:
    """Each warp has whole rows of the tile, which it stores in long runs.

    `vectors` are the elements in a load of A, and of B.
    """
    is_small = max(problem.m, problem.n) <= _STEP
    if not is_small and (problem.k > _FEW_STEPS or _stores_down_columns(problem)):
        return []
    shares = [_even_share(problem.k, most) for most in (_STEP, _STEP // 2)]
    depths, tilings = dict.fromkeys([*shares, next_power_of_two(shares[0])]), []
    widths = [_even_share(problem.n, most) for most in (_WIDEST_WARP, 64)]
    for block_n in dict.fromkeys([*widths, next_power_of_two(widths[1])]):
        tallest = 64 if block_n == 16 else 32 if 32 * block_n <= _WARP_SUMS else 16
        height = max(16, next_power_of_two(problem.m))
        shapes = [(min(height, 4 * tallest), min(height, tallest)), (min(height, 64), 16)]
        for block_m, warp_m in dict.fromkeys(shapes):
            tile = {"block_m": block_m, "block_n": block_n, "warp_m": warp_m, "warp_n": block_n}
            loads_per_k = (block_m / vectors[0] + block_n / vectors[1]) / (32 * block_m // warp_m)
            fitting = (depth for depth in depths if depth * loads_per_k <= _MOST_LOADS)
            tilings += [{**tile, "block_k": depth, "stages": 1} for depth in fitting]
    return tilings


def narrow_tilings(problem: Problem) -> list[dict[str, Any]]:
    """Pipelines, for where a copy of an operand would cost a fair share of the product's time."""
    if min(problem.m, problem.n) > 512 or (_stores_down_columns(problem) and problem.k < 1024):
        return []
    shapes = [(128, 128, 64, 32), (128, 64, 32, 32), (64, 64, 32, 32), (128, 32, 32, 32)]
    shapes += [(64, 32, 16, 32), (64, 16, 16, 16)]
    return [
        {"block_m": m, "block_n": n, "block_k": 32, "warp_m": warp_m, "warp_n": warp_n}
        for m, n, warp_m, warp_n in shapes
        if m < max(2 * problem.m, 128) and n < max(2 * problem.n, 32)
    ]


def _stores_down_columns(problem: Problem) -> bool:
    return problem.is_column_major and problem.n > 1


def _even_share(length: int, most: int) -> int:
    """The least multiple of 16 that covers `length` in as few pieces as `most` does."""
    return round_up(ceil_div(length, ceil_div(length, most)), 16)


def copies_per_step(setup: Setup) -> int:
    """The loads, each by a whole warp, that fill a stage.

    Where lines do not divide evenly among the threads, each load has an address of its own to work
    out and to keep, and counts as three.
    """
    tiling, threads, total = setup.tiling, 32 * _warps(setup.tiling), 0
    for block, access in zip((tiling.block_m, tiling.block_n), setup.accesses):
        per_line = (tiling.block_k if access.k_major else block) // access.vector
        total += block * tiling.block_k // access.vector * (3 if threads % per_line else 1)
    return ceil_div(total, 32)


def filling_cycles(setup: Setup) -> float:
    """What a pipeline spends on starting up, which matters only beside a shallow product."""
    copies = setup.tiling.stages * copies_per_step(setup) / _warps(setup.tiling)
    return _CLOCKS_PER_INSTRUCTION * (_PER_TILE + copies * _PER_COPY / 2)


def _warps(tiling: Tiling) -> int:
    return tiling.block_m * tiling.block_n // (tiling.warp_m * tiling.warp_n)


def one_stage_cycles(
    setup: Setup, problem: Problem, device: Device, block: Footprint, rate: float, run: int
) -> float:
    """`rate` is in multiply-adds for each clock, and `run` the elements in a store."""
    tiling, steps = setup.tiling, steps_per_tile(setup.tiling, setup.route, problem)
    area, warps = tiling.block_m * tiling.block_n, _warps(tiling)
    tiles = ceil_div(tiling.tile_count(problem), device.sm_count)
    resident = min(tiles, block.blocks_per_sm(device) * block.threads // (32 * warps))

    # Each of these is the clocks that one tile takes of something that the SM's tiles share.
    rows, columns = min(tiling.block_m, problem.m), min(tiling.block_n, problem.n)
    stored = 32 if _stores_down_columns(problem) else problem.out.dtype.size  # a sector each
    k = ceil_div(problem.k, tiling.split_k)
    moving = (2 * (rows + columns) * k + rows * columns * stored) / L2_BYTES_PER_CLOCK
    math = steps * area * tiling.block_k / rate
    storing = area / 32 * (_PER_STORE / run + _PER_PAIR / 2 + problem.output.operations)
    instructions = warps * _PER_TILE + steps * copies_per_step(setup) * _PER_COPY + storing
    # It waits for each step's loads and for its own instructions, while the others work.
    waiting = (steps * BUSY_LATENCY + _CLOCKS_PER_INSTRUCTION * instructions / warps) / resident
    return tiles * slowest(moving, math + instructions / 4, waiting) + MEMORY_LATENCY / 2
