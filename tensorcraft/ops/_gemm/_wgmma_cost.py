"""An estimate of the wgmma rung's time in clocks, which only has to rank tilings."""

from dataclasses import dataclass
from math import gcd
from typing import NamedTuple

from ...core._builder import ceil_div, round_up
from ...runtime._arch import Device
from ._cost import L2_BYTES_PER_CLOCK, MEMORY_LATENCY, slowest, steps_per_tile
from ._problem import Problem
from ._route import tensor_rate
from ._rung import Setup, Tiling
from ._stream_k import share_out, slot_count

_LINE_BYTES = 128
_OVERLAP = 6  # for `slowest`
_CLEARING_CLOCKS = 3500  # stream-K's first launch


@dataclass(frozen=True)
class HopperCosts:
    """In clocks, unless named otherwise. A line is 128 bytes of an operand.

    They were fitted together to 21,000 timings of 660 float16 products and convolutions on an
    H100, where the tiling that they rank first is 3% behind the best on average. None is a
    measurement by itself.
    """

    # Tensor cores
    math_factor: float = 1.16  # on their nominal time
    integer_factor: float = 1.0  # in its place, as integers draw less power; not fitted
    turns_factor: float = 1.06  # when warpgroups take turns at them
    per_step: float = 55
    idle_gain: float = 0.26  # an exponent: SMs that stand idle leave power for the others' clock
    # One SM's loads
    per_stage: float = 146
    bytes_per_clock: float = 149
    per_line: float = 1.36  # that its TMA asks for
    per_missing_line: float = 2.66  # more, if TMA fills it with zeros
    per_short_line: float = 8.6  # more, if K ends within it
    latency: float = 1600
    multicast_latency: float = 250
    # The L2 cache. Neighbouring blocks ask for the same B, and gain from that with no cluster.
    l2_bytes_per_clock: float = 56  # for each SM, while all are loading
    b_factor: float = 0.66
    larger_factor: float = 1.44  # for the operand that misses it more often
    unaligned_factor: float = 1.28  # for rows that straddle its lines
    pair_factor: float = 1.12  # for a cluster of two
    a_sharing: float = 0.38  # exponents of the number of blocks that share a load
    b_sharing: float = 0.3
    # A tile's end
    per_tile: float = 150
    per_unaligned_element: float = 0.013
    per_operation: float = 0.0083  # for each element, and step of the epilogue's expression
    per_waiting_byte: float = 0.000083  # of all blocks, while nothing hides their stores
    stored_bytes_per_clock: float = 14.6
    per_exchanged_byte: float = 0.127
    # The kernel's start and end
    start: float = 780
    cluster: float = 230
    fitted: float = 1000
    crowded: float = 420  # a block that leaves no room for the next launch's
    per_first_byte: float = 0.033
    per_last_byte: float = 0.027
    per_last_ping_pong_byte: float = 0.018
    per_part_byte: float = 0.00026  # of a split K's sums, beyond what any rung pays for them


HOPPER = HopperCosts()


class Block(NamedTuple):
    """What the rung knows of a block, besides its tiling."""

    loaded_width: int
    stage_bytes: int
    defers_stores: bool
    trims_a: bool
    short_steps: int  # those of a tile within which K, or a convolution's channels, end


def persistent_cycles(setup: Setup, problem: Problem, device: Device, block: Block) -> float:
    tiling, costs = setup.tiling, HOPPER
    blocks = tiling.tile_count(problem) * tiling.cluster
    slots = slot_count(tiling.cluster, device)
    waves, active = ceil_div(blocks, slots), min(blocks, slots)
    steps = steps_per_tile(tiling, setup.route, problem)
    math = _math_clocks(setup, device)
    step = slowest(
        math,
        costs.per_stage + block.stage_bytes / costs.bytes_per_clock,
        *_load_clocks(setup, problem, block, steps, active / device.sm_count),
        (costs.latency + costs.multicast_latency * (tiling.cluster > tiling.cluster_k))
        / (tiling.stages - 1),
        power=_OVERLAP,
    )
    main, area = steps * step, tiling.block_m * tiling.block_n

    is_split = tiling.split_k > 1
    size = (problem.output.sums if is_split else problem.out.dtype).size
    stored = area * size
    is_unaligned = _stores_straddle_lines(problem, tiling.block_n * size, tiling.block_n)
    epilogue = costs.per_tile + area * is_unaligned * costs.per_unaligned_element
    epilogue += 0 if is_split else _operations(tiling, problem) * costs.per_operation
    if tiling.ping_pong:  # half as many warps work on it, but under the other half's products
        epilogue *= 2
        between = max(0, epilogue - main)
    else:
        between = epilogue + (not block.defers_stores) * stored * active * costs.per_waiting_byte

    per_last_byte = costs.per_last_ping_pong_byte if tiling.ping_pong else costs.per_last_byte
    ends = costs.start + epilogue + stored * per_last_byte / tiling.cluster_k
    ends += costs.cluster * (tiling.cluster > 1) + costs.fitted * (tiling.max_block_n > 0)
    ends += costs.crowded * (tiling.stages * block.stage_bytes > 2**17)
    ends += block.stage_bytes * costs.per_first_byte
    ends += is_split * blocks / tiling.cluster_k * stored * costs.per_part_byte
    if tiling.cluster_k > 1:  # its blocks are not persistent
        ends = waves * (ends + 4 * area * (1 - 1 / tiling.cluster_k) * costs.per_exchanged_byte)

    work = waves * (blocks / device.sm_count / waves) ** (costs.idle_gain * math / step)
    if tiling.stream_k and (sharing := share_out(setup, problem, device)).tiles:
        work = blocks / (sharing.workers * tiling.cluster)
        # A worker stores one share, and loads the others of one tile.
        exchange = 2 * MEMORY_LATENCY + 4 * area / L2_BYTES_PER_CLOCK
        ends += _CLEARING_CLOCKS + sharing.most_shares * exchange
    storing = waves * stored / tiling.cluster_k / costs.stored_bytes_per_clock
    storing *= costs.unaligned_factor if is_unaligned else 1
    return slowest(work * main + (waves - 1) * between + ends, storing, power=_OVERLAP)


def _operations(tiling: Tiling, problem: Problem) -> float:
    """Of a tile's expression. It runs on whole boxes, and waits for its loads in each."""
    output, size = problem.output, problem.out.dtype.size
    box_bytes = gcd((tiling.max_block_n or tiling.block_n) * size, _LINE_BYTES)
    width = round_up(tiling.block_n * size, box_bytes) / size
    return (
        tiling.block_m * width * (output.operations + output.loads * (_LINE_BYTES / box_bytes - 1))
    )


def _math_clocks(setup: Setup, device: Device) -> float:
    """Of one step."""
    tiling, route, costs = setup.tiling, setup.route, HOPPER
    # A narrow instruction waits for its 64 rows of A to come from shared memory.
    width = max(tiling.block_n, 32 + tiling.block_n / 2)
    if route.a_share < 1:  # so does any sparse one: at its rate, B takes all the bandwidth
        width = tiling.block_n + 32
    nominal = tiling.block_m * width * tiling.block_k * route.terms / tensor_rate(route.a, device)
    if tiling.warpgroups > 1 and not tiling.ping_pong:
        nominal *= costs.turns_factor
    factor = costs.integer_factor if route.a.kind == "int" else costs.math_factor
    return nominal * factor + costs.per_step


def _load_clocks(
    setup: Setup, problem: Problem, block: Block, steps: int, busy_share: float
) -> tuple[float, float]:
    """Of one step: in the SM's TMA, and in the L2 cache."""
    tiling, route, (a, b), _ = setup
    costs, depth = HOPPER, tiling.block_k * route.size * route.parts / _LINE_BYTES
    a_lines, b_lines = tiling.block_m * route.a_share, block.loaded_width
    if not b.k_major:  # rows that are an odd multiple of 64 or 32 bytes move in such pieces
        b_lines *= _LINE_BYTES // gcd(b_lines * route.size, _LINE_BYTES)

    # The tiles at the edges set the time.
    missing = (
        min(-problem.n % (tiling.block_n * tiling.cluster_n), tiling.block_n) / tiling.cluster_m
    )
    if not block.trims_a:
        overhang = -problem.m % (tiling.block_m * tiling.cluster_m)
        missing += min(overhang, tiling.block_m) / tiling.cluster_n
    short = a.k_major * min(tiling.block_m, problem.m) / tiling.cluster_n
    short += b.k_major * min(tiling.block_n, problem.n) / tiling.cluster_m
    short *= block.short_steps / (steps * tiling.split_k * tiling.cluster_k)
    asked = a_lines / tiling.cluster_n + b_lines / tiling.cluster_m
    tma = depth * (asked * costs.per_line + missing * costs.per_missing_line)

    a_pitch = problem.a.values.strides[-2 if a.k_major else -1] * route.size
    b_pitch = problem.b.values.strides[-2 if b.k_major else -1] * route.size
    a_straddles = a_pitch % _LINE_BYTES > 0 and not a.packs and route.a_share == 1
    b_straddles = (b_pitch % _LINE_BYTES > 0 and not b.packs) or block.loaded_width > tiling.block_n
    a_cost = _line_cost(a_straddles, problem.m > problem.n) / tiling.cluster_n**costs.a_sharing
    b_cost = _line_cost(b_straddles, problem.n > problem.m) / tiling.cluster_m**costs.b_sharing
    l2 = (a_lines * a_cost + b_lines * b_cost * costs.b_factor) * depth * _LINE_BYTES
    l2 *= costs.pair_factor if tiling.cluster == 2 else 1
    return tma + short * costs.per_short_line, l2 * busy_share**0.5 / costs.l2_bytes_per_clock


def _line_cost(straddles: bool, is_larger: bool) -> float:
    return (HOPPER.unaligned_factor if straddles else 1) * (
        HOPPER.larger_factor if is_larger else 1
    )


def _stores_straddle_lines(problem: Problem, row_bytes: int, block_n: int) -> bool:
    pitch = max(problem.out.strides[-2:]) * problem.out.dtype.size
    is_cut = row_bytes % _LINE_BYTES != 0 and problem.n > block_n and not problem.is_column_major
    return is_cut or pitch % _LINE_BYTES != 0
