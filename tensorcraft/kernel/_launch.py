"""Turns a launch of a user's kernel into a call."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..core._call import call
from ..core._op import Call
from ..core._prepared import Prepared
from ..core._rehearsal import rehearsing
from ..runtime._arrays import Guard, Library, NumPyLibrary
from ..runtime._settings import current_settings
from ..runtime._staging import Staged, staged, unmoved
from ._arguments import Sorting, current_device
from ._code import Code
from ._op import KERNEL, PLACE

_Picker = Callable[[Any], Sequence[Any]]


class Shortcut(NamedTuple):
    """From the arguments of a repeated launch straight to its plan."""

    arrays_of: _Picker
    guard: Guard
    outs_of: _Picker
    numbers_of: _Picker
    prepared: Prepared


def launch(
    code: Code, sorting: Any, grid: Any, block: Any, args: Any, shared_mem: Any, stream: Any
) -> None:
    """`sorting` has the fields of a Sorting. torch.compile traces this."""
    read, outs, written, numbers, is_on_host = sorting
    grid, block = [tuple(size) if type(size) is list else size for size in (grid, block)]
    whole = Call(
        KERNEL,
        (code.handle, written, grid, block, shared_mem),
        {name: args[place] for name, place in read},
        [args[place] for place in outs],
        {name: args[place] for name, place in numbers},
        stream,
    )
    if is_on_host:
        _launch_from_host(whole)
    else:
        call(*whole)


def shortcut_for(
    code: Code, sorting: Sorting, grid: Any, block: Any, args: Any, shared_mem: Any
) -> Shortcut | None:
    """For a launch that has just run."""
    settings, places = current_settings(), [*(place for _, place in sorting.inputs), *sorting.outs]
    arrays = [args[place] for place in places]
    if sorting.is_on_host or settings.on_plan or settings.on_call:
        return None
    library = settings.adapters.get(type(arrays[0]))
    guard = library.pointer_guard(arrays) if isinstance(library, Library) else None
    if guard is None:
        return None
    seen: list[Prepared] = []
    with rehearsing(lambda prepared, _: seen.append(prepared)):
        launch(code, sorting, grid, block, args, shared_mem, None)
    if not seen[0].plan.launches or not all(array.size for array in seen[0].inputs):
        return None  # empty arrays are let off some checks
    numbers = [place for _, place in sorting.numbers]
    return Shortcut(_picker(places), guard, _picker(sorting.outs), _picker(numbers), seen[0])


def _picker(places: Sequence[int]) -> _Picker:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def _launch_from_host(whole: Call) -> None:
    """For NumPy arrays, or none."""
    settings = current_settings()
    op, options, inputs, outs, numbers, stream = whole
    device = current_device(settings)
    if not inputs and not outs:
        call(op, options, {PLACE: Staged.nothing(device)}, (), numbers, stream)
        return
    if settings.simulated:
        call(*whole)
        return

    def run(places: list[Staged]) -> None:
        call(op, options, dict(zip(inputs, places)), places[len(inputs) :], numbers)

    host, arrays, written = NumPyLibrary(), [*inputs.values(), *outs], options[1].split()
    for name, array in zip((*inputs, *written), arrays):
        host.describe(array, name)  # raises for a bad array
    for name, array in zip(written, outs):
        host.will_write(array, name)
    with rehearsing(settings.on_plan or (lambda *_: None)):  # errors come before any copy
        run([unmoved(array, device) for array in arrays])
    if settings.on_plan is None:
        with staged(arrays[: len(inputs)], outs, device, stream) as places:
            run(places)
