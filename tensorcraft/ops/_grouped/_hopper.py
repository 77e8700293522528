"""The Hopper kernel for groups of rows, kernels/grouped/wgmma.cuh."""

import statistics
from collections.abc import Sequence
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
from ...runtime._plan import TensorMap
from ...runtime._sizes import apply
from .._gemm._cost import slowest
from .._gemm._pack import pack_side
from .._gemm._problem import Side
from .._gemm._route import Route
from .._gemm._rung import MOST_STAGES, Access, tensor_core_access
from .._gemm._wgmma_cost import HOPPER
from .._quantized._format import COLUMNS, ROWS
from .._quantized._rungs import require_few_fragments, weight_map
from ._config import GroupedConfig
from ._groups import ROW_UNIT, Groups
from ._problem import Grouped, GroupedVariant, Product, Shape
from ._weights import Quantized, Weights

_FIXED_BYTES = 17 * 1024  # the staging and the ring
_MOST_SUMS = 192  # in a thread
_MOST_SUMS_BESIDE_CODES = 128
_TILES = (
    {"block_m": 192, "block_n": 128, "ping_pong": True, "cluster": 1},
    {"block_m": 192, "block_n": 128, "ping_pong": True, "cluster": 2},
    {"block_m": 256, "block_n": 128, "ping_pong": False, "cluster": 1},
    {"block_m": 256, "block_n": 128, "ping_pong": False, "cluster": 2},
    {"block_m": 32, "block_n": 128, "ping_pong": True, "cluster": 1},
    {"block_m": 32, "block_n": 64, "ping_pong": True, "cluster": 1},
)
# These three are fitted to an H200.
_L2_BYTES_PER_CLOCK = 52
_CLOCKS_PER_STORED_ROW = 8  # of 128 columns
_CLOCKS_PER_SHARED_TILE = 1000  # the blocks of a cluster wait for each other
# No ping-pong, since a consumer that dequantizes needs the other to issue while it waits.
_QUANTIZED_TILES = tuple(
    {"block_m": m, "block_n": n, "block_k": 128, "ping_pong": False, "cluster": 1}
    for m, n in ((128, 256), (128, 128), (32, 256), (32, 128))
)
_CLOCKS_PER_BLOCK = 200  # to dequantize a stored one; an estimate from its instructions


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

    def weight_bytes(self, shape: Shape) -> int:
        """Of one step."""
        return _stored_bytes(self.block_n * self.block_k, shape)

    def stage_bytes(self, shape: Shape) -> int:
        return 2 * self.block_m * self.block_k + round_up(self.weight_bytes(shape), 1024)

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
            tiling = _completed(Tiling(**tile | given), problem.shapes, device)
            clocks = sum(self._clocks(tiling, problem, shape, device) for shape in problem.shapes)
            return [Choice(self, tiling, clocks / device.clock_mhz, settles=True)]

        tiles = _QUANTIZED_TILES if problem.shapes[0].format else _TILES
        return [*dict.fromkeys(workable_choices(tiles, choice))]

    def can_gate(self, tiling: Tiling, shape: Shape) -> bool:
        # Across K, TMA can only start on 16 bytes. Codes start on a stored block.
        return tiling.slabs == 2 and shape.n // 2 % (ROWS if shape.format else 8) == 0

    def _clocks(self, tiling: Tiling, problem: Grouped, shape: Shape, device: Device) -> float:
        """An estimate from gemm's costs, which only has to rank tilings."""
        across = ceil_div(shape.n, tiling.block_n * tiling.cluster) * tiling.cluster
        heights = [ceil_div(size, tiling.block_m) for size in problem.likely_sizes]
        times = [
            _tile_clocks(tiling, round_up(ceil_div(size, height), ROW_UNIT), shape, device)
            for size, height in zip(problem.likely_sizes, heights)
        ]
        columns = problem.busy_groups * across
        busy = columns * statistics.fmean(x * y for x, y in zip(heights, times)) / device.sm_count
        moved = _stored_bytes(problem.busy_groups * shape.n * shape.k, shape)
        moved += 2 * problem.rows * (shape.n + shape.k)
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
        weights = _source(builder, tiling, product.b)
        rows_map = _tma.map_lines(rows.values, dtype, (tiling.box_rows, tiling.block_k))
        shared_bytes = _FIXED_BYTES + tiling.stages * tiling.stage_bytes(product.shape)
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
            "kAKMajor": weights.is_k_major,
            "kBKMajor": True,
            "kWarpgroups": 2,
            "kSharedBytes": shared_bytes,
            **dict.fromkeys(("kClusterN", "kClusterK", "kParts"), 1),
        }
        if product.shape.format:
            # ptxas sets registers aside for the fragments that each width's loop leaves in flight
            # between steps, and with many widths has too few (note C7512).
            constants["kFinishesSteps"] = tiling.block_m > 32
        output = Output(product.out.with_axis(0), FLOAT32)
        kernel = KernelSpec.of(
            "grouped_wgmma.cu.j2",
            "grouped_quantized_wgmma" if product.shape.format else "grouped_wgmma",
            a=weights.element,
            b=dtype.cpp,
            header=weights.header,
            weights=weights.policy,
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
            "batch_step": weights.batch_step,
            "output": output.struct(),
        }
        workers = apply(min, groups.most_jobs(columns), builder.device.sm_count // tiling.cluster)
        builder.launch(
            kernel,
            workers * tiling.cluster,
            3 * 128,
            [rows_map.map, weights.map, problem],
            shared_bytes=shared_bytes,
            cluster=tiling.cluster,
            version=self.name,
            config=GroupedConfig(**tiling._asdict()),
        )


class _Source(NamedTuple):
    """How the kernel gets its weights."""

    header: str
    policy: str
    element: str
    is_k_major: bool
    map: TensorMap
    batch_step: int


def _source(builder: PlanBuilder, tiling: Tiling, b: Weights) -> _Source:
    if isinstance(b, Quantized):
        rows, columns = b.side.stored_shape
        bands, blocks = ceil_div(rows, ROWS), ceil_div(columns, COLUMNS)
        codes = weight_map(b.values, b.format, (b.shape[0] * bands, blocks), (ROWS, COLUMNS))
        policy = "grouped::QuantizedWeights"
        return _Source("quantized_weights", policy, b.side.element, True, codes, bands)
    side, access = _mappable(builder, Side(b), k_major_only=False)
    if access.k_major:
        lines = _tma.map_lines(side.values, b.dtype, (64, tiling.block_k))
    else:
        lines = _tma.map_lines(side.values.transposed(), b.dtype, (tiling.block_k, 64))
    policy, step = "grouped::DenseWeights", lines.matrix.strides[0]
    return _Source("weights", policy, b.dtype.cpp, access.k_major, lines.map, step)


def _stored_bytes(count: int, shape: Shape) -> int:
    """Of that many weights."""
    return count * shape.format.block_bytes // (ROWS * COLUMNS) if shape.format else 2 * count


def _check_blocks(tiling: Tiling, shape: Shape) -> None:
    units = (ROWS, COLUMNS) if shape.is_k_major else (COLUMNS, ROWS)
    for name, unit in zip(("block_n", "block_k"), units):
        require_multiple(name, getattr(tiling, name), unit, "the weight is stored in such blocks")
    require_few_fragments(64 * tiling.slabs, tiling.block_k, "block_n")


def _completed(tiling: Tiling, shapes: Sequence[Shape], device: Device) -> Tiling:
    block_m, block_n = tiling.block_m, tiling.block_n
    require_multiple("block_m", block_m, 32 if block_m > 16 else 16, "rows leave 32 at a time")
    require_multiple("block_n", block_n, 64 if tiling.ping_pong else 128, "64 for each consumer")
    require_multiple("block_k", tiling.block_k, 64, "a swizzled line has 128 bytes")
    for name in "block_m", "block_n", "block_k":
        if getattr(tiling, name) > 256:
            raise ConfigError(f"{name} is {getattr(tiling, name)}, and the limit is 256")
    if tiling.cluster > min(2, device.max_cluster, device.sm_count):
        raise ConfigError(f"cluster is {tiling.cluster}; use 1, or 2 if the GPU has room")
    for shape in shapes:
        if shape.format:
            _check_blocks(tiling, shape)
    most_sums = _MOST_SUMS_BESIDE_CODES if shapes[0].format else _MOST_SUMS
    if tiling.slabs * block_m // 2 > most_sums:
        raise ConfigError(
            f"a tile of {block_m} x {block_n} needs {tiling.slabs * block_m // 2} registers in "
            f"each thread, and the limit is {most_sums}; use a smaller tile"
        )
    stage_bytes = max(map(tiling.stage_bytes, shapes))
    most = min(MOST_STAGES, (device.shared_bytes - _FIXED_BYTES) // stage_bytes)
    stages = tiling.stages or most
    if not 2 <= stages <= most:
        raise ConfigError(
            f"stages is {stages}; wgmma needs 2 or more, and shared memory holds {most} of this "
            "tile"
        )
    return tiling._replace(stages=stages)


def _tile_clocks(tiling: Tiling, width: int, shape: Shape, device: Device) -> float:
    """For a tile of `width` rows, if device memory were no limit."""
    costs, line, weights = HOPPER, 2 * tiling.block_k, tiling.weight_bytes(shape)
    # A narrow instruction waits for its 64 lines of weights to come from shared memory.
    nominal = tiling.block_n * max(width, 32 + width / 2) * tiling.block_k / device.fp16_tensor_rate
    if shape.format:
        nominal = max(nominal, weights / shape.format.block_bytes * _CLOCKS_PER_BLOCK)
    step = slowest(
        nominal * costs.math_factor + costs.per_step,
        costs.per_stage + (weights + width * line) / costs.bytes_per_clock,
        # Unlike gemm's, neighbouring blocks seldom ask L2 for the same lines at once.
        (weights + width / tiling.cluster * line) / _L2_BYTES_PER_CLOCK,
        (costs.latency + costs.multicast_latency * (tiling.cluster > 1)) / (tiling.stages - 1),
    )
    stores = 0 if tiling.ping_pong else width * tiling.slabs * _CLOCKS_PER_STORED_ROW
    waits = _CLOCKS_PER_SHARED_TILE * (tiling.cluster > 1)
    return ceil_div(shape.k, tiling.block_k) * step + stores + waits + costs.per_tile


def _mappable(builder: PlanBuilder, side: Side, k_major_only: bool) -> tuple[Side, Access]:
    """The side, or a copy of it that TMA can read."""
    route = Route(side.dtype, side.dtype)
    access = tensor_core_access(side, route, k_major_only, side.is_mappable)
    return (pack_side(builder, side, access, route) if access.packs else side), access
