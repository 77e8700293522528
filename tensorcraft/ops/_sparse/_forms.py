"""A sparse matrix as planners see it. Its arrays are contiguous."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._copy import copy_into
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ._storage import COLUMN_POINTERS, COLUMNS, ROW_POINTERS, ROWS, TABLE, VALUES

_TABLE_THREADS, _TABLE_LANES = 128, 4
# Spans search for themselves unless there are more of them than this for each SM.
_MOST_SEARCHES = 16


class _Types(NamedTuple):
    pointer: str
    column: str
    value: str


@dataclass(frozen=True)
class Csr:
    pointers: Operand
    columns: Operand
    values: Operand
    width: int
    table: Operand | None = None

    @property
    def entries(self) -> int:
        # With no columns, not even a stand-in for a bad index can be read.
        return self.values.size if self.width else 0

    @property
    def steps(self) -> int:
        return self.pointers.size - 1 + self.entries

    @property
    def types(self) -> _Types:
        return _Types(self.pointers.dtype.cpp, self.columns.dtype.cpp, self.values.dtype.cpp)

    def struct(self) -> Struct:
        return {
            "pointers": Address.of(self.pointers),
            "columns": Address.of(self.columns),
            "values": Address.of(self.values),
            "rows": self.pointers.size - 1,
            "cols": self.width,
            "entries": self.entries,
        }


class Reading(NamedTuple):
    """The Config of kernels/sparse/entries.cuh."""

    column: str
    row: str
    value: str
    compressed: bool
    threads: int = 256
    items: int = 8


@dataclass(frozen=True)
class Entries:
    """A CSC or a COO matrix."""

    columns: Operand  # the column pointers, if it is compressed
    rows: Operand
    values: Operand
    height: int
    width: int
    compressed: bool

    @property
    def count(self) -> int:
        return self.values.size

    @property
    def reading(self) -> Reading:
        dtypes = self.columns.dtype, self.rows.dtype, self.values.dtype
        return Reading(dtypes[0].cpp, dtypes[1].cpp, dtypes[2].cpp, self.compressed)

    def divide(self, builder: PlanBuilder) -> tuple[int, Struct]:
        """The number of spans, and the Entries of kernels/sparse/entries.cuh."""
        steps = self.reading.threads * self.reading.items
        spans = ceil_div(self.count + self.compressed * self.width, steps)
        table = None
        if self.compressed and spans > _MOST_SEARCHES * builder.device.sm_count:
            table = builder.scratch((spans + 1,), dt.INT64)
            tabulate(builder, Csr(self.columns, self.rows, self.values, self.height), table, steps)
        return spans, {
            "columns": Address.of(self.columns),
            "rows": Address.of(self.rows),
            "values": Address.of(self.values),
            "height": self.height,
            "width": self.width,
            "count": self.count,
            "division": division(steps, spans, table, 1),
        }


def form_of(
    builder: PlanBuilder, given: Mapping[str, Operand], shape: tuple[int, int]
) -> Csr | Entries:
    def contiguous(name: str) -> Operand:
        array = given[name]
        if array.is_contiguous() or not array.size:
            return array
        return copy_into(builder, builder.scratch(array.shape, array.dtype), array)

    if ROW_POINTERS in given:
        pointers, columns, values = map(contiguous, (ROW_POINTERS, COLUMNS, VALUES))
        return Csr(pointers, columns, values, shape[1], given.get(TABLE))
    compressed = COLUMN_POINTERS in given
    names = COLUMN_POINTERS if compressed else COLUMNS, ROWS, VALUES
    columns, rows, values = map(contiguous, names)
    return Entries(columns, rows, values, *shape, compressed)


def division(steps: int, spans: int, table: Operand | None, table_stride: int) -> Struct:
    """The Division of kernels/sparse/path.cuh."""
    return {
        "span_steps": steps,
        "spans": spans,
        "table": Address.of(table) if table else 0,
        "table_stride": table_stride,
        "table_size": table.size if table else 0,
    }


def tabulate(builder: PlanBuilder, a: Csr, table: Operand, steps_apart: int) -> None:
    kernel = KernelSpec.of(
        "sparse_table.cu.j2", "sparse_table", pointer=a.types.pointer, lanes=_TABLE_LANES
    )
    blocks = ceil_div(table.size * _TABLE_LANES, _TABLE_THREADS)
    parameters = (a.struct(), Address.of(table), table.size, steps_apart)
    builder.launch(kernel, blocks, _TABLE_THREADS, parameters)
