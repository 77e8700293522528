"""GEMM's rungs with a quantized weight. It is always their A, which runs along block_m."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._config import require_multiple
from ...core._select import Unsupported
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ...runtime._operand import Operand
from ...runtime._plan import Address, TensorMap
from .._gemm._fma_rungs import DoubleBuffer
from .._gemm._problem import Problem, Side
from .._gemm._route import Route
from .._gemm._rung import Access, Loader, Rung, Setup, Tiling
from .._gemm._warp_rungs import Mma, TensorCore
from .._gemm._wgmma_rung import Wgmma, map_side
from ._format import COLUMNS, NARROW, ROWS, Format

OPERATION = "quantized_linear"
_LINE_BYTES = 128  # of the weight's tensor map
_MOST_FRAGMENTS = 16  # that a wgmma consumer holds of a step
_STREAMING_BYTES = 2**23


@dataclass(frozen=True, kw_only=True)
class QuantizedSide(Side):
    """`values` has the blocks' buffer, the activations' dtype, and strides that mean nothing."""

    format: Format
    transposed: bool  # K runs down the weight's rows

    @property
    def cpp(self) -> str:  # type: ignore[override]
        return f"quantized::Stored<{self.format.cpp}, {str(self.transposed).lower()}>::As"

    @property
    def stored_shape(self) -> tuple[int, int]:
        outer, k = self.values.shape[-2:]
        return (k, outer) if self.transposed else (outer, k)

    @property
    def stored_bytes(self) -> int:
        rows, columns = self.stored_shape
        return ceil_div(rows, ROWS) * ceil_div(columns, COLUMNS) * self.format.block_bytes

    @property
    def element(self) -> str:
        """Its type in the kernels that make fragments from codes."""
        return f"Quantized<{self.format.cpp}, {self.dtype.cpp}, {str(self.transposed).lower()}>"

    def struct(self) -> Struct:
        return {**super().struct(), "blocks": self.format.blocks(self.values, *self.stored_shape)}


@dataclass(frozen=True, kw_only=True)
class QuantizedRoute(Route):
    format: Format
    transposed: bool

    @property
    def a_share(self) -> float:
        return self.format.block_bytes / (2 * ROWS * COLUMNS)

    @property
    def block(self) -> tuple[int, int]:
        """A stored block's lengths along block_m and block_k."""
        return (COLUMNS, ROWS) if self.transposed else (ROWS, COLUMNS)

    def swapped(self) -> "QuantizedRoute":
        return replace(self, a=self.b, b=self.a)


def weight_of(problem: Problem) -> QuantizedSide:
    side = problem.a if isinstance(problem.a, QuantizedSide) else problem.b
    assert isinstance(side, QuantizedSide)
    return side


def weight_map(
    data: Operand, format: Format, shape: Sequence[int], box: Sequence[int]
) -> TensorMap:
    """For quantized::load_tile. `shape` counts bands and blocks, and `box` rows and columns."""
    bands, blocks = shape
    lines = format.block_bytes // _LINE_BYTES
    return TensorMap(
        Address.of(data),
        dt.UINT8,
        shape=(_LINE_BYTES, blocks * lines, bands),
        stride_bytes=(_LINE_BYTES, blocks * format.block_bytes),
        box=(_LINE_BYTES, box[1] // COLUMNS * lines, box[0] // ROWS),
        swizzle_bytes=0,  # it is stored swizzled
    )


def require_few_fragments(rows: int, block_k: int, field: str) -> None:
    """`rows` are a warpgroup's share of the config's `field`."""
    if rows // 64 * block_k // 16 > _MOST_FRAGMENTS:
        raise ConfigError(
            f"a warpgroup would hold {rows} x {block_k} of the weight, and the limit is "
            f"64 x {16 * _MOST_FRAGMENTS} in all; use a smaller {field} or block_k"
        )


# One for each name, since dtypes compare by identity.
_DTYPES: dict[str, dt.DType] = {}


class FragmentRung(Rung):
    """What the rungs share that make tensor cores' fragments from codes."""

    def route(self, problem: Problem, device: Device) -> Route:
        weight, dtype = weight_of(problem), problem.a.dtype
        if dtype not in NARROW:
            raise Unsupported(f"{self.version} needs an x of {dt.names(NARROW)}, not {dtype}")
        super().route(problem, device)  # type: ignore[safe-super]
        cpp = weight.element
        quantized = _DTYPES.setdefault(cpp, dt.DType(weight.format.kind, cpp, 2, "float"))
        route = QuantizedRoute(quantized, dtype, format=weight.format, transposed=weight.transposed)
        return route if weight is problem.a else route.swapped()

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        if isinstance(side, QuantizedSide):
            return Access(k_major=True, vector=8, packs=False)
        return super().access(side, block, tiling, route)  # type: ignore[safe-super]

    def complete(self, fields: dict[str, Any], route: Any, device: Device) -> Tiling:
        fields.setdefault("block_k", route.block[1])
        for name, unit in zip(("block_m", "block_k"), route.block):
            require_multiple(name, fields[name], unit, "the weight is stored in such blocks")
        return super().complete(fields, route, device)  # type: ignore[safe-super]


def _tile(m: int, n: int, k: int, **others: int) -> dict[str, Any]:
    return {"block_m": m, "block_n": n, "block_k": k, **others}


class QuantizedWgmma(FragmentRung, Wgmma):
    loader = Loader(OPERATION, ("quantized/wgmma.cuh",), "quantized::TmaLoader")

    def presets(self, route: Any) -> Sequence[dict[str, Any]]:
        if route.transposed:
            return [_tile(128, 256, 64), _tile(128, 128, 128), _tile(128, 32, 128)]
        return [
            _tile(256, 128, 128),
            *(_tile(128, n, 128) for n in (192, 160, 128, 64, 32)),
            *(_tile(128, n, 128, cluster_k=2) for n in (128, 64, 32)),
            # A stage has so few bytes of the weight that it takes many to keep memory busy.
            _tile(64, 64, 128, cluster_k=2, stages=8),
            _tile(64, 32, 256, cluster_k=2, stages=4),
        ]

    def complete(self, fields: dict[str, Any], route: Any, device: Device) -> Tiling:
        tiling = super().complete(fields, route, device)
        if tiling.cluster_n > 1:
            raise ConfigError(f"cluster_n is {tiling.cluster_n}, but blocks share no weight; use 1")
        rows = tiling.block_m // (1 if tiling.ping_pong else tiling.warpgroups)
        require_few_fragments(rows, tiling.block_k, "block_m")
        return tiling

    def adapted(self, tiling: Tiling, route: Route, problem: Problem, device: Device) -> Tiling:
        is_read_once = problem.n <= tiling.block_n and problem.a.stored_bytes >= _STREAMING_BYTES
        return super().adapted(tiling, route, problem, device)._replace(streams_a=is_read_once)

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        # A lone warpgroup has no other to issue while it waits for its codes. And a stage is freed
        # only late in the next step, so with two the loads cannot keep ahead.
        factor = 1.5 if setup.tiling.stages == 2 else 1.2 if setup.tiling.warpgroups == 1 else 1
        return super().cycles(setup, problem, device) * factor

    def map_sides(self, setup: Setup, problem: Problem) -> tuple[tuple[Side, Any], ...]:
        tiling, route, (_, b_access), _ = setup
        a, box = weight_of(problem), (tiling.block_m, tiling.block_k)
        rows, columns = a.stored_shape
        shape = ceil_div(rows, ROWS), ceil_div(columns, COLUMNS)
        a_map = weight_map(a.values, a.format, shape, box[::-1] if a.transposed else box)
        b = map_side(problem.b, b_access, tiling.block_n, tiling.cluster_m, tiling, route.swapped())
        return (a, a_map), b

    def add_launch(
        self,
        builder: PlanBuilder,
        setup: Setup,
        problem: Problem,
        blocks: int,
        leading: Iterable[TensorMap | Struct] = (),
        **constants: Hashable,
    ) -> None:
        constants["kDefersStores"] = False  # the fragments have taken those registers
        constants["kFinishesSteps"] = False
        super().add_launch(builder, setup, problem, blocks, leading, **constants)


class QuantizedMma(FragmentRung, Mma):
    loader = Loader(OPERATION, ("quantized/mma.cuh",))

    def presets(self, route: Any) -> Sequence[dict[str, Any]]:
        # A warp's tile is wide, so that each fragment that it dequantizes serves many tokens.
        return [_tile(128, n, route.block[1], warp_m=32, warp_n=min(n, 64)) for n in (128, 64, 16)]

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        fields.setdefault("warp_m", 32)
        return super().complete(fields, route, device)


class _ReadingRung(Rung):
    """What the rungs share that read the weight as if it were dense."""

    loader = Loader(OPERATION, ("quantized/reader.cuh",))

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        if isinstance(side, QuantizedSide):
            for name in "block_m", "block_k":
                require_multiple(name, getattr(tiling, name), 8, "so many codes are read at once")
            return Access(k_major=not side.transposed, vector=8, packs=False)
        return super().access(side, block, tiling, route)  # type: ignore[safe-super]

    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        tiling = setup.tiling
        # Some eight instructions for each value, at 64 a clock.
        steps = tiling.tile_count(problem) * problem.k / tiling.split_k / device.sm_count
        return super().cycles(setup, problem, device) + steps * tiling.block_m / 8  # type: ignore[safe-super]


class QuantizedTensorCore(_ReadingRung, TensorCore):
    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        return [_tile(128, 128, 32), _tile(64, 64, 64), _tile(64, 16, 64)]


class QuantizedDoubleBuffer(_ReadingRung, DoubleBuffer):
    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        return [
            _tile(64, 64, 16, thread_m=4, thread_n=4),
            _tile(64, 8, 16, thread_m=2, thread_n=2),
        ]
