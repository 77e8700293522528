"""Caches that are plain dicts, so that a look-up takes no lock and no Python call."""

import threading
from collections.abc import Hashable
from typing import TypeVar

_Value = TypeVar("_Value")
_lock = threading.Lock()


def store(cache: dict[Hashable, _Value], key: Hashable, value: _Value, limit: int) -> None:
    """A full cache first gives up its oldest entry."""
    with _lock:
        if len(cache) >= limit:
            del cache[next(iter(cache))]
        cache[key] = value
