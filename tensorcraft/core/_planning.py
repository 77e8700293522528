"""From a request to its plan: the record's `infer` and `plan`, or a replay of their arithmetic."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ..runtime._arch import Device
from ..runtime._operand import Operand
from ..runtime._plan import Plan
from ..runtime._sizes import Replays
from ..runtime._tuning_file import TuningFile
from . import _bounded
from ._builder import PlanBuilder, round_up
from ._copy import snapshot
from ._op import Op, Request, Result, out_names

_SCRATCH_ALIGNMENT = 256
_MAX_FAMILIES = 1024


class Hazard(NamedTuple):
    """An `out` and an earlier buffer that it might overlap, with the span of each."""

    other: int
    other_span: tuple[int, int]
    out: int
    out_span: tuple[int, int]
    may_be_same: bool


class Planned(NamedTuple):
    plan: Plan
    hazards: tuple[Hazard, ...]
    scratch_offsets: tuple[int, ...]  # within one allocation
    scratch_bytes: int


class Planner(NamedTuple):
    """All that a plan depends on, besides its request."""

    op: Op
    device: Device
    tuning: TuningFile | None = None
    executor: Any = None
    copied: frozenset[int] = frozenset()  # inputs that overlap an `out`, and are copied aside first

    def builder(self, request: Request) -> tuple[PlanBuilder, list[Operand]]:
        """One that has the launches, and the results."""
        op, count = self.op, len(request.arrays)
        builder = PlanBuilder(self.device, count + len(request.outs), self.tuning, self.executor)
        if op.pointer_names is not None:
            results = [out for out in request.outs if out]
        else:
            names = out_names(op, request.options, len(request.outs))
            described = zip(op.infer(request), request.outs, names, strict=True)
            results = [_result(buffer, *each) for buffer, each in enumerate(described, count)]
        arrays = {
            name: snapshot(builder, x) if x.buffer in self.copied else x
            for name, x in request.arrays.items()
        }
        op.plan(builder, request._replace(arrays=arrays), results)
        return builder, results

    def plan(self, request: Request) -> Planned:
        builder, results = self.builder(request)
        plan = builder.build(results)
        sizes = (round_up(size, _SCRATCH_ALIGNMENT) for size in plan.scratch_bytes)
        *offsets, total = itertools.accumulate(sizes, initial=0)
        hazards = () if self.op.pointer_names else _hazards(request, builder)
        return Planned(plan, hazards, tuple(offsets), total)

    def replay(self, request: Request, families: dict[Hashable, Any]) -> Planned:
        """`plan`, sooner if a request of the same family has taken the same path through it.

        Requests are of one family if they differ only in sizes and strides above 1, and the same
        ones of those are equal.
        """
        op, options = self.op, request.options
        if op.pointer_names is not None:  # its grid is an option, and it has no arithmetic
            return self.plan(request)
        key: list[Any] = [self, *request.arrays, *request.numbers.items()]
        numbers: list[int] = []
        for x in (*request.arrays.values(), *request.outs):
            if x:
                numbers += x.shape + x.strides
            key.append(x and (len(x.shape), x.dtype, x.misalignment))
        varying = [name for name in op.size_options if type(getattr(options, name)) is int]
        if varying:
            numbers += [getattr(options, name) for name in varying]
            options = options._replace(**dict.fromkeys(varying, ...))
        sizes = [n for n in dict.fromkeys(numbers) if n > 1]
        places = {n: place for place, n in enumerate(sizes, 2)}
        family = (*key, options, *map(places.get, numbers, numbers))

        replays = families.get(family)
        if replays is None:  # most programs never ask for a second size, and tracing is slower
            planned = self.plan(request)
            _bounded.store(families, family, Replays(len(sizes)), _MAX_FAMILIES)
            return planned

        def plan_for(others: Sequence[int]) -> Planned:
            return self.plan(_with_sizes(request, dict(zip(sizes, others)), varying))

        return replays.replay(sizes) or replays.learn(sizes, plan_for)  # type: ignore[no-any-return]


def _with_sizes(request: Request, sizes: dict[int, int], varying: Sequence[str]) -> Request:
    def changed(x: Operand) -> Operand:
        return x.view(*([sizes.get(n, n) for n in numbers] for numbers in (x.shape, x.strides)))

    given = {name: getattr(request.options, name) for name in varying}
    return Request(
        {name: changed(x) for name, x in request.arrays.items()},
        request.numbers,
        [out and changed(out) for out in request.outs],
        request.options._replace(**{name: sizes.get(n, n) for name, n in given.items()}),
    )


def _result(buffer: int, result: Result, out: Operand | None, name: str) -> Operand:
    """The caller's `out`, checked; or the array to allocate."""
    if out is None:
        return Operand(buffer, tuple(result.shape), result.strides, result.dtype)
    if out.shape != tuple(result.shape):
        raise ValueError(f"{name} has shape {out.shape}, but the result has {tuple(result.shape)}")
    if out.dtype != result.dtype:
        raise TypeError(
            f"{name} is {out.dtype}, but the result is {result.dtype}; pass an array of that"
        )
    if out.overlaps_itself():
        raise ValueError(
            f"elements of {name} may share memory (shape {out.shape}, strides {out.strides}); "
            "pass an array that is not broadcast"
        )
    return out


def _hazards(request: Request, builder: PlanBuilder) -> tuple[Hazard, ...]:
    def may_be_same(source: Operand, out: Operand) -> bool:
        return (
            (source.buffer, out.buffer) in builder.in_place
            and source.dtype.size == out.dtype.size
            and (source.shape, source.strides) == (out.shape, out.strides)
        )

    written = [out for out in request.outs if out and out.size]
    return tuple(
        Hazard(other.buffer, other.span, out.buffer, out.span, may_be_same(other, out))
        for out in written
        for other in (*request.arrays.values(), *written)
        if other.buffer < out.buffer and other.size
    )
