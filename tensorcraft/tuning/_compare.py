"""tc.compare."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime._libraries import is_array
from ..runtime._settings import current_settings
from ._agreement import Agreement, agreement
from ._timing import Timing, time_calls
from ._values import Snapshot, to_numpy


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` found. It prints as a table. On the simulator, the times are None."""

    _names: tuple[str, str]
    _agreement: Agreement
    _timings: tuple[Timing, ...]
    _work: tuple[tuple[str, float], ...]  # a unit, and how many of them a call in one second is

    @property
    def ok(self) -> bool:
        return self._agreement.problem is None

    @property
    def max_error(self) -> float:
        return self._agreement.max_error

    @property
    def seconds(self) -> float | None:
        return self._timings[0].seconds if self._timings else None

    @property
    def reference_seconds(self) -> float | None:
        return self._timings[1].seconds if self._timings else None

    @property
    def speedup(self) -> float | None:
        """Above 1 if the candidate is faster."""
        return _ratio(self._timings[1].seconds, self._timings[0].seconds) if self._timings else None

    def __repr__(self) -> str:
        rows = [["", "max error"], [self._names[0], f"{self.max_error:.3g}"], [self._names[1], "-"]]
        notes = [] if self.ok else [f"WRONG: {self._agreement.problem}"]
        if self._timings:
            rows[0] += "time", "host time", *(unit for unit, _ in self._work), "speed"
        else:
            notes.append("Not timed: the simulator says nothing about speed.")
        for row, timing in zip(rows[1:], self._timings):
            row += duration(timing.seconds), duration(timing.host_seconds)
            row += (f"{_ratio(amount, timing.seconds):.4g}" for _, amount in self._work)
            row.append(f"{_ratio(self._timings[1].seconds, timing.seconds):.2f}x")
            if not timing.on_gpu:
                notes.append(f"{row[0]} returns to the host, so its time includes any copies.")
        return "\n".join([*table(rows), *notes])


def compare(
    candidate: Callable[..., Any],
    reference: Callable[..., Any],
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    flops: float | None = None,
    bytes_moved: float | None = None,
    seconds: float = 0.25,
    strict: bool = True,
) -> Comparison:
    """Checks `candidate(*args, **kwargs)` against `reference` on the same, and times both.

    Each returns an array, or a tuple of them. Arrays among the arguments are left as they were.

    rtol, atol: each element must be within `atol + rtol * |reference|`. By default `rtol` suits
        the coarser dtype, and `atol` is `rtol` times the size of a typical element.
    flops, bytes_moved: the work of one call, for a column of rates.
    seconds: about how long to spend on timing.
    strict: raise AssertionError for a wrong result, instead of reporting it in the table.
    """
    functions = {"candidate": candidate, "reference": reference}
    for role, function in functions.items():
        if not callable(function):
            raise TypeError(f"{role} is a {type(function).__name__}; pass a function to call")
    numbers = (rtol, atol, flops, bytes_moved, seconds)
    for name, number in zip(("rtol", "atol", "flops", "bytes_moved", "seconds"), numbers):
        if number is not None and not 0 <= number < math.inf:
            raise ValueError(f"{name} is {number}; pass a finite number that is not negative")
    keywords = dict(kwargs or {})
    calls = [functools.partial(function, *args, **keywords) for function in functions.values()]
    first, second = (_name(function, role) for role, function in functions.items())
    names = (first, second) if first != second else ("candidate", "reference")

    inputs = Snapshot([*args, *keywords.values()])
    examples, copies = [], []
    try:
        # The candidate goes first: memory that it leaves unwritten might else hold the answer.
        for name, call in zip(names, calls):
            results = _results(call(), name)
            examples.append(results[0])
            copies.append([to_numpy(result) for result in results])
            inputs.restore()
        found = _agreement_of(copies[0], copies[1], rtol, atol)
        if strict and found.problem:
            raise AssertionError(f"{names[0]} disagrees with {names[1]}: {found.problem}")
        simulated = current_settings().simulated
        timings = [] if simulated else time_calls(list(zip(calls, examples)), seconds)
    finally:
        inputs.restore()
    amounts = (("TFLOP/s", flops, 1e12), ("GB/s", bytes_moved, 1e9))
    work = tuple((unit, amount / scale) for unit, amount, scale in amounts if amount)
    return Comparison(names, found, tuple(timings), work)


def _results(returned: Any, name: str) -> list[Any]:
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not results or not all(
        is_array(x) or isinstance(x, int | float | np.generic) for x in results
    ):
        raise TypeError(
            f"{name} returned {returned!r:.60}; have it return the array that it computes, or a "
            "tuple of them"
        )
    return results


def _agreement_of(
    got: list[Any], want: list[Any], rtol: float | None, atol: float | None
) -> Agreement:
    if len(got) != len(want):
        return Agreement(math.inf, f"there are {len(got)} results for the reference's {len(want)}")
    each = [agreement(x, y, rtol, atol) for x, y in zip(got, want)]
    problems = (
        f"in result {i}, " * (len(each) > 1) + one.problem
        for i, one in enumerate(each)
        if one.problem
    )
    return Agreement(max(one.max_error for one in each), next(problems, None))


def _name(function: Any, role: str) -> str:
    name = str(getattr(function, "__name__", ""))
    return name if name.isidentifier() else role


def _ratio(amount: float, seconds: float) -> float:
    return amount / seconds if seconds else math.inf


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"
