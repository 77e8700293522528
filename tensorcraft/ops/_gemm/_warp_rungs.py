"""The rungs in which each warp drives a tensor core by itself: tensor_core and mma."""

import abc
from collections.abc import Sequence
from typing import Any

from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._config import require_multiple
from ...core._footprint import REGISTERS_PER_SM, Footprint
from ...core._select import Unsupported
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._cost import Speed, blocked_cycles
from ._problem import SCALE_BLOCK, Problem, Side
from ._route import Route, find_route, tensor_rate
from ._rung import (
    COMMON_FIELDS,
    Access,
    Loader,
    Rung,
    Setup,
    Tiling,
    is_k_major,
    tensor_core_access,
    widest_load,
)
from ._thin import (
    copies_per_step,
    filling_cycles,
    is_shallow,
    narrow_tilings,
    one_stage_cycles,
    one_stage_tilings,
)

_MAX_SUM_REGISTERS = 192
_ONE_WARP_TILES = 4  # in a block; blocks of one warp could not be started quickly enough
_CLOCKS_PER_NARROW_COPY = 4  # that a warp's cp.async takes from the products


class _WarpRung(Rung):
    @abc.abstractmethod
    def fragment(self, route: Route) -> tuple[int, int]:
        """What a warp's tile, and a block's step along K, must be multiples of."""

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        size, depth = self.fragment(route)
        # Up to 128 registers of sums, and at least four warps if the block has room for them.
        for axis, limit in ("m", 64), ("n", 64 // route.sum_words):
            block = fields[f"block_{axis}"]
            require_multiple(f"block_{axis}", block, size, "the tensor core's fragment")
            share = max(size, min(limit, (block & -block), 1 << (block // 2).bit_length() - 1))
            share = fields.setdefault(f"warp_{axis}", share)
            require_multiple(f"warp_{axis}", share, size, "the tensor core's fragment")
            require_multiple(f"block_{axis}", block, share, f"warp_{axis}")
        tiling = Tiling(**fields)
        require_multiple(
            "block_k", tiling.block_k, depth, f"the step of {self.version} in {route.a}"
        )
        if self.sum_registers(tiling, route) > _MAX_SUM_REGISTERS:
            raise ConfigError(
                f"a warp tile of {tiling.warp_m} x {tiling.warp_n} needs "
                f"{self.sum_registers(tiling, route)} registers in each thread, and the limit is "
                f"{_MAX_SUM_REGISTERS}; use a smaller warp_m or warp_n"
            )
        return tiling

    @staticmethod
    def sum_registers(tiling: Tiling, route: Route) -> int:
        return tiling.warp_m * tiling.warp_n // 32 * route.sum_words

    @staticmethod
    def threads(tiling: Tiling) -> int:
        return 32 * (tiling.block_m // tiling.warp_m) * (tiling.block_n // tiling.warp_n)

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        def whole_vectors(k_major: bool) -> bool:
            return side.values.shape[-1 if k_major else -2] * route.size % 16 == 0

        return tensor_core_access(side, route, route.size == 1, whole_vectors)

    @staticmethod
    def peak(tiling: Tiling, route: Route, device: Device) -> float:
        # Every warp reads its own operands from shared memory, at 128 bytes a clock.
        reuse = tiling.warp_m * tiling.warp_n / (tiling.warp_m + tiling.warp_n)
        # On Hopper, only wgmma reaches the tensor cores' full rate.
        share = 0.63 if device.features.has_wgmma and route.a != dt.FLOAT64 else 1
        return min(share * tensor_rate(route.a, device), 128 * reuse / route.size)


def _presets(shapes: Sequence[tuple[int, int, int]], route: Route) -> list[dict[str, Any]]:
    """From (M, N, bytes of K), without those whose sums would take over half the registers."""
    return [
        {"block_m": m, "block_n": n, "block_k": k // route.size}
        for m, n, k in shapes
        if 2 * m * n * route.sum_words <= REGISTERS_PER_SM
    ]


def _types_from_sm80(device: Device) -> set[dt.DType]:
    features = device.features
    present = {
        dt.BFLOAT16: features.has_bf16,
        dt.TF32: features.has_tf32,
        dt.FLOAT64: features.has_fp64_mma,
        dt.BITS_AND: features.has_mma,
    }
    return {dtype for dtype in present if present[dtype]}


class TensorCore(_WarpRung):
    version = "tensor_core"
    fields = (*COMMON_FIELDS, "block_k", "warp_m", "warp_n")
    widest_store = 4

    def route(self, problem: Problem, device: Device) -> Route:
        if problem.has_block_scales:
            raise Unsupported("tensor_core cannot apply block scales")
        native = {dt.FLOAT16, *_types_from_sm80(device)}
        if device.features.has_int_wmma:
            native |= {dt.INT8, dt.UINT8, dt.INT4, dt.UINT4, dt.BITS_XOR}
        return find_route(self.version, problem, device, native, can_promote=False)

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        shapes = [(128, 128, 64), (128, 256, 128), (64, 64, 128), (128, 16, 128)]
        return _presets(shapes, route)

    def fragment(self, route: Route) -> tuple[int, int]:
        size = 8 if route.a == dt.FLOAT64 or route.a.kind == "packed" else 16
        return size, 32 // max(2, route.size)

    def footprint(self, setup: Setup, problem: Problem) -> Footprint:
        tiling, route = setup.tiling, setup.route
        stage = 0
        for block, access in zip((tiling.block_m, tiling.block_n), setup.accesses):
            lines, length = (block, tiling.block_k) if access.k_major else (tiling.block_k, block)
            stage += round_up(lines * (length * route.size + 16), 128)
        threads = self.threads(tiling)
        epilogue = threads // 32 * self.fragment(route)[0] ** 2 * 4 * route.sum_words
        registers = self.sum_registers(tiling, route) + 112
        return Footprint(threads, max(2 * stage, epilogue), registers)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling, route = setup.tiling, setup.route
        # WMMA's float64 shape gets half of the wider instruction's rate.
        halved = route.a == dt.FLOAT64 and device.features.has_wide_fp64_mma
        speed = Speed((0.4 if halved else 0.6) * self.peak(tiling, route, device), 1)
        block = self.footprint(setup, problem)
        return blocked_cycles(setup, problem, device, block, speed)


class Mma(_WarpRung):
    version = "mma"
    fields = (
        *COMMON_FIELDS,
        "block_k",
        "warp_m",
        "warp_n",
        "stages",
        "narrow_loads",
        "float16_parts",
    )
    widest_store = 2

    def route(self, problem: Problem, device: Device) -> Route:
        features = device.features
        if not features.has_mma:
            raise Unsupported(f"mma needs sm_80 or later, not {device.arch}")
        native = {dt.FLOAT16, dt.INT8, dt.UINT8, *_types_from_sm80(device)}
        native |= set(dt.FP8) if features.has_fp8 else set()
        native |= {dt.INT4, dt.UINT4} if features.has_native_int4 else set()
        native |= {dt.BITS_XOR} if features.has_native_bit_xor else set()
        return find_route(self.version, problem, device, native, can_promote=True)

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        shapes = [(128, 128, 64), (128, 256, 64), (64, 64, 128), (128, 16, 128), (16, 16, 64)]
        return _presets(shapes, route)

    def fitted(self, problem: Problem, route: Route) -> Sequence[dict[str, Any]]:
        if not self._has_thin_forms(route):
            return ()
        vectors = _in_place(problem.a).vector, _in_place(problem.b).vector
        if min(vectors) == 8:
            return one_stage_tilings(problem, vectors) if is_shallow(problem) else ()
        tilings = one_stage_tilings(problem, vectors)
        tilings += narrow_tilings(problem) if min(vectors) > 1 else []
        return [{**tiling, "narrow_loads": True} for tiling in tilings]

    def _has_thin_forms(self, route: Route) -> bool:
        """Whether it may have one stage, and narrow loads."""
        return self.loader == Loader() and route.size == 2 and not route.converts

    def fragment(self, route: Route) -> tuple[int, int]:
        return 16, 32 // route.size

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        stage = route.stage_bytes(fields["block_m"], fields["block_n"], fields["block_k"])
        # As many as leave room for a second block, or failing that as many as fit.
        fitting = (device.shared_bytes - 1024) // 2 // stage
        fitting = fitting if fitting >= 3 else device.shared_bytes // stage
        if fields.setdefault("stages", max(2, min(4, fitting))) > 1:
            why = f"the step of mma in {route.a}"  # two instructions' operands are loaded in turn
            require_multiple("block_k", fields["block_k"], 64 // route.size, why)
        tiling = super().complete(fields, route, device)
        if _buffers_rows(tiling) and not self._has_thin_forms(route):
            asked = "stages is 1" if tiling.stages == 1 else "narrow_loads is True"
            raise ConfigError(
                f"{asked}, which mma allows only for dense float16 or bfloat16 matrices; here it "
                "needs at least 2 stages, and no narrow_loads"
            )
        for axis in "mn":
            share, block = getattr(tiling, f"warp_{axis}"), getattr(tiling, f"block_{axis}")
            if share & (share - 1) and (share != block or tiling.stages > 1):
                raise ConfigError(
                    f"warp_{axis} is {share}, but mma needs a power of two, or with one stage "
                    f"the whole of block_{axis}"
                )
        return tiling

    def check(self, setup: Setup, problem: Problem, device: Device) -> None:
        tiling = setup.tiling
        if (problem.has_block_scales or setup.route.a in dt.FP8) and SCALE_BLOCK % tiling.block_k:
            raise ConfigError(
                f"block_k is {tiling.block_k}, but must divide {SCALE_BLOCK}: fp8 sums are "
                "promoted, and scaled, at least that often"
            )
        super().check(setup, problem, device)

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        if tiling.narrow_loads:
            access = _in_place(side)
            # cp.async moves at least 4 bytes, and a pipeline cannot wait for registers.
            if access.vector > 1 or tiling.stages == 1:
                return access
        return super().access(side, block, tiling, route)

    def tiles_per_block(self, tiling: Tiling) -> int:
        return _ONE_WARP_TILES if tiling.stages == 1 and self.threads(tiling) == 32 else 1

    def launch(self, builder: PlanBuilder, setup: Setup, problem: Problem) -> None:
        tiling = setup.tiling
        blocks = ceil_div(tiling.tile_count(problem), self.tiles_per_block(tiling))
        self.add_launch(builder, setup, problem, blocks, kOneStep=_is_one_step(tiling, problem))

    def store_limit(self, tiling: Tiling) -> int:
        return 8 if _buffers_rows(tiling) else self.widest_store

    def footprint(self, setup: Setup, problem: Problem) -> Footprint:
        tiling, route = setup.tiling, setup.route
        threads, tiles = self.threads(tiling), self.tiles_per_block(tiling)
        shared = tiling.stages * route.stage_bytes(tiling.block_m, tiling.block_n, tiling.block_k)
        if _buffers_rows(tiling):
            stored = problem.output.sums if tiling.split_k > 1 else problem.out.dtype
            rows = threads // 32 * 16 * (tiling.warp_n + 8) * stored.size
            shared = max(shared, round_up(rows, 1024))
        registers = self.sum_registers(tiling, route) + 112
        if tiling.stages == 1:  # each copy needs a register or two, for its value and its place
            copies = ceil_div(32 * copies_per_step(setup), threads)
            others = 32 + copies * 5 // 4 if _is_one_step(tiling, problem) else 56 + 2 * copies
            registers = self.sum_registers(tiling, route) + others
        return Footprint(tiles * threads, tiles * shared, registers)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling, route = setup.tiling, setup.route
        rate, block = 0.85 * self.peak(tiling, route, device), self.footprint(setup, problem)
        if tiling.stages == 1:
            run = problem.output.widest_store(self.store_limit(tiling))
            # Nothing is loaded a slice ahead, so the tensor cores often wait.
            return one_stage_cycles(setup, problem, device, block, 0.75 * rate, run)
        if tiling.narrow_loads:
            volume = tiling.block_m * tiling.block_n * tiling.block_k
            rate = volume / (volume / rate + copies_per_step(setup) * _CLOCKS_PER_NARROW_COPY)
        cycles = blocked_cycles(setup, problem, device, block, Speed(rate, tiling.stages - 1))
        if self._has_thin_forms(route) and is_shallow(problem):
            cycles += filling_cycles(setup)
        return cycles


def _buffers_rows(tiling: Tiling) -> bool:
    """Whether results pass through shared memory, as in MmaShared."""
    return tiling.stages == 1 or tiling.narrow_loads


def _is_one_step(tiling: Tiling, problem: Problem) -> bool:
    return tiling.stages == 1 and problem.k <= tiling.block_k


def _in_place(side: Side) -> Access:
    """The widest loads that a 16-bit operand allows."""

    def along(k_major: bool) -> Access:
        return Access(k_major, widest_load(side, k_major, 8), packs=False)

    natural = is_k_major(side)
    return max(along(natural), along(not natural), key=lambda access: access.vector)
