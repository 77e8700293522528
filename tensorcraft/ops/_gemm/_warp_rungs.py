"""The rungs in which each warp drives a tensor core by itself: tensor_core and mma."""

import abc
from collections.abc import Sequence
from typing import Any

from ...core._builder import round_up
from ...core._config import require_multiple
from ...core._footprint import REGISTERS_PER_SM, Footprint
from ...core._select import Unsupported
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._cost import Speed, blocked_cycles
from ._problem import SCALE_BLOCK, Problem, Side
from ._route import Route, find_route, tensor_rate
from ._rung import COMMON_FIELDS, Access, Rung, Setup, Tiling, tensor_core_access

_MAX_SUM_REGISTERS = 192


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
    fields = (*COMMON_FIELDS, "block_k", "warp_m", "warp_n", "stages", "float16_parts")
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

    def fragment(self, route: Route) -> tuple[int, int]:
        # Two instructions' worth of K: their operands are loaded in turn.
        return 16, 64 // route.size

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        stage = route.stage_bytes(fields["block_m"], fields["block_n"], fields["block_k"])
        # As many as leave room for a second block, or failing that as many as fit.
        fitting = (device.shared_bytes - 1024) // 2 // stage
        fitting = fitting if fitting >= 3 else device.shared_bytes // stage
        fields.setdefault("stages", max(2, min(4, fitting)))
        tiling = super().complete(fields, route, device)
        if tiling.stages < 2:
            raise ConfigError(f"stages is {tiling.stages}, but mma needs at least 2")
        for name, share in ("warp_m", tiling.warp_m), ("warp_n", tiling.warp_n):
            if share & (share - 1):
                raise ConfigError(f"{name} is {share}, but mma needs a power of two")
        return tiling

    def check(self, setup: Setup, problem: Problem, device: Device) -> None:
        tiling = setup.tiling
        if (problem.has_block_scales or setup.route.a in dt.FP8) and SCALE_BLOCK % tiling.block_k:
            raise ConfigError(
                f"block_k is {tiling.block_k}, but must divide {SCALE_BLOCK}: fp8 sums are "
                "promoted, and scaled, at least that often"
            )
        super().check(setup, problem, device)

    def footprint(self, setup: Setup, problem: Problem) -> Footprint:
        tiling, route = setup.tiling, setup.route
        stage = route.stage_bytes(tiling.block_m, tiling.block_n, tiling.block_k)
        registers = self.sum_registers(tiling, route) + 112
        return Footprint(self.threads(tiling), tiling.stages * stage, registers)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling, route = setup.tiling, setup.route
        speed = Speed(0.85 * self.peak(tiling, route, device), tiling.stages - 1)
        block = self.footprint(setup, problem)
        return blocked_cycles(setup, problem, device, block, speed)
