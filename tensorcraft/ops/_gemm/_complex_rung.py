"""The mma rung for complex128, which reads any layout in place; see gemm/complex_tile.cuh.

Its problem has complex sides, and a real result with twice the columns. So it is never swapped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...core._footprint import REGISTERS_PER_SM
from ...core._select import Variant
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._planner import Product
from ._problem import Problem, Side
from ._route import Route
from ._rung import Access, Loader, Tiling, is_k_major
from ._variants import RungVariant
from ._warp_rungs import Mma

_MOST_REGISTERS = 255
_OTHER_REGISTERS = 32  # than sums and loaded operands


class ComplexMma(Mma):
    loader = Loader("complex_gemm", ("gemm/complex_tile.cuh",))

    def route(self, problem: Problem, device: Device) -> Route:
        return Route(problem.a.dtype, problem.b.dtype)

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        shapes = [(128, 64), (64, 64), (32, 32), (128, 16), (16, 128), (16, 16)]
        return [{"block_m": m, "block_n": n, "block_k": 8} for m, n in shapes]

    def fragment(self, route: Route) -> tuple[int, int]:
        return 16, 8

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        # Of the shares with 128 registers of sums, a square one loads the least.
        if fields["block_m"] % 64 == fields["block_n"] % 64 == 0:
            fields = {"warp_m": 32, "warp_n": 32, **fields}
        tiling = super().complete(fields, route, device)
        # NVRTC 12.8 to 13.0 may spill a sum before its instruction has written it.
        needed = (
            self.sum_registers(tiling, route) + tiling.warp_m + tiling.warp_n + _OTHER_REGISTERS
        )
        threads = self.threads(tiling)
        if needed * threads > REGISTERS_PER_SM or needed > _MOST_REGISTERS:
            raise ConfigError(
                f"a complex128 warp tile of {tiling.warp_m} x {tiling.warp_n} needs about {needed} "
                f"registers in each of {threads} threads, and the limits are {_MOST_REGISTERS} for "
                f"one and {REGISTERS_PER_SM} for all; use a smaller block_m or block_n"
            )
        return tiling

    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        return Access(is_k_major(side), vector=1, packs=False)

    @staticmethod
    def peak(tiling: Tiling, route: Route, device: Device) -> float:
        return Mma.peak(tiling, Route(dt.FLOAT64, dt.FLOAT64), device) / 4


_VARIANTS = (RungVariant(ComplexMma()),)


@dataclass(frozen=True)
class ComplexProduct(Product):
    @property
    def variants(self) -> Sequence[Variant]:
        return _VARIANTS
