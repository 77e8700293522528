"""Launches a user's kernel whose arrays are NumPy's, or that has none."""

from ..core._call import call
from ..core._op import Call
from ..core._rehearsal import rehearsing
from ..runtime._arrays import NumPyLibrary
from ..runtime._settings import current_settings
from ..runtime._staging import Staged, staged, unmoved
from ._arguments import current_device
from ._op import PLACE


def launch_from_host(whole: Call) -> None:
    settings = current_settings()
    op, options, inputs, outs, numbers, stream = whole
    device = current_device(settings)
    if not inputs and not outs:
        call(op, options, {PLACE: Staged.nothing(device)}, (), numbers, stream)
        return
    if settings.simulated:
        call(*whole)
        return

    def launch(places: list[Staged]) -> None:
        call(op, options, dict(zip(inputs, places)), places[len(inputs) :], numbers)

    host, arrays, written = NumPyLibrary(), [*inputs.values(), *outs], options[1].split()
    for name, array in zip((*inputs, *written), arrays):
        host.describe(array, name)  # raises for a bad array
    for name, array in zip(written, outs):
        host.will_write(array, name)
    with rehearsing(settings.on_plan or (lambda *_: None)):  # errors come before any copy
        launch([unmoved(array, device) for array in arrays])
    if settings.on_plan is None:
        with staged(arrays[: len(inputs)], outs, device, stream) as places:
            launch(places)
