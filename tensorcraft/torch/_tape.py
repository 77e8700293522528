"""Repeats a gradient's launches without running its Python again.

A gradient is a pure function of its arrays' layouts and its numbers, and a view has the address of
its array. So for arrays like the last ones, the same plans can run on the new addresses.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..core._call import call
from ..core._op import Call
from ..core._prepared import Prepared
from ..core._rehearsal import prepared_for
from ..runtime._arrays import HOST, Guard
from ..runtime._settings import current_settings, using
from ..runtime._torch_arrays import TorchLibrary


class _Step(NamedTuple):
    prepared: Prepared
    sources: list[int]  # places among the given arrays and then the steps' results
    outs: Sequence[None]
    numbers: list[Any]
    spent: list[int]  # the arrays that nothing later needs


class Tape(NamedTuple):
    guard: Guard
    numbers: Mapping[str, Any]
    steps: list[_Step]
    returned: list[int | None]
    is_deterministic: bool  # PyTorch's mode, which attention's gradient reads

    def replay(self, given: Sequence[Any], numbers: Mapping[str, Any]) -> list[Any] | None:
        """None if the tape does not apply."""
        guard, known, steps, returned, is_deterministic = self
        if is_deterministic != torch.are_deterministic_algorithms_enabled():
            return None
        if torch.is_grad_enabled() or numbers != known or not (pointers := guard(given)):
            return None
        first = steps[0].prepared
        if not (first.needs_no_checks or first.device == HOST or first.executor.is_current()):
            return None
        arrays = [*given]
        for prepared, sources, outs, values, spent in steps:
            for result in prepared.run([*map(pointers.__getitem__, sources)], outs, values):
                arrays.append(result)
                pointers.append(result.data_ptr())
            for place in spent:
                arrays[place] = None
        return [None if place is None else arrays[place] for place in returned]


def record(
    library: TorchLibrary,
    compute: Callable[[], list[Any]],
    given: Sequence[Any],
    numbers: Mapping[str, Any],
) -> tuple[list[Any], Tape | None]:
    """What `compute` returns, and its tape. One that makes copies of its own gets none."""
    settings = current_settings()
    if settings.on_plan or library.is_watched() or any(map(library.is_wrapper, given)):
        return compute(), None
    arrays = [*given]  # they stay alive, so that no address is used twice
    steps: list[_Step] = []
    is_whole = True

    def run(whole: Call) -> Sequence[Any]:
        nonlocal is_whole
        prepared = prepared_for(whole, settings)
        with using(settings):
            results = call(*whole)
        known = [x.data_ptr() for x in arrays]
        wanted = [x.data_ptr() for x in whole.inputs.values()]
        is_whole &= all(out is None for out in whole.outs)
        is_whole &= all(pointer and known.count(pointer) == 1 for pointer in wanted)
        if is_whole:
            sources, values = [*map(known.index, wanted)], [*whole.numbers.values()]
            steps.append(_Step(prepared, sources, whole.outs, values, []))
            arrays.extend(results)
        return results

    with using(settings.changed(on_call=run)):
        found = compute()
    places = {id(x): place for place, x in enumerate(arrays)}
    is_whole &= len(places) == len(arrays) and all(x is None or id(x) in places for x in found)
    guard = library.guard(given) if is_whole and steps else None
    if guard is None:
        return found, None
    returned = [None if x is None else places[id(x)] for x in found]
    last_readers = {place: step for step in steps for place in step.sources}
    for place, reader in last_readers.items():
        if place not in returned:
            reader.spent.append(place)
    is_deterministic = torch.are_deterministic_algorithms_enabled()
    return found, Tape(guard, numbers, steps, returned, is_deterministic)
