"""A quicker way from PyTorch tensors to their plan.

Reading a tensor's layout takes eight calls into PyTorch. One call can check all of an operation's
tensors against layouts seen before, so a cheap hint finds a few plans, and their guards pick one.
Whatever no guard accepts takes the usual road.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from ..runtime._arrays import Guard, TorchLibrary
from . import _bounded

_MAX_HINTS = 4096
_MAX_GUARDS = 3  # for one hint: each that fails costs the call time

by_hint: dict[Hashable, tuple[tuple[Guard, Any], ...]] = {}


def offer(hint: Hashable, library: TorchLibrary, arrays: Sequence[Any], prepared: Any) -> None:
    known = by_hint.get(hint, ())
    if len(known) >= _MAX_GUARDS or (guard := library.guard(arrays)) is None:
        return
    _bounded.store(by_hint, hint, ((guard, prepared), *known), _MAX_HINTS)
