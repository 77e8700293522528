"""The kernel for a few tokens, kernels/quantized/sliced_k.cuh."""

from collections.abc import Sequence
from typing import Any

from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._footprint import Footprint
from ...core._select import Unsupported
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from .._gemm._cost import L2_BYTES_PER_CLOCK, MEMORY_LATENCY, slowest, steps_per_tile
from .._gemm._problem import Problem, Side
from .._gemm._route import Route
from .._gemm._rung import (
    COMMON_FIELDS,
    Access,
    Rung,
    Setup,
    Tiling,
    problem_struct,
    tensor_core_access,
)
from ._format import BITS, COLUMNS, NARROW
from ._rungs import OPERATION, QuantizedRoute, QuantizedSide, weight_of

_CHOICES = {
    "block_m": (16, 32, 64),
    "block_n": (8, 16, 32),
    "block_k": tuple(warps * COLUMNS for warps in (4, 8, 16)),
    "cluster_k": (1, 2, 4),
    "stages": (1, 2, 3, 4),
}
_SHAPES = (  # rows, warps and the blocks of a cluster
    *((m, warps, 1) for m in (64, 32, 16) for warps in (16, 8, 4) if m * warps > 64),
    (32, 8, 2),
)
_REGISTERS = 128  # so that an SM holds 16 warps
_SPARE_REGISTERS = 24  # what a thread needs besides its sums and operands
_ISSUE_RATE = 3  # of an SM's four instructions in a clock
_CLUSTER_CLOCKS = 500
# These two are fitted to 28 shapes on an H100 and an H200.
_LONE_CLOCKS = 3  # for each instruction of one warp
_TOKENS_FROM_L2 = 0.3  # the share of their loads that counts
_INSTRUCTIONS = {"int4": 15, "int8": 18, "fp8": 23, "mxfp4": 23}  # to dequantize a fragment


class SlicedK(Rung):
    version = "sliced_k"
    fields = (*COMMON_FIELDS, "block_k", "cluster_k", "stages")
    widest_store = 2

    def route(self, problem: Problem, device: Device) -> Route:
        weight, dtype = weight_of(problem), problem.a.dtype
        if not device.features.has_mma:
            raise Unsupported(f"sliced_k needs sm_80 or later for this weight, not {device.arch}")
        if dtype not in NARROW:
            raise Unsupported(f"sliced_k needs an x of {dt.names(NARROW)}, not {dtype}")
        if weight.transposed:
            raise Unsupported("sliced_k sums along the weight's rows, as tc.linear does")
        return QuantizedRoute(dtype, dtype, format=weight.format, transposed=False)

    def presets(self, route: Any) -> Sequence[dict[str, Any]]:
        has_4_bits = BITS[route.format.kind] == 4
        return [
            {"block_m": m, "block_n": n, "block_k": warps * COLUMNS, "cluster_k": cluster}
            # With 4 bits, asking ahead gains 5% if tokens are most of the loads, and else loses it.
            | ({"stages": 1} if has_4_bits and (n == 8 or m == 64) else {})
            for n in _CHOICES["block_n"]
            for m, warps, cluster in _SHAPES
            if m * n <= 1024
        ]

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        tiling = Tiling(**{"stages": 2 if device.features.has_tma else 1, **fields})
        for name, allowed in _CHOICES.items():
            if getattr(tiling, name) not in allowed:
                choices = ", ".join(map(str, allowed))
                raise ConfigError(f"{name} is {getattr(tiling, name)}; use one of {choices}")
        if tiling.cluster_k > min(tiling.block_m // 16, device.max_cluster):
            raise ConfigError(
                f"cluster_k is {tiling.cluster_k}, but each block finishes 16 rows or more of "
                f"block_m, and a cluster here has at most {device.max_cluster}; use a smaller one"
            )
        if _registers(tiling, route, 1) > _REGISTERS:
            raise ConfigError(
                f"a tile of {tiling.block_m} x {tiling.block_n} needs "
                f"{_registers(tiling, route, 1)} registers in each thread, and the limit is "
                f"{_REGISTERS}; use a smaller tile"
            )
        return tiling

    def footprint(self, setup: Setup, problem: Problem) -> Footprint:
        tiling = setup.tiling
        warps, sums = tiling.block_k // COLUMNS, 4 * tiling.block_m * tiling.block_n
        inbox = sums * (tiling.cluster_k - 1) // tiling.cluster_k
        return Footprint(32 * warps, warps * sums + inbox + 16, _REGISTERS)

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        if isinstance(side, QuantizedSide):
            return Access(k_major=True, vector=8, packs=False)
        return tensor_core_access(side, route, True, lambda _: side.values.shape[-1] % 8 == 0)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling, format = setup.tiling, weight_of(problem).format
        blocks = ceil_div(tiling.tile_count(problem) * tiling.cluster, device.sm_count)
        # The kernel may take _REGISTERS, but ptxas keeps to this estimate.
        registers = min(round_up(_registers(tiling, setup.route, 2), 8), _REGISTERS)
        footprint = self.footprint(setup, problem)._replace(registers=registers)
        resident = footprint.blocks_per_sm(device)
        waves = ceil_div(blocks, resident)
        # The busiest SM's warps take so many turns in all, each at 128 of K.
        turns = blocks * ceil_div(problem.k, COLUMNS * tiling.cluster_k * tiling.split_k)
        fragments, columns = tiling.block_m // 2, tiling.block_n // 8
        instructions = fragments * (_INSTRUCTIONS[format.kind] + 1 + columns) + 10 * columns + 30
        tokens = min(problem.n, tiling.block_n)
        loaded = format.block_bytes * tiling.block_m / 64 + _TOKENS_FROM_L2 * 2 * COLUMNS * tokens
        steps = steps_per_tile(tiling, setup.route, problem)
        waiting = waves * steps * (MEMORY_LATENCY + _LONE_CLOCKS * instructions)
        issuing, loading = turns * instructions / _ISSUE_RATE, turns * loaded / L2_BYTES_PER_CLOCK
        ends = MEMORY_LATENCY + _CLUSTER_CLOCKS * (tiling.cluster > 1)
        return slowest(issuing, loading, waiting, power=4) + waves * ends

    def launch(self, builder: PlanBuilder, setup: Setup, problem: Problem) -> None:
        tiling, route = setup.tiling, setup.route
        footprint, output = self.footprint(setup, problem), problem.output
        constants = {
            "kBlockM": tiling.block_m,
            "kBlockN": tiling.block_n,
            "kBlockK": tiling.block_k,
            "kClusterK": tiling.cluster_k,
            "kStages": tiling.stages,
            "kSpans": 2 if _registers(tiling, route, 2) <= _REGISTERS else 1,
            "kThreads": footprint.threads,
            "kBlocksPerSm": footprint.blocks_per_sm(builder.device),
            "kSharedBytes": footprint.shared_bytes,
        }
        kernel = KernelSpec.of(
            "quantized_sliced_k.cu.j2",
            f"{OPERATION}_{self.version}",
            format=weight_of(problem).format.cpp,
            element=route.b.cpp,
            constants=tuple(constants.items()),
            output=output.spec(output.widest_store(self.widest_store)),
        )
        builder.launch(
            kernel,
            tiling.tile_count(problem) * tiling.cluster,
            footprint.threads,
            [problem_struct(problem, tiling)],
            shared_bytes=footprint.shared_bytes,
            cluster=tiling.cluster,
            version=self.version,
            config=self.config(tiling),
        )


def _registers(tiling: Tiling, route: Any, spans: int) -> int:
    """With so many spans of 64 columns loaded together."""
    format, rows, columns = route.format, tiling.block_m // 16, tiling.block_n // 8
    factors = rows * (1 + format.has_zeros) * (1 if format.group == COLUMNS else spans)
    operands = spans * (rows * BITS[format.kind] + 8 * columns) + factors
    return int(4 * rows * columns + operands + _SPARE_REGISTERS)
