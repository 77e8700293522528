"""A quicker way from PyTorch tensors to their plan.

Reading a tensor's layout takes eight calls into PyTorch. One call can check all of an operation's
tensors against layouts seen before, so a cheap hint finds a few plans, and their guards pick one.
Whatever no guard accepts takes the usual path.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from . import _bounded
from ._autocast import casts_for, target_dtype
from ._op import Call
from ._prepared import Prepared

_MAX_HINTS = 4096
_MAX_GUARDS = 4  # for one hint: each that fails costs the call time


def offer(hint: Hashable, whole: Call, arrays: Sequence[Any], prepared: Prepared) -> None:
    library: Any = prepared.library
    settings = prepared.settings
    known = settings.shortcuts.get(hint, ())
    if len(known) >= _MAX_GUARDS or casts_for(library.torch, whole) is not None:
        return
    # A guard tells whether autocast is on, but not its dtype.
    device, target = arrays[0].device.type, None
    if prepared.planner.op.autocast is not None:
        target = target_dtype(library.torch, device)
    guard = check = library.guard(arrays)
    if check is None:
        return
    if target is not None:

        def guard(others: Sequence[Any]) -> Any:
            return target_dtype(library.torch, device) is target and check(others)

    _bounded.store(settings.shortcuts, hint, ((guard, prepared), *known), _MAX_HINTS)
