"""The rungs for a quantized weight, with groups of rows. The weights are their A, as ever."""

import abc
from collections.abc import Sequence
from typing import Any

from ...core._builder import PlanBuilder, ceil_div
from ...core._config import require_multiple
from ...core._fusion import Output
from ...runtime._arch import Device
from ...runtime._dtypes import real_of
from ...runtime._operand import Operand
from .._gemm._problem import Problem, Side
from .._gemm._route import Route
from .._gemm._rung import Loader, Setup, Tiling
from .._quantized._rungs import (
    QuantizedDoubleBuffer,
    QuantizedMma,
    QuantizedSide,
    QuantizedTensorCore,
)
from ._groups import ROW_UNIT, Groups
from ._problem import Grouped, Product, Shape
from ._rungs import Cut, GroupedRung, OnRung, groups_of, stand_in_operands
from ._weights import Quantized


def _loader(header: str) -> Loader:
    return Loader("grouped_quantized", (f"quantized/{header}.cuh", "grouped/quantized_tile.cuh"))


class _AgainstRows(GroupedRung):
    scheduler = "QuantizedTileOfGroup"
    names = (
        ("block_m", "block_n"),
        ("block_n", "block_m"),
        ("block_k", "block_k"),
        ("stages", "stages"),
    )

    @abc.abstractmethod
    def column_unit(self, route: Any) -> tuple[int, str]:
        """What a tile's columns must be a multiple of, and why."""

    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        # Before the rung's own checks, whose messages would exchange the two names.
        require_multiple("block_m", fields["block_n"], ROW_UNIT, "groups are cut so")
        require_multiple("block_n", fields["block_m"], *self.column_unit(route))
        return super().complete(fields, route, device)  # type: ignore[safe-super]

    def store_limit(self, tiling: Tiling) -> int:
        return 1  # a longer run would go down the rows, and a group may start at any

    def launch(self, builder: PlanBuilder, setup: Setup, problem: Problem) -> None:
        groups, columns = groups_of(problem.b), ceil_div(problem.m, setup.tiling.block_m)
        self.add_launch(builder, setup, problem, groups.most_jobs(columns), [groups.tiles(columns)])


class _Mma(_AgainstRows, QuantizedMma):
    loader = _loader("mma")

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        # Whole blocks in either direction, since moe's gradient may need both.
        return [
            {"block_m": 128, "block_n": rows, "block_k": 128, "warp_m": warp_m, "warp_n": warp_n}
            for rows, warp_m, warp_n in ((128, 32, 64), (64, 32, 64), (16, 16, 16))
        ]

    def column_unit(self, route: Any) -> tuple[int, str]:
        return route.block[0], "the weight is stored in such blocks"


class _TensorCore(_AgainstRows, QuantizedTensorCore):
    loader = _loader("reader")
    tiles = (128, 128, 64), (64, 64, 128), (64, 16, 128)

    def column_unit(self, route: Any) -> tuple[int, str]:
        return self.fragment(route)[0], "the tensor core's fragment"


class _Fma(_AgainstRows, QuantizedDoubleBuffer):
    loader = _loader("reader")

    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        return [
            {"block_m": 64, "block_n": rows, "block_k": 16, "thread_m": own, "thread_n": own}
            for rows, own in ((64, 4), (16, 2))
        ]

    def column_unit(self, route: Any) -> tuple[int, str]:
        return 8, "so many codes are read at once"


class _OnQuantizedRung(OnRung):
    def tile_rows(self, tiling: Tiling) -> tuple[int, int]:
        return tiling.block_n, 1  # see kernels/grouped/quantized_tile.cuh

    def _stand_in(self, problem: Grouped, shape: Shape, rows: int) -> Problem:
        assert shape.format is not None
        a, b, out = stand_in_operands(problem, shape, problem.busy_groups, rows)
        weights = QuantizedSide(b, format=shape.format, transposed=not shape.is_k_major)
        return _swapped(a, weights, out)

    def _real(self, product: Product, groups: Groups) -> Problem:
        a, b, out, _ = product
        assert isinstance(b, Quantized)
        return _swapped(a.with_axis(0), b.side, out.with_axis(0), groups)


def _swapped(a: Operand, weights: Side, out: Operand, groups: Groups | None = None) -> Problem:
    return Problem(weights, Cut(a, groups=groups), Output(out.transposed(), real_of(a.dtype)))


OF_QUANTIZED = tuple(map(_OnQuantizedRung, (_Mma(), _TensorCore(), _Fma())))
