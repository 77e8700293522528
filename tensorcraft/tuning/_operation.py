"""A call of a built-in operation, as a subject for tuning.

Candidates run as plans on raw memory. They only read the caller's inputs, and never see its `out`.
"""

import contextlib
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..core._builder import PlanBuilder, round_up
from ..core._op import Call
from ..core._prepared import Prepared
from ..core._rehearsal import rehearsing
from ..core._select import Tunable, main_launch
from ..runtime._errors import ConfigError
from ..runtime._operand import Operand
from ..runtime._plan import Launch, Plan, Program
from ..runtime._settings import current_settings
from ..runtime._tuning_file import Pick
from ._mismatch import Reference
from ._search import Subject
from ._timing import time_calls
from ._workbench import ALIGNMENT, Pointers, Workbench, workbench

_SHORTLIST = 20
_SLOWEST_ESTIMATE = 3  # times the quickest
# The planner chooses these to suit a tile, so a new tile leaves them open again.
_FOLLOW_THE_TILE = ("stages", "warpgroups", "q_in_registers", "warp_", "thread_")

_ROTATED_CACHES = 3  # inputs rotate through this many times the L2 cache
_MAX_CALLS = 256  # in one replay
_REPLAY_SECONDS = 5e-4

Tolerances = tuple[float | None, float | None]


@contextlib.contextmanager
def operation_subject(call: Callable[[], Any], tolerances: Tolerances) -> Iterator["Operation"]:
    if current_settings().is_invariant:
        raise ValueError(
            "tc.batch_invariant() uses no tuned choice, so there is nothing to tune inside it; "
            "call tc.tune outside the block"
        )
    seen: list[tuple[Prepared, Call]] = []
    with rehearsing(lambda *call: seen.append(call), current_settings().renewed()):
        call()
    if seen and not all(x.size for x in seen[0][0].inputs):
        raise ValueError("an array is empty, so there is nothing to time; pass ones of a real size")
    builder = seen[0][0].planner.builder(seen[0][0].request)[0] if seen else None
    if builder is None or builder.open_choice is None:
        raise ValueError(
            "this call has nothing to tune; pass a matrix product, an attention function, "
            "tc.conv2d, tc.moe, tc.nearest, tc.sample or a tc.Kernel, with dense, real arrays, no "
            "emulation, and no version= or config= (list those in candidates=)"
        )
    prepared, whole = seen[0]
    with workbench(prepared.executor, prepared.library, prepared.device) as bench:
        yield Operation(prepared, whole, builder.open_choice, bench, tolerances)


class Operation(Subject):
    def __init__(
        self,
        prepared: Prepared,
        call: Call,
        open_choice: tuple[Tunable, PlanBuilder],
        bench: Workbench,
        tolerances: Tolerances,
    ) -> None:
        self._tunable, self._builder = open_choice
        self._bench, self._tolerances = bench, tolerances
        self._arrays, self._numbers = list(call.inputs.values()), tuple(call.numbers.values())
        self._library, self._executor = prepared.library, prepared.executor
        self._inputs, self._results = prepared.inputs, prepared.plan.results
        self.key, self.device = self._tunable.key, prepared.device

        untuned = self._plan(Pick("auto", {}))
        self.untuned = self._pick_of(untuned)
        self._plans = {self.untuned: untuned}
        self._workspace_limit = max(self._tunable.workspace_limit, sum(untuned.scratch_bytes))
        self._programs: dict[Pick, Program] = {}
        self._replays: dict[Pick, Callable[[], None]] = {}
        self._compiling: dict[Any, threading.Lock] = {}

        self._outs = [self._place(result) for result in self._results]
        self._sets = self._input_sets()
        self._scratch, self._scratch_bytes = 0, 0
        self._references: list[Reference] = []

    def shortlist(self) -> Iterator[Pick]:
        """What the cost model thinks best of, and the best of each version that comes near."""
        choices = self._tunable.all_choices(self._builder.device)
        ranked = sorted(choices, key=lambda choice: choice.microseconds)
        versions = set()
        for rank, choice in enumerate(ranked):
            if choice.microseconds > _SLOWEST_ESTIMATE * ranked[0].microseconds:
                return
            trial = self._builder.copy()
            choice.variant.add_launches(trial, self._tunable, choice.tiling)
            pick = self._pick_of(trial.build(self._results))
            if rank < _SHORTLIST or pick.version not in versions:
                versions.add(pick.version)
                yield from self._allowed(pick)

    def neighbours(self, pick: Pick) -> Iterator[Pick]:
        """The legal configs that are one step away in one field."""
        for name, value in pick.fields.items():
            if isinstance(value, bool):
                steps: Sequence[int] = [not value]
            else:
                steps = (value - 1, value + 1) if name == "stages" else (value // 2, value * 2)
            reopened = _FOLLOW_THE_TILE if name.startswith("block_") else ()
            kept = {key: x for key, x in pick.fields.items() if not key.startswith(reopened)}
            for step in steps:
                yield from self._allowed(Pick(pick.version, {**kept, name: step}))

    def resolve(self, pick: Pick) -> Pick:
        if pick not in self._plans:
            resolved = self._pick_of(self._plan(pick))
            # Planned again from the whole config, as it will be from the file.
            if resolved not in self._plans:
                self._plans[resolved] = self._plan(resolved)
            return resolved
        return pick

    def compile(self, pick: Pick) -> None:
        plan = self._plans[pick]
        # Configs that differ only in run-time arguments share one compile.
        with self._compiling.setdefault(self._main_launch(plan).kernel, threading.Lock()):
            self._programs[pick], _ = self._executor.load(plan, self._inputs)

    def set_reference(self) -> None:
        places = [self._place(result) for result in self._results]
        self._run(self.untuned, places)
        precision = self._tunable.precision
        self._references = [
            Reference(self._bench, self._executor, result, place, precision, self._tolerances)
            for result, place in zip(self._results, places)
        ]
        (seconds,) = self.time([self.untuned], 0)
        if self._bench.cache_bytes:  # a replay must be long beside the cost of launching it
            passes = math.ceil(_REPLAY_SECONDS / (seconds * len(self._sets)))
            self._sets *= min(passes, _MAX_CALLS // len(self._sets))
            self._replays.clear()

    def check(self, pick: Pick) -> str | None:
        self._run(pick, self._outs)
        problems = (right.problem_with(out) for right, out in zip(self._references, self._outs))
        return next(filter(None, problems), None)

    def time(self, picks: Sequence[Pick], seconds: float) -> list[float]:
        for pick in picks:
            if pick not in self._replays:
                rest = (*self._outs, *self._workspace(pick))
                calls = [(*inputs, *rest) for inputs in self._sets]
                program = self._programs[pick]
                self._replays[pick] = self._bench.replay(program, calls, self._numbers)
        timings = time_calls([(self._replays[p], self._arrays[0]) for p in picks], seconds)
        return [timing.seconds / len(self._sets) for timing in timings]

    def config(self, pick: Pick) -> Any:
        try:
            return self._tunable.config(pick)
        except ConfigError:  # its trial says why
            return None

    def _plan(self, pick: Pick) -> Plan:
        return self._tunable.planned(self._builder, pick).build(self._results)

    def _main_launch(self, plan: Plan) -> Launch:
        launch = main_launch(plan.launches, self._tunable.config_types)
        assert launch is not None  # only an empty problem has none
        return launch

    def _pick_of(self, plan: Plan) -> Pick:
        launch = self._main_launch(plan)
        return Pick(launch.version, fields_of(launch.config))

    def _allowed(self, pick: Pick) -> Iterator[Pick]:
        """The pick resolved, if `auto` could take it."""
        with contextlib.suppress(ConfigError):
            pick = self.resolve(pick)
            if sum(self._plans[pick].scratch_bytes) <= self._workspace_limit:
                yield pick

    def _run(self, pick: Pick, outs: Sequence[int]) -> None:
        workspace = self._workspace(pick)
        self._bench.poison(self._scratch, self._scratch_bytes)
        for result, out in zip(self._results, outs):
            low, high = result.span
            self._bench.poison(out + low, high - low)
        pointers = (*self._sets[0], *outs, *workspace)
        self._programs[pick].run(pointers, self._numbers, self._bench.stream)

    def _place(self, operand: Operand, like: int | None = None) -> int:
        """The pointer of a new array with this layout and alignment."""
        low, high = operand.span
        like = operand.misalignment if like is None else like
        return self._bench.allocate(high - low, like + low) - low

    def _input_sets(self) -> list[Pointers]:
        """The caller's inputs, and enough copies for each to leave the cache before its turn."""
        given = tuple(self._library.pointer(array) for array in self._arrays)
        size = sum(high - low for low, high in (x.span for x in self._inputs))
        count = min(_ROTATED_CACHES * self._bench.cache_bytes // size + 1, _MAX_CALLS)

        def copied(operand: Operand, pointer: int) -> int:
            (low, high), place = operand.span, self._place(operand, pointer)
            self._bench.copy(place + low, pointer + low, high - low)
            return place

        return [given, *(tuple(map(copied, self._inputs, given)) for _ in range(count - 1))]

    def _workspace(self, pick: Pick) -> Pointers:
        """Candidates run one after another, so they share it."""
        sizes = (round_up(size, ALIGNMENT) for size in self._plans[pick].scratch_bytes)
        *offsets, total = itertools.accumulate(sizes, initial=0)
        if total > self._scratch_bytes:
            self._scratch, self._scratch_bytes = self._bench.allocate(total), total
        return tuple(self._scratch + offset for offset in offsets)


def fields_of(config: Any) -> dict[str, Any]:
    fields = {} if config is None else vars(config)
    return {name: value for name, value in fields.items() if value is not None}
