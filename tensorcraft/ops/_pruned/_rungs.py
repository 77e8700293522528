"""The mma and wgmma rungs with a pruned operand. Only their A, which runs along block_m, can be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core._builder import ceil_div
from ...core._config import require_multiple
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._plan import Address, TensorMap
from .._gemm._problem import Problem, Side
from .._gemm._route import Route
from .._gemm._rung import Access, Loader, Rung, Setup, Tiling
from .._gemm._variants import RungVariant
from .._gemm._warp_rungs import Mma
from .._gemm._wgmma_rung import Wgmma, map_side
from ._format import BLOCK, BLOCK_BYTES

_LINE_BYTES = 128  # of the pruned matrix's tensor map


@dataclass(frozen=True)
class PrunedSide(Side):
    """`values` comes from _format.as_matrix."""

    @property
    def stored_bytes(self) -> int:
        return ceil_div(self.outer, BLOCK) * self.band_bytes

    @property
    def band_bytes(self) -> int:
        return ceil_div(self.values.shape[-1], BLOCK) * BLOCK_BYTES


class _PrunedRung(Rung):
    """What both change in their dense rung."""

    def route(self, problem: Problem, device: Device) -> Route:
        dense = super().route(problem, device)  # type: ignore[safe-super]
        route = Route(dt.PRUNED[dense.a], dense.b)
        return route if isinstance(problem.a, PrunedSide) else route.swapped()

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        for name in "block_m", "block_k":
            require_multiple(name, fields[name], BLOCK, "a pruned matrix is stored in such blocks")
        if fields.get("cluster_n", 1) > 1:
            why = "the cluster's blocks each load half"
            require_multiple("block_m", fields["block_m"], 2 * BLOCK, why)
        return super().complete(fields, route, device)  # type: ignore[safe-super]

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        if isinstance(side, PrunedSide):
            return Access(k_major=True, vector=16 // route.size, packs=False)
        return super().access(side, block, tiling, route)  # type: ignore[safe-super]


class PrunedMma(_PrunedRung, Mma):
    loader = Loader("pruned_gemm")

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        shapes = [(128, 128), (128, 64), (64, 64), (64, 16)]
        return [{"block_m": m, "block_n": n, "block_k": BLOCK} for m, n in shapes]

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        # Fragments are twice as deep as dense ones, and beside 64 x 64 sums they would spill.
        if fields["block_n"] % 64 == 0:
            fields.setdefault("warp_n", 32)
        return super().complete(fields, route, device)


class PrunedWgmma(_PrunedRung, Wgmma):
    loader = Loader("pruned_gemm", tma="gemm::PrunedTmaLoader")

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        def tile(m: int, n: int, k: int, **others: int) -> dict[str, Any]:
            return {"block_m": m, "block_n": n, "block_k": k, **others}

        return [
            *(tile(256, n, 64, cluster_m=count) for n in (192, 128) for count in (1, 2)),
            *(tile(128, n, 64) for n in (128, 64)),
            *(tile(64, n, 128, cluster_k=count) for n in (64, 16) for count in (1, 2)),
        ]

    def map_sides(self, setup: Setup, problem: Problem) -> tuple[tuple[Side, Any], ...]:
        tiling, route, (_, b_access), _ = setup
        a = problem.a
        assert isinstance(a, PrunedSide)
        lines = tiling.block_k // BLOCK * BLOCK_BYTES // _LINE_BYTES
        a_map = TensorMap(
            Address.of(a.values),
            dt.UINT8,
            shape=(_LINE_BYTES, a.band_bytes // _LINE_BYTES, ceil_div(a.outer, BLOCK)),
            stride_bytes=(_LINE_BYTES, a.band_bytes),
            box=(_LINE_BYTES, lines, tiling.block_m // BLOCK // tiling.cluster_n),
            swizzle_bytes=0,  # it is stored swizzled
        )
        b = map_side(problem.b, b_access, tiling.block_n, tiling.cluster_m, tiling, route)
        return (a, a_map), b


VARIANTS = RungVariant(PrunedWgmma()), RungVariant(PrunedMma())
