"""The rung for thin results, whose threads share out K: sliced_k."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...core._builder import ceil_div, next_power_of_two, round_up
from ...core._config import require_multiple
from ...core._footprint import Footprint
from ...core._select import Unsupported
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._cost import L2_BYTES_PER_CLOCK, MEMORY_LATENCY, slowest, steps_per_tile
from ._fma_rungs import FmaRung
from ._problem import Problem, Side
from ._route import Route
from ._rung import COMMON_FIELDS, Access, Setup, Tiling, is_k_major, widest_load
from ._thin import BUSY_LATENCY

_THREADS = 256
_LOAD_REGISTERS = 48, 72  # in `auto`'s tilings
_SUM_REGISTERS = 64
_LONG_ROW_BYTES = 2**15
_MOST_ELEMENTS = 256  # of a thread's sums, and of its loads in a step


def is_thin(problem: Problem) -> bool:
    """Whether the result is a few vectors, or small."""
    return min(problem.m, problem.n) <= 8 or max(problem.m, problem.n) <= 32


class SlicedK(FmaRung):
    version = "sliced_k"
    fields = (*COMMON_FIELDS, "block_k", "thread_m", "thread_n", "thread_k")
    widest_store = 1

    def route(self, problem: Problem, device: Device) -> Route:
        if problem.has_block_scales:
            raise Unsupported("sliced_k cannot apply block scales")
        return super().route(problem, device)

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        return [{"block_m": 32, "block_n": 8, "block_k": 64}]

    def fitted(self, problem: Problem, route: Route) -> Sequence[dict[str, Any]]:
        if not is_thin(problem) or problem.m < problem.n:  # lanes follow A, so it is the larger
            return ()
        found = (
            tuple(tiling.items())
            for shape in _thread_shapes(problem, route)
            for tiling in _blocks_of(*shape, problem)
        )
        return [dict(items) for items in dict.fromkeys(found)]

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        for axis in "mnk":
            block = fields[f"block_{axis}"]
            share = fields.setdefault(f"thread_{axis}", math.gcd(block, 4 // route.sum_words))
            require_multiple(f"block_{axis}", block, share, f"thread_{axis}")
        tiling = Tiling(**fields)
        require_multiple("the block's number of threads", _threads(tiling), 32, "whole warps")
        sums = tiling.thread_m * tiling.thread_n
        loads = (tiling.thread_m + tiling.thread_n) * tiling.thread_k
        if max(sums, loads) > _MOST_ELEMENTS:
            raise ConfigError(
                f"a thread would have {sums} sums and load {loads} elements in a step, and its "
                f"registers limit each to {_MOST_ELEMENTS}; use a smaller thread_m, thread_n or "
                "thread_k"
            )
        return tiling

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        if route.converts:
            return Access(k_major=True, vector=1, packs=True)
        k_major = is_k_major(side)
        # With equal blocks it cannot be told which side this is, so the load must suit both.
        shares = (tiling.block_m, tiling.thread_m), (tiling.block_n, tiling.thread_n)
        across = math.gcd(*(share for length, share in shares if length == block))
        limit = math.gcd(16 // route.size, tiling.thread_k if k_major else across)
        return Access(k_major, widest_load(side, k_major, limit), packs=False)

    def footprint(self, setup: Setup, problem: Problem) -> Footprint:
        tiling, route = setup.tiling, setup.route
        sum_bytes = tiling.block_m * tiling.block_n * 4 * route.sum_words
        registers = 32 + tiling.thread_m * tiling.thread_n * route.sum_words
        for loads, vector, lines in _loads(setup):
            registers += loads * ceil_div(vector * route.size, 4) + 2 * lines
        registers += 16 * (route.size == 1)  # for unpacking bytes
        slices = tiling.block_k // tiling.thread_k
        return Footprint(_threads(tiling), sum_bytes * (slices | 1), registers)

    def tiles_to_fill(self, setup: Setup, problem: Problem, device: Device) -> int:
        # Only many blocks on each SM have enough loads in flight.
        return device.sm_count * self.footprint(setup, problem).blocks_per_sm(device)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling, route = setup.tiling, setup.route
        block = self.footprint(setup, problem)
        tiles = ceil_div(tiling.tile_count(problem), device.sm_count)
        resident, warps = min(tiles, block.blocks_per_sm(device)), block.threads // 32
        sums, steps = tiling.thread_m * tiling.thread_n, steps_per_tile(tiling, route, problem)

        # The clocks that a warp's step takes of the L1 cache, which serves 128 bytes in each,
        # and of the arithmetic units.
        caching = issuing = 0.0
        for (loads, vector, _), side in zip(_loads(setup), (problem.a, problem.b)):
            has_gaps = 1 not in side.values.strides[-2:]
            caching += loads * (8 if has_gaps else max(2, vector * route.size / 4))
            issuing += loads * (2 + vector * (route.size < 4)) / 4
        issuing += sums * tiling.thread_k * 32 / self.rate(route, device)
        rows = min(tiling.block_m, problem.m) + min(tiling.block_n, problem.n)
        moving = rows * min(tiling.block_k, problem.k) * route.size / L2_BYTES_PER_CLOCK
        busy = slowest(warps * caching, warps * issuing, moving)
        # A thread has nothing in flight while it multiplies.
        step = slowest(busy, (BUSY_LATENCY + 4 * issuing) / resident)
        ends = warps * (40 + 4 * sums) + MEMORY_LATENCY / resident
        return tiles * (steps * step + ends) + MEMORY_LATENCY


def _threads(tiling: Tiling) -> int:
    volume = tiling.block_m * tiling.block_n * tiling.block_k
    return volume // (tiling.thread_m * tiling.thread_n * tiling.thread_k)


def _loads(setup: Setup) -> Iterator[tuple[int, int, int]]:
    """For A and then B: a thread's loads in a step, the elements in each, and its lines."""
    tiling, (a, b) = setup.tiling, setup.accesses
    run = a.vector if a.k_major else 1
    for outer, access in (tiling.thread_m, a), (tiling.thread_n, b):
        vector = min(access.vector, run) if access.k_major else access.vector
        yield outer * tiling.thread_k // vector, vector, outer // (1 if access.k_major else vector)


def _thread_shapes(problem: Problem, route: Route) -> Iterator[tuple[int, int, int]]:
    """(thread_m, thread_n, thread_k), with as much of K as a thread has room to load at once."""
    m, n, k_major = problem.m, problem.n, is_k_major(problem.a)
    vector = widest_load(problem.a, k_major, min(8, 16 // route.size))
    heights = (m,) if m <= 4 else (4, 8) if n > 8 or (vector == 8 and not k_major) else (4,)
    widths = (n,) if n <= 4 else dict.fromkeys((round_up(n, 4), 8, 4))
    for rows, columns, room in itertools.product(heights, widths, _LOAD_REGISTERS):
        if rows * columns * route.sum_words <= _SUM_REGISTERS:
            # A load takes at least a register, and B's may be of single elements.
            words = (rows * max(route.size, 4 // vector) + columns * max(route.size, 4)) / 4
            depth = min(16, 1 << max(1, int(room / words)).bit_length() - 1)
            yield rows, columns, max(min(depth, next_power_of_two(problem.k)), vector * k_major)


def _blocks_of(rows: int, columns: int, depth: int, problem: Problem) -> Iterator[dict[str, int]]:
    """Blocks of such threads, in which a warp's lanes run along A's contiguous axis."""

    def covering(length: int, share: int) -> int:
        count = ceil_div(length, share)
        return count if count <= 4 else next_power_of_two(count)

    def filling(threads: int) -> int:
        return next_power_of_two(_THREADS // threads + 1) // 2 or 1

    across, most_down = covering(problem.n, columns), covering(problem.m, rows)
    most_slices = next_power_of_two(ceil_div(problem.k, depth))
    if is_k_major(problem.a):
        # A warp for each few rows shares B among more of them, but reads A in shorter runs.
        is_long = problem.n <= 2 and problem.k * problem.a.dtype.size >= _LONG_ROW_BYTES
        sharers = (_THREADS if problem.n == 1 else 64,) if is_long else (_THREADS, 32)
        heights = [filling(across * min(most_slices, slices)) for slices in sharers]
    else:
        heights = [32, filling(across)]
    for down in (min(height, most_down) for height in heights):
        slices = max(min(filling(down * across), most_slices), 32 // math.gcd(32, down * across))
        yield {
            "block_m": down * rows,
            "block_n": across * columns,
            "block_k": slices * depth,
            "thread_m": rows,
            "thread_n": columns,
            "thread_k": depth,
        }
