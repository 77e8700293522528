"""Grouped products as the selector and the variants see them."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ...core._builder import PlanBuilder
from ...core._copy import copy_into
from ...core._select import Tunable, Variant
from ...runtime._dtypes import DType
from ...runtime._operand import Operand
from .._gemm._pack import aligned_scratch
from .._gemm._problem import Side
from .._gemm._rung import is_k_major
from .._quantized._format import Format
from .._quantized._op import reorder
from ._config import GroupedConfig
from ._groups import Groups
from ._weights import Quantized, Weights


class Product(NamedTuple):
    """Each group of the rows of `a`, times its own matrix of `b`."""

    a: Operand  # (rows, K)
    b: Weights  # (groups, N, K)
    out: Operand  # (rows, N); with an activation, (rows, N / 2)
    activation: str | None = None  # of the first half of the sums, which multiplies the second

    @property
    def shape(self) -> "Shape":
        return Shape.of(self.b, self.activation is not None)


class Shape(NamedTuple):
    """Of one group's matrix."""

    n: int
    k: int
    is_k_major: bool
    gates: bool = False
    format: Format | None = None

    @classmethod
    def of(cls, b: Weights, gates: bool = False) -> "Shape":
        if isinstance(b, Quantized):
            return cls(b.shape[1], b.shape[2], not b.is_swapped, gates, b.format)
        return cls(b.shape[1], b.shape[2], bool(is_k_major(Side(b))), gates)

    def __str__(self) -> str:
        stored = "".join(f"/{x}" for x in self.format or ())
        return f"{self.n}x{self.k}" + "/t" * self.is_k_major + "/gated" * self.gates + stored


class GroupedVariant(Variant):
    """A kernel for every product of a call. They share one tiling, and so one list of tiles."""

    config_type = GroupedConfig

    def add_launches(self, builder: PlanBuilder, problem: "Grouped", tiling: Any) -> None:
        assert problem.steps is not None
        problem.steps(builder, Method(self, tiling))

    def tile_rows(self, tiling: Any) -> tuple[int, int]:
        """The most rows in a tile, and the most tiles down a band."""
        return tiling.block_m, tiling.group_m

    def can_gate(self, tiling: Any, shape: Shape) -> bool:
        """Whether `multiply` takes such a product with its activation."""
        return False

    @abc.abstractmethod
    def multiply(
        self, builder: PlanBuilder, tiling: Any, product: Product, groups: Groups, turn: int
    ) -> None:
        """`turn` counts the earlier products that have used `groups`."""


class Method(NamedTuple):
    variant: GroupedVariant
    tiling: Any

    def tiled(self, builder: PlanBuilder, groups: Groups, rows: int) -> Groups:
        return groups.tiled(builder, rows, *self.variant.tile_rows(self.tiling))

    def can_gate(self, product: Product) -> bool:
        return self.variant.can_gate(self.tiling, product.shape)

    def multiply(self, builder: PlanBuilder, product: Product, groups: Groups, turn: int) -> None:
        a, b, out, _ = product
        order = b.order if isinstance(b, Quantized) else None
        if order and product.shape.is_k_major:
            product = product._replace(a=aligned_scratch(builder, a.shape, a.dtype))
            reorder(builder, product.a, a, order, back=False)
        self.variant.multiply(builder, self.tiling, product, groups, turn)
        if order and not product.shape.is_k_major:
            stored = copy_into(builder, builder.scratch(out.shape, out.dtype), out)
            reorder(builder, out, stored, order, back=True)


@dataclass(frozen=True)
class Grouped(Tunable):
    """The products of one call, which have the same groups of rows."""

    name: str
    kernels: tuple[GroupedVariant, ...]
    dtype: DType
    rows: int
    groups: int
    shapes: tuple[Shape, ...]
    steps: Callable[[PlanBuilder, Method], None] | None  # adds all the launches

    @property
    def variants(self) -> Sequence[Variant]:
        return self.kernels

    @property
    def key(self) -> str:
        shapes = " ".join(map(str, self.shapes))
        return f"{self.name} {self.dtype} rows={self.rows} groups={self.groups} {shapes}"

    @property
    def precision(self) -> DType:
        return self.dtype

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.rows,)

    def resized(self, sizes: tuple[int, ...]) -> Self:
        return replace(self, rows=sizes[0], steps=None)

    @property
    def busy_groups(self) -> int:
        """How many are likely to have rows."""
        return max(1, round(self.groups * (1 - (1 - 1 / self.groups) ** self.rows)))

    @property
    def likely_sizes(self) -> list[int]:
        """Of such groups: a spread about their mean, since the real ones are on the device."""
        mean = self.rows / self.busy_groups
        spread = 0 if self.groups == 1 else 0.75
        shares = (1 + spread * (i - 3.5) / 3.5 for i in range(8))
        return [max(1, round(mean * share)) for share in shares]
