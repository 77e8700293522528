"""A quicker way from PyTorch tensors to their plan.

Reading a tensor's layout takes eight calls into PyTorch. One call can check all of an operation's
tensors against layouts seen before, so a cheap hint finds a few plans, and their guards pick one.
Whatever no guard accepts takes the usual path.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from ..runtime._settings import Settings
from . import _bounded
from ._autocast import casts_for, target_dtype
from ._op import Call

_MAX_HINTS = 4096
_MAX_GUARDS = 6  # for one hint: each that fails costs the call time


def offer(
    settings: Settings,
    library: Any,
    hint: Hashable,
    whole: Call,
    arrays: Sequence[Any],
    target: Any,
) -> None:
    """`target` is the call's Prepared, or records it, given its arrays, numbers and pointers."""
    known = settings.shortcuts.get(hint, ())
    if len(known) >= _MAX_GUARDS or casts_for(library.torch, whole) is not None:
        return
    # A guard tells whether autocast is on, but not its dtype.
    device, dtype = arrays[0].device.type, None
    if whole.op.autocast is not None:
        dtype = target_dtype(library.torch, device)
    guard = check = library.guard(arrays)
    if check is None:
        return
    if dtype is not None:

        def guard(others: Sequence[Any]) -> Any:
            return target_dtype(library.torch, device) is dtype and check(others)

    _bounded.store(settings.shortcuts, hint, ((guard, target), *known), _MAX_HINTS)
