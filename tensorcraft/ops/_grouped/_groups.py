"""Where the groups lie, which only the device knows; see kernels/grouped/tiles.cuh."""

from typing import NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._structs import length
from ...core._task import task_kernel
from ...runtime._dtypes import INT32
from ...runtime._errors import ConfigError
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ...runtime._sizes import apply

THREADS = 256  # grouped::kThreads
ROW_UNIT = 16  # grouped::kRowUnit
MOST_ROWS = 2**31 - 2**16  # kernels number them in 31 bits, and overhang
_COUNTERS = 4  # grouped::kCounters
_MOST_JOBS = 2**30
_MOST_HEIGHT = 1024
_CLEARED_PER_BLOCK = 2**14  # elements, at the least


class Groups(NamedTuple):
    """Scratch that an early kernel fills. The defaults stand for no list of tiles."""

    bounds: Operand  # of the groups' rows; they never fall
    bands: Address | int = 0
    capacity: int = 0
    block_m: int = 0
    group_m: int = 0
    counters: Address | int = 0

    @classmethod
    def of(cls, builder: PlanBuilder, count: int) -> "Groups":
        return cls(builder.scratch((count + 1,), INT32))

    @property
    def number(self) -> int:
        return self.bounds.size - 1

    def tiled(self, builder: PlanBuilder, rows: int, block_m: int, group_m: int) -> "Groups":
        # At worst each group's last tile has one row.
        ends = apply(min, rows, self.number)
        capacity = ends + (rows - ends) // block_m
        bands, counters = (builder.scratch((n,), INT32) for n in (4 * capacity, _COUNTERS))
        height = min(group_m, _MOST_HEIGHT)
        return Groups(
            self.bounds, Address.of(bands), capacity, block_m, height, Address.of(counters)
        )

    def most_jobs(self, columns: int) -> int:
        """With that many tiles across."""
        if self.capacity * columns > _MOST_JOBS:
            raise ConfigError(
                f"this call may have {self.capacity * columns} tiles, and the limit is "
                f"{_MOST_JOBS}; use larger tiles or split the call"
            )
        return self.capacity * columns

    def tiles(self, columns: int) -> Struct:
        """A grouped::Tiles."""
        return {"bands": self.bands, "capacity": self.capacity, "columns": length(columns)}

    def tile_list(self) -> Struct:
        """A grouped::TileList."""
        return {
            "bands": self.bands,
            "capacity": self.capacity,
            "most_rows": self.block_m,
            "most_height": self.group_m,
            "counters": self.counters,
        }


def rows_struct(x: Operand | None) -> Struct:
    """A grouped::Rows."""
    down, along = x.strides if x else (0, 0)
    return {"data": Address.of(x) if x else 0, "row_stride": down, "col_stride": along}


def read_starts(
    builder: PlanBuilder, starts: Operand, a: Operand, groups: Groups, out: Operand | None = None
) -> None:
    """Fills `groups`, which are of the rows of `a`, and clears the other rows of `out`."""
    types = {"Index": starts.dtype.cpp, "Element": a.dtype.cpp}
    task = {
        "starts": Address.of(starts),
        "stride": starts.strides[0],
        "groups": groups.number,
        "rows": a.shape[0],
        "bounds": Address.of(groups.bounds),
        "list": groups.tile_list(),
        "out": rows_struct(out),
        "columns": out.shape[1] if out else 0,
    }
    wanted = ceil_div(out.size, _CLEARED_PER_BLOCK) if out else 1
    blocks = apply(min, wanted, builder.device.sm_count)
    builder.launch(task_kernel("grouped", "read_starts", types), blocks, THREADS, [task])
