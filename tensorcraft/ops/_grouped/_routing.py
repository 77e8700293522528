"""The small kernels that carry tokens to their experts' rows, and back."""

from typing import NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div, gcd, round_up
from ...core._footprint import MAX_THREADS
from ...core._structs import length
from ...core._task import task_kernel
from ...runtime._dtypes import INT32
from ...runtime._operand import ALIGNMENT, Operand
from ...runtime._plan import Address
from ...runtime._sizes import apply
from ._groups import THREADS, Groups, rows_struct

_MOST_ROWS_IN_FLIGHT = 8


def widest_vector(width: int, *arrays: Operand) -> int:
    """The most elements that one access may move, in rows of these that are cut at `width`."""
    size = arrays[0].dtype.size
    aligned = (x.alignment(1) // size if x.is_dense(1) else 1 for x in arrays)
    return int(gcd(ALIGNMENT // size, width, *aligned))


class Routing(NamedTuple):
    rows: Operand  # (tokens, chosen): each choice's row, or -1 if it names no expert
    groups: Groups

    @classmethod
    def sort(cls, builder: PlanBuilder, experts: Operand, count: int) -> "Routing":
        rows, groups = builder.scratch(experts.shape, INT32), Groups.of(builder, count)
        task = {
            "choices": rows_struct(experts),
            "chosen": length(experts.shape[1]),
            "pairs": experts.size,
            "experts": count,
            "bounds": Address.of(groups.bounds),
            "rows": Address.of(rows),
        }
        kernel = task_kernel("grouped", "sort_pairs", {"Index": experts.dtype.cpp})
        threads = apply(min, round_up(ceil_div(experts.size, 4), 32), MAX_THREADS)
        builder.launch(kernel, count + 1, threads, [task])
        return cls(rows, groups)

    def gather(self, builder: PlanBuilder, x: Operand, target: Operand, groups: Groups) -> None:
        """Also lists the tiles of `groups`, if it has any."""
        vector = widest_vector(x.shape[1], x, target)
        task = {
            **self._moving(x, target, vector),
            "list": groups.tile_list(),
            "bounds": Address.of(groups.bounds),
            "experts": groups.number,
        }
        kernel = task_kernel("grouped", "gather_tokens", {"Element": x.dtype.cpp}, kVector=vector)
        builder.launch(kernel, 1 + ceil_div(x.size // vector, THREADS), THREADS, [task])

    def combine(
        self, builder: PlanBuilder, source: Operand, out: Operand, weights: Operand | None = None
    ) -> None:
        vector = widest_vector(out.shape[1], source, out)
        task = {**self._moving(source, out, vector), "weights": rows_struct(weights)}
        types = {"Element": out.dtype.cpp, "Weight": (weights or out).dtype.cpp}
        batch = int(apply(min, self.rows.shape[1], _MOST_ROWS_IN_FLIGHT))
        kernel = task_kernel("grouped", "combine_rows", types, kVector=vector, kBatch=batch)
        builder.launch(kernel, ceil_div(out.size // vector, 128), 128, [task])

    def _moving(self, source: Operand, target: Operand, vector: int) -> Struct:
        return {
            "source": rows_struct(source),
            "target": rows_struct(target),
            "rows": Address.of(self.rows),
            "tokens": self.rows.shape[0],
            "chosen": self.rows.shape[1],
            "vectors": length(source.shape[1] // vector, 64),
        }
