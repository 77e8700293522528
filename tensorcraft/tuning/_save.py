"""Writes to a tuning file."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

from ..jit._files import write_whole
from ..runtime._settings import reread_tuning_files
from ..runtime._tuning_file import TuningFile

_LOCK_SECONDS = 60


def save(file: TuningFile, key: str, entry: dict[str, Any] | None) -> bool:
    """Sets one problem's entry, or removes it. False, after a warning, if that cannot be done."""
    import filelock  # here, since it would slow every import of TensorCraft

    path = Path(os.path.realpath(file.path))  # a link to a shipped file stays a link
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock", timeout=_LOCK_SECONDS):
            document = file.read()  # again, for what other writers have added
            if document is None:
                return False
            winners = {**document["winners"], key: entry}
            if entry is None:
                del winners[key]
            document["winners"] = dict(sorted(winners.items()))
            write_whole(path, f"{json.dumps(document, indent=1)}\n".encode(), durable=True)
    except (OSError, NotImplementedError) as error:  # the latter where files cannot be locked
        warnings.warn(
            f"cannot write the tuning file {path} ({error}); set TENSORCRAFT_TUNING to a writable "
            "folder",
            stacklevel=1,
        )
        return False
    reread_tuning_files()
    return True
