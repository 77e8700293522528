"""The road of every call: arrays, operands, plan, launches, result.

A repeated call costs a look-up, an allocation and a launch. Everything else happens once, when a
call with new layouts or options is prepared.
"""

import contextlib
import functools
import itertools
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..runtime import _trace
from ..runtime._arrays import (
    HOST,
    GradientError,
    Layout,
    Library,
    TorchLibrary,
    stream_handle,
)
from ..runtime._dtypes import FLOAT32
from ..runtime._imports import mixed_libraries, with_imported
from ..runtime._libraries import Importer, adapter_for
from ..runtime._operand import Operand
from ..runtime._plan import Number, Plan
from ..runtime._settings import Settings, current_settings
from ..runtime._setup import require_gpu
from . import _bounded, _shortcuts, _torch_hook
from ._builder import PlanBuilder, Planner, round_up
from ._copy import snapshot

_MAX_PREPARED = 4096
_SCRATCH_ALIGNMENT = 256

_prepared: dict[Hashable, "_Prepared"] = {}


class Intercepted(BaseException):
    """Hands a call to tc.tune, planned but not run. Its arrays have been imported."""

    def __init__(
        self, prepared: "_Prepared", arrays: Sequence[Any], numbers: tuple[Number, ...]
    ) -> None:
        self.prepared = prepared
        self.arrays = arrays
        self.numbers = numbers


def call(
    planner: Planner,
    options: Hashable,
    inputs: Mapping[str, Any],
    outs: Sequence[Any] = (None,),
    numbers: tuple[Number, ...] = (),
    stream: Any = None,
    copied: frozenset[int] = frozenset(),
) -> list[Any]:
    """Runs an operation and returns its results.

    `outs` has an array or None for each of one or two results. `numbers` are the plan's scalars.
    The inputs numbered in `copied` overlap an `out`, and are copied aside first.
    """
    try:
        is_traced = "torch" in sys.modules and _torch_hook.is_compiling()
    except AttributeError:  # another thread is still importing it
        is_traced = False
    if is_traced:
        return list(_torch_hook.routes().trace(planner, options, inputs, outs, numbers, stream))

    settings = current_settings()
    arrays = (*inputs.values(),)
    library: Any = settings.adapters.get(type(arrays[0]))
    if library is None:
        library = adapter_for(arrays[0], next(iter(inputs)), settings.simulated is not None)
        settings.adapters[type(arrays[0])] = library

    hint = None
    if type(library) is TorchLibrary and stream is None and outs[0] is outs[-1] is None:
        try:
            hint = (planner, options, settings, len(outs), *inputs, *map(library.size, arrays))
            shortcuts = _shortcuts.by_hint.get(hint, ())
        except TypeError:  # the usual road says what is wrong
            hint, shortcuts = None, ()
        for guard, known in shortcuts:
            if (found := guard(arrays)) and (known.device == HOST or known.executor.is_current()):
                return known.run(found + known.blanks, outs, numbers)  # type: ignore[no-any-return]
    elif library.converts:
        return _call_imported(library, planner, options, inputs, outs, numbers, stream)

    pointers = []
    key: list[Any] = [planner, options, settings, copied]
    for name, array in inputs.items():
        if not isinstance(array, library.array_type):
            raise mixed_libraries(library, array, name, settings)
        try:
            pointer, layout = library.describe(array, name)
        except GradientError:
            if settings.intercepts:
                raise
            results = _torch_hook.routes().record(planner, options, inputs, outs, numbers, stream)
            if results is None:
                raise
            return list(results)
        pointers.append(pointer)
        key += name, layout
    for out in outs:
        if out is None:
            pointer, layout = 0, None
        elif isinstance(out, library.array_type):
            pointer, layout = library.describe(out, "out")
        else:
            raise mixed_libraries(library, out, "out", settings)
        pointers.append(pointer)
        key.append(layout)
    key.append(library)

    try:
        prepared = _prepared.get(tuple(key))
    except TypeError:
        raise _unhashable(options) from None
    may_cast = isinstance(library, TorchLibrary) if prepared is None else prepared.may_cast
    if may_cast and _torch_hook.is_autocasting():
        cast = _torch_hook.routes().autocast(planner, inputs, outs)
        if cast is not None:
            return call(planner, options, cast, outs, numbers, stream)
    is_repeated = prepared is not None
    if prepared is None:
        layouts = dict(zip(key[4::2], key[5 : 4 + 2 * len(inputs) : 2]))
        out_layouts = key[4 + 2 * len(inputs) : -1]
        prepared = _Prepared(settings, library, planner, options, layouts, out_layouts, copied)
        if settings.intercepts:
            raise Intercepted(prepared, list(inputs.values()), numbers)
        _remember(tuple(key), prepared)

    if prepared.hazards and not copied:
        overlapping = prepared.overlapping(pointers)
        if overlapping:
            return call(planner, options, inputs, outs, numbers, stream, overlapping)

    executor = prepared.executor
    if stream is None and (prepared.device == HOST or executor.is_current()):
        if hint and is_repeated and not may_cast:
            _shortcuts.offer(hint, library, arrays, prepared)
        return prepared.run(pointers, outs, numbers)
    with contextlib.ExitStack() as stack:
        if prepared.device != HOST:
            stack.enter_context(executor.current())
        if stream is not None:
            stack.enter_context(library.on_stream(stream_handle(stream), prepared.device))
        return prepared.run(pointers, outs, numbers)


def make_plan(
    builder: PlanBuilder,
    planner: Planner,
    options: Hashable,
    operands: Mapping[str, Operand],
    copied: frozenset[int] = frozenset(),
) -> Plan:
    readable = {
        name: snapshot(builder, operand) if operand.buffer in copied else operand
        for name, operand in operands.items()
    }
    planner(builder, readable, options)
    return builder.build()


class _Prepared:
    """A plan, with what it takes to run it on arrays of one library."""

    def __init__(
        self,
        settings: Settings,
        library: Library,
        planner: Planner,
        options: Hashable,
        layouts: Mapping[str, Layout],
        out_layouts: Sequence[Layout | None],
        copied: frozenset[int],
    ) -> None:
        given = [*layouts.items(), *(("out", layout) for layout in out_layouts if layout)]
        self.device = common_device(given, settings)
        self.executor = settings.executor(self.device)
        operands = {
            name: library.operand(buffer, layout, name)
            for buffer, (name, layout) in enumerate(layouts.items())
        }
        outs = [
            layout and library.operand(buffer, layout, "out")
            for buffer, layout in enumerate(out_layouts, start=len(operands))
        ]
        winners = settings.tuning_file(self.device).winners
        builder = PlanBuilder(self.executor.device, len(operands), outs, winners)
        self._plan = plan = make_plan(builder, planner, options, operands, copied)
        self.inputs = list(operands.values())
        self.open_choice = builder.open_choice if settings.intercepts else None
        self.library = library
        # Autocast changes a call that is valid as it is only if it is a float32 product.
        self.may_cast = (
            isinstance(library, TorchLibrary)
            and planner in _torch_hook.products
            and operands["a"].dtype == FLOAT32
        )
        self.blanks = [0] * len(outs)  # the pointers of results yet to be allocated
        self._program: Any = None
        self._pointer, self._stream = library.pointer, library.stream_reader(self.device)
        self._results = [
            (index, result.buffer, None if out else library.allocator(result, self.device))
            for index, (result, out) in enumerate(zip(plan.results, outs))
        ]
        sizes = (round_up(size, _SCRATCH_ALIGNMENT) for size in plan.scratch_bytes)
        *self._scratch_offsets, self._scratch_bytes = itertools.accumulate(sizes, initial=0)

        written = [out for out in outs if out and out.size]
        self._written = {out.buffer: out for out in written}
        self.hazards = [
            (other.buffer, *other.span, out.buffer, *out.span, _may_be_same(other, out, plan))
            for out in written
            for other in (*self.inputs, *written)
            if other.size and other.buffer < out.buffer
        ]

    def overlapping(self, pointers: Sequence[int]) -> frozenset[int]:
        """The inputs that an `out` might overwrite before they are read."""
        found = []
        for other, other_low, other_high, out, out_low, out_high, may_be_same in self.hazards:
            distance = pointers[other] - pointers[out]
            meets = distance + other_low < out_high and out_low < distance + other_high
            if meets and not (may_be_same and distance == 0):
                if other < len(self.inputs):
                    found.append(other)
                elif not _interleave(self._written[other], self._written[out], distance):
                    raise ValueError("the arrays to be written overlap; pass separate ones")
        return frozenset(found)

    def run(
        self, pointers: list[int], outs: Sequence[Any], numbers: tuple[Number, ...]
    ) -> list[Any]:
        compiled: Sequence[bool] = ()
        if self._program is None:
            self._program, compiled = self.executor.load(self._plan, self.inputs)
        results = [*outs]
        for index, buffer, allocate in self._results:
            if allocate is None:
                self.library.will_write(outs[index], "out")
            else:
                results[index] = result = allocate()
                pointers[buffer] = self._pointer(result)
        stream = self._stream()
        if self._scratch_offsets:
            start, _owner = self.library.scratch(self._scratch_bytes, self.device, stream)
            pointers += [start + offset for offset in self._scratch_offsets]
        self._program.run(pointers, numbers, stream)
        if _trace.open_traces.get():
            _trace.record(self._plan.launches, compiled)
        return results


def _may_be_same(source: Operand, out: Operand, plan: Plan) -> bool:
    same_layout = (source.shape, source.strides) == (out.shape, out.strides)
    same_size = source.dtype.size == out.dtype.size
    return same_layout and same_size and (source.buffer, out.buffer) in plan.in_place


@functools.lru_cache(maxsize=256)
def _interleave(first: Operand, second: Operand, distance_bytes: int) -> bool:
    """Whether two results are like two slices of one array, and so share no element."""
    if (first.shape, first.strides, first.dtype) != (second.shape, second.strides, second.dtype):
        return False
    step = distance_bytes // first.dtype.size
    return not first.view((2, *first.shape), (step, *first.strides)).overlaps_itself()


def _unhashable(options: Any) -> TypeError:
    while isinstance(options, tuple):
        suspects = (x for x in options if isinstance(x, tuple) or not isinstance(x, Hashable))
        options = max(suspects, key=lambda x: not isinstance(x, tuple), default=None)
    return TypeError(f"an option has the wrong type: {options!r:.80} is a {type(options).__name__}")


def _remember(key: Hashable, prepared: _Prepared) -> None:
    _bounded.store(_prepared, key, prepared, _MAX_PREPARED)


def common_device(layouts: Sequence[tuple[str, Layout]], settings: Settings) -> int:
    def place(device: int) -> str:
        return "the CPU" if device == HOST else f"GPU {device}"

    first, device = layouts[0][0], layouts[0][1][3]
    for name, layout in layouts:
        if layout[3] != device:
            raise ValueError(
                f"{first} is on {place(device)}, but {name} is on {place(layout[3])}; move them "
                "to one device"
            )
    if settings.simulated and device != HOST:
        raise ValueError(f"{first} is on {place(device)}; the simulator takes {first}.cpu()")
    if not settings.simulated and device == HOST:
        require_gpu()
        raise ValueError(
            f"{first} is on the CPU; pass {first}.cuda(), or run on the simulator with tc.simulate"
        )
    return device


def _call_imported(
    importer: Importer,
    planner: Planner,
    options: Hashable,
    inputs: Mapping[str, Any],
    outs: Sequence[Any],
    numbers: tuple[Number, ...],
    stream: Any,
) -> list[Any]:
    def run(converted: dict[str, Any], targets: list[Any], stream: Any) -> list[Any]:
        return call(planner, options, converted, targets, numbers, stream)

    return with_imported(importer, run, inputs, outs, stream)
