"""gemm's rungs with the schedulers of kernels/grouped, for groups of rows or along K."""

import statistics
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ...core import _tma
from ...core._builder import PlanBuilder, Struct, ceil_div, next_power_of_two, round_up
from ...core._config import require_multiple
from ...core._fusion import Output
from ...core._select import Choice, Unsupported, require_fields, workable_choices
from ...runtime._arch import Device
from ...runtime._dtypes import real_of
from ...runtime._errors import ConfigError
from ...runtime._operand import Operand
from ...runtime._plan import Address, TensorMap
from .._gemm._fma_rungs import DoubleBuffer
from .._gemm._pack import pack_side
from .._gemm._problem import Problem, Side
from .._gemm._route import Route
from .._gemm._rung import Access, Loader, Rung, Setup, Tiling
from .._gemm._warp_rungs import Mma, TensorCore
from .._gemm._wgmma_rung import Wgmma
from ._config import GroupedConfig
from ._groups import ROW_UNIT, Groups
from ._problem import Grouped, GroupedVariant, Product, Shape

_SAME_NAMES = ("block_m", "block_n", "block_k", "stages", "ping_pong", "group_m")
_ONE_TILE = ("grouped/one_tile.cuh",)


@dataclass(frozen=True)
class Cut(Side):
    """An operand that groups cut anywhere, so that its vectors must run along its other axis."""

    is_cut_along_k: bool = False
    groups: Groups | None = None


class GroupedRung(Rung):
    scheduler: str
    tiles: Sequence[tuple[int, int, int]]  # M, N and the bytes of K
    # GroupedConfig's fields, each with its name in a Tiling.
    names: Sequence[tuple[str, str]] = (*zip(_SAME_NAMES, _SAME_NAMES), ("cluster", "cluster_m"))

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        return [{"block_m": m, "block_n": n, "block_k": k // route.size} for m, n, k in self.tiles]

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        access: Access = super().access(side, block, tiling, route)  # type: ignore[safe-super]
        if not isinstance(side, Cut) or access.k_major != side.is_cut_along_k:
            return access
        if isinstance(self, DoubleBuffer):
            return Access(access.k_major, vector=1, packs=False)
        return Access(not access.k_major, access.vector, packs=True)

    def template_values(self, tiling: Tiling) -> dict[str, Hashable]:
        return super().template_values(tiling) | {"scheduler": self.scheduler}

    def config(self, tiling: Tiling) -> Any:
        own = {name: getattr(tiling, x) for name, x in self.names if x in self.fields}
        return GroupedConfig(**own)


class _OfRows(GroupedRung):
    loader = Loader("grouped", _ONE_TILE)
    scheduler = "TileOfGroup"

    def check(self, setup: Setup, problem: Problem, device: Device) -> None:
        require_multiple("block_m", setup.tiling.block_m, ROW_UNIT, "groups are cut so")
        super().check(setup, problem, device)

    def launch(self, builder: PlanBuilder, setup: Setup, problem: Problem) -> None:
        groups, columns = groups_of(problem.a), ceil_div(problem.n, setup.tiling.block_n)
        self.add_launch(builder, setup, problem, groups.most_jobs(columns), [groups.tiles(columns)])


class _AlongK(GroupedRung):
    loader = Loader("grouped_sums", _ONE_TILE)
    scheduler = "SumOfGroup"

    def add_launch(
        self,
        builder: PlanBuilder,
        setup: Setup,
        problem: Problem,
        blocks: int,
        leading: Iterable[TensorMap | Struct] = (),
        **constants: Hashable,
    ) -> None:
        bounds = {"bounds": Address.of(groups_of(problem.a).bounds)}
        super().add_launch(builder, setup, problem, blocks, (*leading, bounds), **constants)


class _MmaOfRows(_OfRows, Mma):
    tiles = (128, 128, 64), (64, 128, 64), (64, 64, 128), (16, 64, 128)


class _TensorCoreOfRows(_OfRows, TensorCore):
    tiles = (128, 128, 64), (64, 64, 128), (16, 128, 128)


class _FmaOfRows(_OfRows, DoubleBuffer):
    tiles = (128, 128, 32), (64, 64, 32), (16, 64, 64)


class _MmaAlongK(_AlongK, Mma):
    tiles = (128, 128, 64), (64, 64, 128)


class _TensorCoreAlongK(_AlongK, TensorCore):
    tiles = (128, 128, 64), (64, 64, 128)


class _FmaAlongK(_AlongK, DoubleBuffer):
    tiles = (128, 128, 32), (64, 64, 32)


class _WgmmaAlongK(_AlongK, Wgmma):
    loader = Loader("grouped_sums", ("grouped/sums_wgmma.cuh",), "gemm::GroupLoader")
    scheduler = "SumsOfGroups"

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        tiles = (128, 256, False), (128, 192, True), (128, 128, True), (64, 64, True)
        return [
            {"block_m": m, "block_n": n, "block_k": 64, "ping_pong": in_turns, "cluster_m": cluster}
            for m, n, in_turns in tiles
            for cluster in (1, 2)
        ]

    def check(self, setup: Setup, problem: Problem, device: Device) -> None:
        tiling = setup.tiling
        if setup.route.size != 2:
            raise Unsupported(f"wgmma needs float16 or bfloat16 here, not {problem.a.dtype}")
        require_multiple("block_n", tiling.block_n, 16, "the narrowest swizzle")
        if tiling.block_k != next_power_of_two(tiling.block_k):
            raise ConfigError(f"block_k is {tiling.block_k}; use a power of two")
        super().check(setup, problem, device)

    def map_sides(self, setup: Setup, problem: Problem) -> tuple[tuple[Side, Any], ...]:
        """See kernels/grouped/sums_wgmma.cuh."""
        tiling, maps = setup.tiling, []
        blocks = (tiling.block_m, tiling.cluster_n), (tiling.block_n, tiling.cluster_m)
        for side, (block, sharers) in zip((problem.a, problem.b), blocks):
            pitch = side.values.strides[-1] if problem.k > 1 else round_up(side.outer, 8)
            steps = side.values.view((problem.k, tiling.block_k, side.outer), (pitch, pitch, 1))
            box = tiling.block_k // sharers, block
            maps.append((side, _tma.map_lines(steps, side.dtype, box).map))
        return tuple(maps)


def groups_of(side: Side) -> Groups:
    assert isinstance(side, Cut) and side.groups is not None
    return side.groups


def stand_in_operands(problem: Grouped, shape: Shape, count: int, rows: int) -> list[Operand]:
    """`a`, `b` and `out`, for `count` products of this many rows."""
    sizes = (rows, shape.k), (shape.n, shape.k), (rows, shape.n)
    return [Operand.contiguous(0, (count, *x), problem.dtype) for x in sizes]


class OnRung(GroupedVariant):
    def __init__(self, rung: GroupedRung) -> None:
        self.rung, self.name = rung, rung.version
        self.is_along_k = isinstance(rung, _AlongK)

    def choices(self, problem: Grouped, device: Device, given: dict[str, Any]) -> list[Choice]:
        rung, names = self.rung, dict(self.rung.names)
        require_fields(self.name, given, [x for x in names if names[x] in rung.fields])
        # The shape with the largest stages decides how many there are.
        shapes = sorted(problem.shapes, key=lambda x: -x.format.block_bytes if x.format else 0)
        likely = [
            self._stand_in(problem, shape, rows)
            for shape in shapes
            for rows in problem.likely_sizes
        ]
        route = rung.route(likely[0], device)
        if route.converts:
            raise Unsupported(f"{self.name} cannot multiply groups of {problem.dtype}")

        def choice(tile: dict[str, Any]) -> list[Choice]:
            fields = tile | {names[name]: value for name, value in given.items()}
            setup = rung.set_up(fields, route, likely[0], device)
            clocks = statistics.fmean(rung.cycles(setup, each, device) for each in likely)
            return [Choice(self, setup.tiling, clocks / device.clock_mhz, settles=True)]

        # The last preset is the smallest, so its error is due to the given fields alone.
        return [*dict.fromkeys(workable_choices(rung.presets(route), choice, blamed=-1))]

    def _stand_in(self, problem: Grouped, shape: Shape, rows: int) -> Problem:
        """A batch of products, as if all the groups had this many rows."""
        count = problem.groups if self.is_along_k else problem.busy_groups
        a, b, out = stand_in_operands(problem, shape, count, rows)
        if self.is_along_k:
            a, b, out = out.transposed(), a.transposed(), b
        return self._problem(a, b, out)

    def _problem(self, a: Operand, b: Operand, out: Operand, groups: Any = None) -> Problem:
        cut = Cut(a, is_cut_along_k=self.is_along_k, groups=groups)
        other = Cut(b, is_cut_along_k=True) if self.is_along_k else Side(b)
        return Problem(cut, other, Output(out, real_of(a.dtype)))

    def _real(self, product: Product, groups: Groups) -> Problem:
        """Along K it is `b` that is filled, as the gradient of a product whose own is `out`."""
        a, b, out, _ = product
        assert isinstance(b, Operand)
        if self.is_along_k:
            a, b, out = (*(x.transposed().with_axis(0, groups.number) for x in (out, a)), b)
        else:
            a, out = a.with_axis(0), out.with_axis(0)
        return self._problem(a, b, out, groups)

    def multiply(
        self, builder: PlanBuilder, tiling: Tiling, product: Product, groups: Groups, turn: int
    ) -> None:
        setup, problem = self.rung.set_up_for(tiling, self._real(product, groups), builder.device)
        sides = (
            pack_side(builder, side, access, setup.route) if access.packs else side
            for side, access in zip((problem.a, problem.b), setup.accesses)
        )
        self.rung.launch(builder, setup, problem.with_packed(*sides))


OF_ROWS = tuple(map(OnRung, (_MmaOfRows(), _TensorCoreOfRows(), _FmaOfRows())))
ALONG_K = tuple(map(OnRung, (_WgmmaAlongK(), _MmaAlongK(), _TensorCoreAlongK(), _FmaAlongK())))
