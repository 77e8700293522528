"""tc.trace: a record of the kernels that calls launch."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ._plan import Launch


@dataclass(frozen=True, kw_only=True)
class LaunchRecord:
    """One kernel launch. Helper kernels, such as packing, have no `version` or `config`."""

    kernel: str
    version: str | None
    config: Any  # with all that was chosen filled in
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    compiled: bool  # the compiler ran for this launch, as no cache had the kernel
    runs_if: str | None = None  # it returns at once unless the GPU finds this to be so


open_traces: contextvars.ContextVar[tuple[list[LaunchRecord], ...]] = contextvars.ContextVar(
    "tensorcraft_traces", default=()
)


@contextlib.contextmanager
def trace() -> Iterator[list[LaunchRecord]]:
    """Collects a LaunchRecord for each kernel that this thread launches inside the block."""
    records: list[LaunchRecord] = []
    token = open_traces.set((*open_traces.get(), records))
    try:
        yield records
    finally:
        open_traces.reset(token)


def record(launches: Sequence[Launch], compiled: Sequence[bool]) -> None:
    for i, launch in enumerate(launches):
        entry = LaunchRecord(
            kernel=launch.kernel.name,
            version=launch.version,
            config=launch.config,
            grid=launch.grid,
            block=launch.block,
            shared_bytes=launch.shared_bytes,
            compiled=bool(compiled) and compiled[i],
            runs_if=launch.runs_if,
        )
        for records in open_traces.get():
            records.append(entry)
