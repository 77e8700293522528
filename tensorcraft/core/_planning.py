"""From a request to its plan: the record's `infer` and `plan`, or a replay of their arithmetic."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from ..jit._render import Headers
from ..runtime._arch import Device
from ..runtime._operand import Operand
from ..runtime._plan import Plan
from ..runtime._sizes import LEAST, Replays
from ..runtime._tuning_file import TuningFile
from . import _bounded
from ._builder import PlanBuilder, round_up
from ._copy import snapshot
from ._op import Op, Request, Result, out_names

_SCRATCH_ALIGNMENT = 256
_MAX_FAMILIES = 1024


class Hazard(NamedTuple):
    """An `out` and an earlier array that it might overlap: their places among those given."""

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
    headers: Headers = ()
    is_invariant: bool = False
    copied: frozenset[int] = frozenset()  # inputs that overlap an `out`, and are copied aside first

    def builder(self, request: Request) -> tuple[PlanBuilder, list[Operand]]:
        """One that has the launches, and the results."""
        op, count = self.op, len(request.arrays)
        builder = PlanBuilder(self.device, count + len(request.outs), self.tuning, self.executor)
        builder.headers, builder.is_invariant = self.headers, self.is_invariant
        if op.pointer_names is not None:
            results = [out for out in request.outs if out]
        else:
            names = out_names(op, request.options, len(request.outs))
            for out, name in zip(request.outs, names):
                if out and out.dtype is not out.dtype.plain:
                    raise ValueError(f"{name} is a lazily conjugated view; pass a plain tensor")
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

    def replay(
        self,
        families: dict[Hashable, Any],
        kinds: list[Any],
        numbers: list[int],
        options: tuple[Any, ...],
        request: Callable[[], Request],
    ) -> Planned:
        """`plan`, sooner if a request of the same family has taken the same path through it.

        `numbers` are the request's shapes and strides, and `kinds` all else but its options.
        Requests are of one family if they differ only in numbers from LEAST up, and the same ones
        of those are equal.
        """
        varying = []
        for name in self.op.size_options:
            place = self.op.options._fields.index(name)
            if type(options[place]) is int:
                varying.append(name)
                numbers.append(options[place])
                options = (*options[:place], ..., *options[place + 1 :])
        places: dict[int, int] = {}
        kinds += [n if n < LEAST else places.setdefault(n, len(places) + LEAST) for n in numbers]
        family, sizes = (self, options, *kinds), [*places]

        replays = families.get(family)
        if replays is None:  # most programs never ask for a second size, and tracing is slower
            planned = self.plan(request())
            _bounded.store(families, family, Replays(len(sizes)), _MAX_FAMILIES)
            return planned
        return replays.replay(sizes) or replays.learn(  # type: ignore[no-any-return]
            sizes, lambda new: self.plan(_with_sizes(request(), dict(zip(sizes, new)), varying))
        )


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

    given = [*request.arrays.values(), *(out for out in request.outs if out)]
    return tuple(
        Hazard(i, other.span, j, out.span, may_be_same(other, out))
        for j, out in enumerate(given)
        for i, other in enumerate(given[:j])
        if j >= len(request.arrays) and out.size and other.size
    )
