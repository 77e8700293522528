"""A product as the selector sees it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ...core._buckets import bucket, keeping_lines, resized
from ...core._builder import PlanBuilder, round_up
from ...core._keys import layout_key, output_key
from ...core._select import ANY_SIZE, Choice, Tunable, Variant, select
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._operand import Operand
from ...runtime._sizes import concrete
from ...runtime._tuning_file import shape_key
from ._config import GemmVersion
from ._in_order import choices_in_order
from ._menu import MOST_ROWS, Menu, row_bucket
from ._problem import Problem
from ._reduce import reduce_parts
from ._sliced_rung import SlicedK, is_thin
from ._variants import VARIANTS

_FREE_WORKSPACE_BYTES = 64 * 10**6
_FEW_ROWS = 4


def plan_problem(builder: PlanBuilder, product: "Product", version: Any, config: Any) -> None:
    problem, version = product.problem, GemmVersion(version).value
    if builder.is_invariant:
        product = replace(product, is_in_order=True)
    if problem.out.size and problem.k:
        select(builder, product, version, config)
        return
    # An empty product launches no rung, but its version and config are checked all the same.
    filled = [x.view([max(1, n) for n in x.shape], x.strides) for x in problem.operands]
    checked = concrete(replace(product, problem=problem.with_operands(filled)))
    checked.choices(builder.device, version, config)
    if problem.out.size:
        reduce_parts(builder, None, problem.output)


@dataclass(frozen=True)
class Product(Tunable):
    problem: Problem
    is_in_order: bool = field(default=False, kw_only=True)  # see _in_order.py

    @property
    def variants(self) -> Sequence[Variant]:
        return VARIANTS

    def suits(self, variant: Variant) -> bool:
        return variant.name != SlicedK.version or is_thin(self.problem)

    def choices(self, device: Device, version: str, config: Any) -> list[Choice]:
        if self.is_in_order:
            return choices_in_order(self, device, version, config)
        return super().choices(device, version, config)

    @property
    def key(self) -> str:
        problem = self.problem
        words = ["gemm", shape_key(self.key_shape)]
        for name, side in ("a", problem.a), ("b", problem.b):
            words.append(f"{name}={layout_key(side.values)}" + "/scaled" * bool(side.scales))
        return " ".join([*words, *["tf32"] * problem.allows_tf32, output_key(problem.output)])

    @property
    def precision(self) -> dt.DType:
        return dt.TF32 if self.problem.allows_tf32 else self.problem.a.dtype

    @property
    def workspace_limit(self) -> int:
        a, b, out = self.problem.a, self.problem.b, self.problem.out
        stored = a.stored_bytes + b.stored_bytes + out.size * out.dtype.size
        return max(_FREE_WORKSPACE_BYTES, 2 * stored)

    @property
    def sizes(self) -> tuple[int, ...]:
        return (*self.problem.batch_shape, self.problem.m, self.problem.n, self.problem.k)

    key_shape = sizes

    def resized(self, sizes: tuple[int, ...]) -> "Product":
        problem, (*batches, m, n, k) = self.problem, sizes

        def like(x: Operand, rows: int, columns: int) -> Operand:
            return resized(x, (*batches, rows, columns))

        def with_rows(x: Operand) -> Operand:
            """A single row has no stride, and must not pass for a broadcast one."""
            if x.shape[-2] != 1 or x.strides[-1] != 1:
                return x
            *outer, _, columns = x.shape
            return x.view((*outer, 2, columns), (*x.strides[:-2], columns, 1))

        # The cost model asks only whether there are scales.
        a, b = (side.scales and side.scales.view((), ()) for side in (problem.a, problem.b))
        results = [with_rows(problem.out), *problem.output.operands[1:]]
        return replace(
            self,
            problem=replace(
                problem,
                a=replace(problem.a, values=like(with_rows(problem.a.values), m, k), scales=a),
                b=replace(problem.b, values=like(problem.b.values, n, k), scales=b),
                output=problem.output.with_operands([like(x, m, n) for x in results]),
            ),
        )

    def buckets(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        *batches, m, n, k = sizes
        size, (m_is_dense, n_is_dense, k_is_dense) = self.problem.a.dtype.size, self._dense_axes
        # One tile too many can cost a whole wave, so the buckets of a single matrix are fine.
        rows = _fine_bucket(m) if batches == [1] else bucket(m)
        if self._has_menu(sizes):
            rows = _FEW_ROWS if self._is_few(m) else row_bucket(m)
        columns = _fine_bucket(n)
        # In order, the steps that it may take depend on all of K.
        depth = k if self.is_in_order else bucket(k)
        return (
            *map(bucket, batches),
            keeping_lines(m, rows, size) if m_is_dense else rows,
            keeping_lines(n, columns, size) if n_is_dense else columns,
            keeping_lines(k, depth, size) if k_is_dense else depth,
        )

    @functools.cached_property
    def _dense_axes(self) -> tuple[bool, bool, bool]:
        """Whether an operand is contiguous along M, along N and along K."""
        (m, a_k), (n, b_k) = (side.values.strides[-2:] for side in (self.problem.a, self.problem.b))
        return m == 1, n == 1, 1 in (a_k, b_k)

    def quickest_in_bucket(self, device: Device, version: str, config: Any) -> Choice:
        is_on_menu = self._has_menu(self.sizes) and not self._is_few(self.problem.m)
        if version != "auto" or config is not None or not is_on_menu:
            return self.quickest(device, version, config)
        return _menu(self.with_rows(ANY_SIZE), device).quickest(self)

    @property
    def kernels_off_menu(self) -> int:
        """For a few rows of a wide type, which cost less on sliced_k than in a tile of 16."""
        is_wide = self.problem.a.dtype.size >= 4 and not self.problem.allows_tf32
        return int(is_wide and not self.is_in_order)

    def _is_few(self, rows: int) -> bool:
        return self.kernels_off_menu > 0 and rows <= _FEW_ROWS

    def with_rows(self, rows: int) -> "Product":
        return self.resized((*self.problem.batch_shape, rows, self.problem.n, self.problem.k))

    def _has_menu(self, sizes: tuple[int, ...]) -> bool:
        """Whether it is some number of rows against one weight."""
        *batches, m, n, _ = sizes
        a, out = self.problem.a.values, self.problem.out
        is_by_rows = a.strides[-1] == out.strides[-1] == 1
        return batches == [1] and is_by_rows and m <= MOST_ROWS and n > 1


def _fine_bucket(size: int) -> int:
    return bucket(size) if size <= 512 else bucket(round_up(size, 64), 7)


_menu = functools.lru_cache(maxsize=256)(Menu)
