"""The Hopper kernel for groups of rows, kernels/grouped/wgmma.cuh."""

import statistics
from typing import Any, NamedTuple

from ...core import _tma
from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._config import require_multiple
from ...core._fusion import Output
from ...core._select import Choice, Unsupported, workable_choices
from ...jit._render import KernelSpec
from ...runtime._arch import Device
from ...runtime._dtypes import FLOAT32
from ...runtime._errors import ConfigError
from ...runtime._sizes import apply
from .._gemm._cost import L2_BYTES_PER_CLOCK, slowest
from .._gemm._pack import pack_side
from .._gemm._problem import Side
from .._gemm._route import Route
from .._gemm._rung import MOST_STAGES, Access, tensor_core_access
from .._gemm._wgmma_cost import HOPPER
from ._config import GroupedConfig
from ._groups import ROW_UNIT, Groups
from ._problem import Grouped, GroupedVariant, Product, Shape

_FIXED_BYTES = 17 * 1024  # the staging and the ring
_MOST_SUMS = 192  # in a thread
_TILES = (
    {"block_m": 192, "block_n": 128, "ping_pong": True, "cluster": 1},
    {"block_m": 192, "block_n": 128, "ping_pong": True, "cluster": 2},
    {"block_m": 256, "block_n": 128, "ping_pong": False, "cluster": 1},
    {"block_m": 256, "block_n": 128, "ping_pong": False, "cluster": 2},
    {"block_m": 32, "block_n": 128, "ping_pong": True, "cluster": 1},
    {"block_m": 32, "block_n": 64, "ping_pong": True, "cluster": 1},
)
_CLOCKS_PER_STORED_ROW = 5  # of 128 columns; an estimate


class Tiling(NamedTuple):
    """A complete GroupedConfig."""

    block_m: int
    block_n: int
    ping_pong: bool
    cluster: int
    block_k: int = 64
    stages: int = 0
    streams: bool = True
    group_m: int = 8

    @property
    def slabs(self) -> int:
        """Of 64 columns, for each consumer."""
        return self.block_n // (64 if self.ping_pong else 128)

    @property
    def stage_bytes(self) -> int:
        return 2 * (self.block_m + self.block_n) * self.block_k

    @property
    def box_rows(self) -> int:
        """Those that one TMA instruction loads."""
        return 32 if self.block_m > 64 else 16


class Hopper(GroupedVariant):
    name = "wgmma"

    def choices(self, problem: Grouped, device: Device, given: dict[str, Any]) -> list[Choice]:
        if not device.features.has_wgmma:
            raise Unsupported(f"wgmma needs sm_90 exactly, not {device.arch}")
        if problem.dtype.size != 2:
            raise Unsupported(f"wgmma needs float16 or bfloat16 here, not {problem.dtype}")
        if not all(_tma.fits_coordinates(shape.n, shape.k) for shape in problem.shapes):
            raise Unsupported("wgmma needs N and K below 2^31 - 1024")

        def choice(tile: dict[str, Any]) -> list[Choice]:
            tiling = _completed(Tiling(**tile | given), device)
            clocks = sum(self._clocks(tiling, problem, shape, device) for shape in problem.shapes)
            return [Choice(self, tiling, clocks / device.clock_mhz, settles=True)]

        return [*dict.fromkeys(workable_choices(_TILES, choice))]

    def can_gate(self, tiling: Tiling, shape: Shape) -> bool:
        # Across K, TMA can only start on 16 bytes.
        return tiling.slabs == 2 and shape.n // 2 % 8 == 0

    def _clocks(self, tiling: Tiling, problem: Grouped, shape: Shape, device: Device) -> float:
        """An estimate from gemm's costs, which only has to rank tilings."""
        across = ceil_div(shape.n, tiling.block_n * tiling.cluster) * tiling.cluster
        heights = [ceil_div(size, tiling.block_m) for size in problem.likely_sizes]
        times = [
            _tile_clocks(tiling, round_up(ceil_div(size, height), ROW_UNIT), shape.k, device)
            for size, height in zip(problem.likely_sizes, heights)
        ]
        columns = problem.busy_groups * across
        busy = columns * statistics.fmean(x * y for x, y in zip(heights, times)) / device.sm_count
        moved = 2 * (problem.busy_groups * shape.n * shape.k + problem.rows * (shape.n + shape.k))
        bytes_per_clock = device.memory_gb_per_s * 1e3 / device.clock_mhz
        # The last tiles leave the GPU part empty.
        clocks = slowest(busy + max(times) / 2, max(times), moved / bytes_per_clock)
        if shape.gates and not self.can_gate(tiling, shape):
            clocks += 4 * HOPPER.start + 5 * problem.rows * shape.n / bytes_per_clock
        return clocks + HOPPER.cluster * (tiling.cluster > 1)

    def multiply(
        self, builder: PlanBuilder, tiling: Tiling, product: Product, groups: Groups, turn: int
    ) -> None:
        dtype, gates = product.a.dtype, product.activation is not None
        rows, _ = _mappable(builder, Side(product.a.with_axis(0)), k_major_only=True)
        weights, access = _mappable(builder, Side(product.b), k_major_only=False)
        rows_map = _tma.map_lines(rows.values, dtype, (tiling.box_rows, tiling.block_k))
        if access.k_major:
            weights_map = _tma.map_lines(weights.values, dtype, (64, tiling.block_k))
        else:
            weights_map = _tma.map_lines(weights.values.transposed(), dtype, (tiling.block_k, 64))
        shared_bytes = _FIXED_BYTES + tiling.stages * tiling.stage_bytes
        # The kernel computes the transpose, so its M is the result's N.
        constants = {
            "kBlockM": tiling.block_n,
            "kBlockN": tiling.block_m,
            "kBlockK": tiling.block_k,
            "kBoxRows": tiling.box_rows,
            "kStages": tiling.stages,
            "kPingPong": tiling.ping_pong,
            "kClusterM": tiling.cluster,
            "kStreams": tiling.streams,
            "kGates": gates,
            "kAKMajor": access.k_major,
            "kBKMajor": True,
            "kWarpgroups": 2,
            "kSharedBytes": shared_bytes,
            **dict.fromkeys(("kClusterN", "kClusterK", "kParts"), 1),
        }
        output = Output(product.out.with_axis(0), FLOAT32)
        kernel = KernelSpec.of(
            "grouped_wgmma.cu.j2",
            "grouped_wgmma",
            element=dtype.cpp,
            weights="grouped::DenseWeights",
            activation=product.activation,
            widths=range(ROW_UNIT, tiling.block_m + 1, ROW_UNIT),
            output=output.spec(output.widest_store(8)),
            constants=tuple(constants.items()),
        )
        columns = ceil_div(product.b.shape[1], tiling.block_n * tiling.cluster)
        problem = {
            "tiles": groups.tiles(columns),
            "counters": groups.counters,
            "counter": turn,
            "steps": ceil_div(product.a.shape[1], tiling.block_k),
            "batch_step": weights_map.matrix.strides[0],
            "output": output.struct(),
        }
        workers = apply(min, groups.most_jobs(columns), builder.device.sm_count // tiling.cluster)
        builder.launch(
            kernel,
            workers * tiling.cluster,
            3 * 128,
            [rows_map.map, weights_map.map, problem],
            shared_bytes=shared_bytes,
            cluster=tiling.cluster,
            version=self.name,
            config=GroupedConfig(**tiling._asdict()),
        )


def _completed(tiling: Tiling, device: Device) -> Tiling:
    block_m, block_n = tiling.block_m, tiling.block_n
    require_multiple("block_m", block_m, 32 if block_m > 16 else 16, "rows leave 32 at a time")
    require_multiple("block_n", block_n, 64 if tiling.ping_pong else 128, "64 for each consumer")
    require_multiple("block_k", tiling.block_k, 64, "a swizzled line has 128 bytes")
    for name in "block_m", "block_n", "block_k":
        if getattr(tiling, name) > 256:
            raise ConfigError(f"{name} is {getattr(tiling, name)}, and the limit is 256")
    if tiling.cluster > min(2, device.max_cluster, device.sm_count):
        raise ConfigError(f"cluster is {tiling.cluster}; use 1, or 2 if the GPU has room")
    if tiling.slabs * block_m // 2 > _MOST_SUMS:
        raise ConfigError(
            f"a tile of {block_m} x {block_n} needs {tiling.slabs * block_m // 2} registers in "
            f"each thread, and the limit is {_MOST_SUMS}; use a smaller tile"
        )
    most = min(MOST_STAGES, (device.shared_bytes - _FIXED_BYTES) // tiling.stage_bytes)
    stages = tiling.stages or most
    if not 2 <= stages <= most:
        raise ConfigError(
            f"stages is {stages}; wgmma needs 2 or more, and shared memory holds {most} of this "
            "tile"
        )
    return tiling._replace(stages=stages)


def _tile_clocks(tiling: Tiling, width: int, k: int, device: Device) -> float:
    """For a tile of `width` rows, if device memory were no limit."""
    costs, line = HOPPER, 2 * tiling.block_k
    # A narrow instruction waits for its 64 lines of weights to come from shared memory.
    nominal = tiling.block_n * max(width, 32 + width / 2) * tiling.block_k / device.fp16_tensor_rate
    step = slowest(
        nominal * costs.math_factor + costs.per_step,
        costs.per_stage + (tiling.block_n + width) * line / costs.bytes_per_clock,
        # Unlike gemm's, neighbouring blocks seldom ask L2 for the same lines at once.
        (tiling.block_n + width / tiling.cluster) * line / L2_BYTES_PER_CLOCK,
        (costs.latency + costs.multicast_latency * (tiling.cluster > 1)) / (tiling.stages - 1),
    )
    stores = 0 if tiling.ping_pong else width * tiling.slabs * _CLOCKS_PER_STORED_ROW
    return ceil_div(k, tiling.block_k) * step + stores + costs.per_tile


def _mappable(builder: PlanBuilder, side: Side, k_major_only: bool) -> tuple[Side, Access]:
    """The side, or a copy of it that TMA can read."""
    route = Route(side.dtype, side.dtype)
    access = tensor_core_access(side, route, k_major_only, side.is_mappable)
    return (pack_side(builder, side, access, route) if access.packs else side), access
