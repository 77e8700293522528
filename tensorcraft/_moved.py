"""Pickles name a class by its module, so the modules that have moved keep their old names too."""

import importlib
import sys

_MOVED = {
    "ops._kernel": "kernel",
    "ops._kernel._api": "kernel._api",
    "ops._kernel._variant": "kernel._code",
    "ops._expression": "core._expression",
    "ops._expression._parse": "core._expression._parse",
    "ops._elementwise._launch": "core._map",
}


def answer_to_old_names() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = importlib.import_module(f"{__package__}.{new}")
