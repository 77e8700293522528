"""The path of every call: arrays, operands, plan, launches, result.

A repeated call costs a look-up, an allocation and a launch. Everything else happens once, when a
call with new layouts or options is prepared.
"""

import contextlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from ..runtime._arrays import HOST, Layout, Library, stream_handle
from ..runtime._imported import imported
from ..runtime._imports import mixed_libraries, with_imported
from ..runtime._libraries import Importer, adapter_for
from ..runtime._settings import Settings, current_settings
from ..runtime._torch_arrays import TorchLibrary
from . import _bounded, _bridge, _shortcuts
from ._autocast import casts_for, with_casts
from ._op import Array, Call, Op, out_names
from ._prepared import Prepared, array_names

_MAX_PREPARED = 4096
NO_NUMBERS: Mapping[str, Any] = {}


def call(
    op: Op,
    options: tuple[Any, ...],
    inputs: Mapping[str, Array],
    outs: Sequence[Array | None] = (None,),
    numbers: Mapping[str, Any] = NO_NUMBERS,
    stream: Any = None,
    is_bridged: bool = False,
) -> Sequence[Array]:
    """Runs an operation and returns its results.

    options: the fields of `op.options`. Other values need another plan.
    outs: an array or None for each result.
    numbers: the plan's scalars, by name. Other values of the same types need no other plan.
    is_bridged: the call comes back from tensorcraft.torch, and must not go there again.
    """
    try:  # _bridge.is_compiling, without the cost of calling it
        is_traced = imported.torch is not None and imported.torch.compiler.is_dynamo_compiling()
    except AttributeError:
        is_traced = False
    if is_traced:
        return _bridge.for_compiler().trace(Call(op, options, inputs, outs, numbers, stream))  # type: ignore[no-any-return]

    settings = current_settings()
    if settings.on_call is not None:
        return settings.on_call(Call(op, options, inputs, outs, numbers, stream))
    arrays = [*inputs.values()]
    key: list[Any] = [op, options, *inputs]
    for out in outs:
        key.append(out is None)
        if out is not None:
            arrays.append(out)
    values = []
    if numbers:
        for name, value in numbers.items():
            key += name, type(value)
            values.append(value)
    library: Any = settings.adapters.get(type(arrays[0]))
    if library is None:
        name = array_names(Call(op, options, inputs, outs, numbers, stream))[0]
        library = adapter_for(arrays[0], name, settings.simulated is not None)
        settings.adapters[type(arrays[0])] = library

    hint = prepared = None
    if type(library) is TorchLibrary:
        try:
            for array in arrays:
                key.append(array.numel())
            hint = tuple(key)
            shortcuts = settings.shortcuts.get(hint, ())
        except (AttributeError, TypeError, RuntimeError):  # the usual path says what is wrong
            shortcuts, hint = (), None
        for guard, known in shortcuts:
            if pointers := guard(arrays):
                if stream is not None or settings.on_plan is not None:
                    continue
                if type(known) is not Prepared:  # a way into autograd
                    return known(arrays, numbers, pointers)  # type: ignore[no-any-return]
                if known.needs_no_checks:
                    return known.run(pointers, outs, values)
                prepared = known
                break
        else:
            if not is_bridged and library.is_special(arrays, op.autocast is not None):
                whole = Call(op, options, inputs, outs, numbers, stream)
                if (results := _by_way_of_pytorch(library, whole, arrays, hint)) is not None:
                    return results
    elif library.converts:
        return _imported(library, Call(op, options, inputs, outs, numbers, stream))

    if prepared is None:
        key.append(library)
        start = len(key)
        pointers = library.read(arrays, key)
        if pointers is None:
            whole = Call(op, options, inputs, outs, numbers, stream)
            if type(library) is TorchLibrary and library.needs_dispatcher(arrays, is_bridged):
                results = _bridge.for_eager().by_operator(whole)
                if results is not None:
                    return results  # type: ignore[no-any-return]
            pointers = _read_by_name(library, whole, arrays, key, start, settings)
        try:
            prepared = settings.prepared.get(tuple(key))
        except TypeError:
            raise _unhashable(options) from None
        if prepared is None:
            whole = Call(op, options, inputs, outs, numbers, stream)
            prepared = Prepared.of(settings, library, whole, key[start:])
            _bounded.store(settings.prepared, tuple(key), prepared, _MAX_PREPARED)
        elif hint and stream is None and settings.on_plan is None:
            whole = Call(op, options, inputs, outs, numbers, stream)
            _shortcuts.offer(settings, library, hint, whole, arrays, prepared)

    if prepared.hazards:
        prepared = prepared.for_pointers(pointers)
    if settings.on_plan is not None:
        settings.on_plan(prepared, Call(op, options, inputs, outs, numbers, stream))
        return prepared.allocate(outs)
    if stream is None and (prepared.device == HOST or prepared.executor.is_current()):
        return prepared.run(pointers, outs, values)
    with contextlib.ExitStack() as stack:
        if prepared.device != HOST:
            stack.enter_context(prepared.executor.current())
        if stream is not None:
            stack.enter_context(library.on_stream(stream_handle(stream), prepared.device))
        return prepared.run(pointers, outs, values)


def _by_way_of_pytorch(
    library: TorchLibrary, whole: Call, arrays: Sequence[Array], hint: Hashable
) -> Sequence[Array] | None:
    """The results, if the call needs casts, a gradient, or an operator for a tracer to see."""
    if not library.are_tensors(arrays):
        return None
    if (casts := casts_for(library.torch, whole)) is not None:
        if whole.stream is None or not arrays[0].is_cuda:
            return call(*with_casts(library.torch, whole, casts))
        with library.on_stream(stream_handle(whole.stream), arrays[0].get_device()):
            return call(*with_casts(library.torch, whole, casts))
    needs_bridge = library.needs_bridge(arrays)
    return _bridge.for_eager().route(whole, arrays, hint) if needs_bridge else None


def _read_by_name(
    library: Library,
    whole: Call,
    arrays: Sequence[Array],
    key: list[Layout],
    start: int,
    settings: Settings,
) -> list[int]:
    """`library.read`, for arrays that it has declined. Says which is wrong, if one is."""
    pointers = []
    del key[start:]
    named = [*zip(array_names(whole), arrays)]
    for name, array in named:  # first, or a tensor would be blamed for requiring a gradient
        if not isinstance(array, library.array_type):
            raise mixed_libraries(library, array, name, settings)
    for name, array in named:
        pointer, layout = library.describe(array, name)
        pointers.append(pointer)
        key.append(layout)
    return pointers


def _imported(importer: Importer, whole: Call) -> list[Array]:
    op, options, inputs, outs, numbers, stream = whole

    def run(converted: dict[str, Array], targets: list[Array], stream: Any) -> list[Array]:
        return list(call(op, options, converted, targets, numbers, stream))

    names = out_names(op, options, len(outs)) if op.pointer_names else None
    return with_imported(importer, run, inputs, outs, stream, pointer_names=names)


def _unhashable(options: Any) -> TypeError:
    while isinstance(options, tuple):
        suspects = (x for x in options if isinstance(x, tuple) or not isinstance(x, Hashable))
        options = max(suspects, key=lambda x: not isinstance(x, tuple), default=None)
    return TypeError(f"an option has the wrong type: {options!r:.80} is a {type(options).__name__}")
