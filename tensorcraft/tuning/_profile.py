"""tc.profile."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..runtime._arch import DEVICES
from ..runtime._libraries import is_array
from ..runtime._settings import Settings, current_settings, using
from ..runtime._simulator import SimulatorExecutor, Traffic
from ..runtime._trace import trace
from ._compare import duration, table
from ._timing import time_calls
from ._values import Snapshot

_SECONDS = 0.25
_MOST_ROWS = 20
_FINDINGS = {
    "shared": "has bank conflicts: it takes {ratio:.1f} times the passes over shared memory that "
    "it needs",
    "global": "is not coalesced: it touches {ratio:.1f} times the 32-byte sectors of global memory "
    "that it needs",
}


@dataclass(frozen=True, kw_only=True)
class ProfileLine:
    """What one source line's accesses to one kind of memory cost, over the whole call.

    A request is one instruction of one warp. A transaction is a pass over the banks of shared
    memory, or a 32-byte sector of global memory. `ideal` is the fewest that could serve them.
    """

    file: str
    line: int
    space: Literal["shared", "global"]
    requests: int
    transactions: int
    ideal: int


@dataclass(frozen=True, repr=False, kw_only=True)
class Profile:
    """What `profile` found. It prints as a table, and ends with the worst finding."""

    kernels: tuple[str, ...]  # in the order of their launches
    lines: tuple[ProfileLine, ...]  # the most wasteful first; none on a GPU
    seconds: float | None  # None on the simulator

    def __repr__(self) -> str:
        title = f"Launched: {', '.join(self.kernels)}"
        if self.seconds is not None:
            hint = "For each line's bank conflicts and coalescing, profile under tc.simulate()."
            return f"{title}\nThe call takes {duration(self.seconds)}. {hint}"
        rows = [["line", "memory", "requests", "transactions", "ideal", "ratio"]]
        for x in self.lines[:_MOST_ROWS]:
            counts = (f"{count:,}" for count in (x.requests, x.transactions, x.ideal))
            rows.append([f"{x.file}:{x.line}", x.space, *counts, f"{x.transactions / x.ideal:.1f}"])
        hidden = len(self.lines) - _MOST_ROWS
        more = [f"and {hidden} more, in `lines`"] * (hidden > 0)
        return "\n".join([title, *table(rows), *more, self._finding()])

    def _finding(self) -> str:
        if not self.lines or self.lines[0].transactions == self.lines[0].ideal:
            return "No line has bank conflicts or uncoalesced accesses."
        worst = self.lines[0]
        finding = _FINDINGS[worst.space].format(ratio=worst.transactions / worst.ideal)
        return f"Line {worst.line} of {worst.file} {finding}."


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Runs `function(*args, **kwargs)`, and says what its kernels cost.

    `function` is a tc.Kernel, one of TensorCraft's operations, or anything that calls them. The
    simulator counts each source line's bank conflicts and uncoalesced accesses; a GPU gives the
    call's time. Arrays among the arguments are left as they were.
    """
    if not callable(function):
        raise TypeError(f"function is a {type(function).__name__}; pass a tc.Kernel or a function")
    call = functools.partial(function, *args, **kwargs)
    values = [*args, *kwargs.values()]
    values += [item for value in values if isinstance(value, tuple | list) for item in value]
    settings = current_settings()
    traffic: list[Traffic] = []
    inputs = Snapshot(values)
    try:
        with using(_counting(settings, traffic)), trace() as launches:
            result = call()
        if not launches:
            raise ValueError("the call launched no kernel of TensorCraft's, and no tc.Kernel")
        seconds = None
        if not settings.simulated:
            example = next(filter(is_array, (result, *values)), None)
            seconds = time_calls([(call, example)], _SECONDS)[0].seconds
    finally:
        inputs.restore()
    kernels = tuple(launch.kernel for launch in launches)
    return Profile(kernels=kernels, lines=_by_line(traffic), seconds=seconds)


def _counting(settings: Settings, traffic: list[Traffic]) -> Settings:
    if not settings.simulated:
        return settings
    device = DEVICES[settings.simulated]
    executor = SimulatorExecutor(device, races=settings.races, traffic=traffic)
    return settings.renewed().changed(executor=lambda index: executor)


def _by_line(traffic: list[Traffic]) -> tuple[ProfileLine, ...]:
    groups: dict[tuple[str, int, bool], list[Traffic]] = {}
    for part in traffic:
        groups.setdefault((part.file, part.line, part.is_shared), []).append(part)
    lines = (
        ProfileLine(
            file=file,
            line=line,
            space="shared" if is_shared else "global",
            requests=sum(part.requests for part in parts),
            transactions=sum(part.transactions for part in parts),
            ideal=sum(part.ideal for part in parts),
        )
        for (file, line, is_shared), parts in sorted(groups.items())
    )
    return tuple(sorted(lines, key=lambda x: (x.ideal - x.transactions, -x.transactions)))
