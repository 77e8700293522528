"""The rungs that use ordinary multiply-adds: naive, tiled and double_buffer."""

import math
from collections.abc import Sequence
from typing import Any

from ...core._builder import ceil_div, round_up
from ...core._config import require_multiple
from ...core._footprint import Footprint
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._cost import MEMORY_LATENCY, Speed, blocked_cycles
from ._problem import Problem, Side
from ._route import Route, find_route
from ._rung import COMMON_FIELDS, Access, Loader, Rung, Setup, Tiling, is_aligned, is_k_major

_NATIVE = {*dt.FLOATS, *dt.FP8, dt.INT8, dt.UINT8}
_MAX_THREAD_SUMS = 256
_SHAPE_FIELDS = "block_m", "block_n", "block_k", "thread_m", "thread_n"
_NARROW_SHAPES = (128, 16, 32, 4, 4), (128, 32, 16, 8, 4), (128, 48, 16, 8, 4), (128, 64, 8, 8, 8)


class FmaRung(Rung):
    def route(self, problem: Problem, device: Device) -> Route:
        return find_route(self.version, problem, device, _NATIVE, can_promote=False)

    @staticmethod
    def rate(route: Route, device: Device) -> float:
        if route.a == dt.FLOAT64:
            return device.fp64_rate
        return device.fp32_rate if route.a.kind == "float" else 64


class Naive(FmaRung):
    version = "naive"
    fields = COMMON_FIELDS
    widest_store = 1

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        return [{"block_m": m, "block_n": n} for m, n in ((8, 32), (8, 8), (4, 4), (1, 1))]

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        return Tiling(**fields)

    def tiles_per_block(self, tiling: Tiling) -> int:
        return max(1, 256 // (tiling.block_m * tiling.block_n))

    def footprint(self, setup: Setup, problem: Problem) -> Footprint:
        tiling = setup.tiling
        return Footprint(tiling.block_m * tiling.block_n * self.tiles_per_block(tiling), 0, 64)

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        return Access(k_major=True, vector=1, packs=route.converts)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling, route = setup.tiling, setup.route
        tiles = tiling.tile_count(problem)
        warps = ceil_div(tiles * tiling.block_m * tiling.block_n, 32 * device.sm_count)
        k = ceil_div(problem.k * route.spread, tiling.split_k)
        # Each load of a warp takes a clock or two for every line of memory that it touches.
        lines = 32 / min(32, tiling.block_n)
        lines += 32 / min(32, tiling.block_m) if is_k_major(problem.b) else 1
        per_k = max(4 + 2 * lines, 32 / self.rate(route, device))
        return max(warps * (k * per_k + 60), k * 60) + 2 * MEMORY_LATENCY


class Tiled(FmaRung):
    version = "tiled"
    fields = (*COMMON_FIELDS, "block_k", "thread_m", "thread_n")
    widest_store = 4
    buffers = 1
    speed = Speed(rate=0.6, steps_in_flight=0.5)  # the rate as a share of the peak

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        return [{"block_m": 128, "block_n": 128, "block_k": 8}]

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        for axis in "mn":
            block = fields[f"block_{axis}"]
            share = fields.setdefault(f"thread_{axis}", _default_share(block))
            require_multiple(f"block_{axis}", block, share, f"thread_{axis}")
        tiling = Tiling(**fields)
        if tiling.thread_m * tiling.thread_n > _MAX_THREAD_SUMS:
            raise ConfigError(
                f"thread_m x thread_n is {tiling.thread_m * tiling.thread_n}, and a thread's "
                f"registers limit it to {_MAX_THREAD_SUMS}"
            )
        return tiling

    def footprint(self, setup: Setup, problem: Problem) -> Footprint:
        tiling, route = setup.tiling, setup.route
        sum_bytes = 4 * route.sum_words
        stage = sum(
            round_up(tiling.block_k * (block * sum_bytes + 16), 16)
            for block in (tiling.block_m, tiling.block_n)
        )
        sums = tiling.thread_m * tiling.thread_n
        registers = (sums + 2 * (tiling.thread_m + tiling.thread_n)) * route.sum_words + 32
        threads = tiling.block_m * tiling.block_n // sums
        # Loads beyond one vector of each operand need a pointer and a place each.
        loads = (tiling.block_m + tiling.block_n) * tiling.block_k // threads
        if any(access.vector == 1 for access in setup.accesses):
            registers += 3 * loads
        elif loads > 8:
            registers += loads
        return Footprint(threads, self.buffers * stage, registers)

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        k_major, vector = is_k_major(side) or route.converts, min(4, 16 // route.size)
        length, tile = (side.values.shape[-1], tiling.block_k) if k_major else (side.outer, block)
        fits = length % vector == 0 and tile % vector == 0
        if not (fits and is_aligned(side, k_major, vector * route.size)):
            vector = 1
        return Access(k_major, vector, packs=route.converts)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling, route = setup.tiling, setup.route
        # A thread with fewer sums than 8 x 8 waits for shared memory.
        reuse = tiling.thread_m * tiling.thread_n / (tiling.thread_m + tiling.thread_n)
        rate = self.speed.rate * min(self.rate(route, device), 40 * reuse / route.sum_words)
        block = self.footprint(setup, problem)
        return blocked_cycles(setup, problem, device, block, self.speed._replace(rate=rate))


class DoubleBuffer(Tiled):
    version = "double_buffer"
    buffers = 2
    speed = Speed(rate=0.8, steps_in_flight=1)

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        shapes = [(128, 128, 8, 8, 8), (64, 128, 8, 8, 8), (64, 64, 8, 4, 4)]
        shapes += [(128, 8, 16, 2, 4), (32, 32, 16, 2, 2)]
        return [dict(zip(_SHAPE_FIELDS, shape)) for shape in shapes]

    def fitted(self, problem: Problem, route: Route) -> Sequence[dict[str, Any]]:
        if route.sum_words > 1 or self.loader != Loader():
            return ()
        m, n, shapes = problem.m, problem.n, []
        # A long K is split into so many parts that blocks of two warps fill an SM, and then even
        # a small tile can give its threads the reuse of 8 x 8 sums.
        if 32 < max(m, n) <= 192 and problem.k >= 2**15 and not problem.is_column_major:
            shapes.append((64, 64, 8, 8, 8))
        # With few columns, a tile that spans them all reads A once and wastes no products.
        if route.a == dt.FLOAT32 and 8 < n <= 64 and m > 192:
            shapes.append(next(shape for shape in _NARROW_SHAPES if n <= shape[1]))
        return [dict(zip(_SHAPE_FIELDS, shape)) for shape in shapes]


def _default_share(block: int) -> int:
    """About 16 threads along each axis of a block, with at most 8 elements each if that divides."""
    return math.gcd(block, 8 if block >= 128 else 4 if block >= 32 else 2)
