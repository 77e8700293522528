"""Finds and reads the file of tuning results for a GPU model. docs/tuning.md has the format."""

import functools
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT = 1
_DEFAULT_FOLDER = "~/.tensorcraft/tuning"

_warned: set[tuple[Path, str]] = set()  # with a problem of the file, or a key


@dataclass(frozen=True)
class Pick:
    """A version with its config's fields, or a user's kernel's template values."""

    version: str | None
    fields: Mapping[str, Any]

    def __hash__(self) -> int:
        return hash((self.version, frozenset(self.fields)))  # a template value may be a list

    def __str__(self) -> str:
        words = [f"{name}={value}" for name, value in self.fields.items()]
        return " ".join([self.version, *words] if self.version else words)


class TuningFile:
    """`place` is a folder with a file for each model, one .json file, or "" for the default."""

    def __init__(self, place: str, gpu: str) -> None:
        path = Path(os.path.abspath(os.path.expanduser(place or _DEFAULT_FOLDER)))
        name = re.sub(r"[^a-z0-9_]+", "-", gpu.lower()).strip("-")
        is_file = path.suffix.lower() == ".json" and not os.path.isdir(path)
        self.path = path if is_file else path / f"{name}.json"
        self.gpu = gpu

    @functools.cached_property
    def winners(self) -> Mapping[str, Pick]:
        """By problem. They are read once, so that equal calls get equal plans."""
        document = self.read()
        entries = document["winners"] if document else {}
        winners = {}
        for key, entry in entries.items():
            if (problem := _problem_with_entry(entry)) is None:
                winners[key] = _pick(entry["version"], entry["config"])
            else:
                self.warn_unusable(key, problem)
        return winners

    def mentions(self, shape: Iterable[int]) -> bool:
        """Whether some key has this shape in it."""
        return shape_key(shape) in self._shapes

    @functools.cached_property
    def _shapes(self) -> set[str]:
        return {shape for key in self.winners for shape in re.findall(r"\d+(?:x\d+)*", key)}

    def warn_unusable(self, key: str, reason: str) -> None:
        """Says that an entry is passed over, once for each file and key."""
        self._warn_once(
            key,
            f'the entry "{key}" of the tuning file {self.path} is not used: {reason}. Tune that '
            "call again, or mend or delete the entry",
        )

    def read(self) -> dict[str, Any] | None:
        """The whole document. After a warning, None for a file to be neither used nor replaced."""
        if not os.path.exists(self.path):
            return {"format": FORMAT, "gpu": self.gpu, "winners": {}}
        try:
            document: dict[str, Any] = json.loads(self.path.read_bytes())
            problem = self._problem_with(document)
        except OSError as error:
            problem = f"cannot be read ({error.strerror})"
        except (ValueError, RecursionError) as error:
            problem = f"is damaged ({error})"
        if problem is None:
            return document
        self._warn_once(
            problem,
            f"the tuning file {self.path} {problem}, so it is neither used nor overwritten; "
            "move it away, or set TENSORCRAFT_TUNING to another folder",
        )
        return None

    def _warn_once(self, subject: str, message: str) -> None:
        if (self.path, subject) not in _warned:
            _warned.add((self.path, subject))
            warnings.warn(message, stacklevel=1)

    def _problem_with(self, document: Any) -> str | None:
        number = document.get("format") if isinstance(document, dict) else None
        if type(number) is not int or number < 1:
            return "is damaged (it has no format number)"
        if number > FORMAT:
            return f"has format {number}, from a newer TensorCraft (this one reads {FORMAT})"
        if not isinstance(document.get("winners"), dict):
            return "is damaged (it has no table of winners)"
        if document.get("gpu") != self.gpu:
            return f"is for {document.get('gpu')!r} and not for {self.gpu!r}"
        return None


def shape_key(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def _problem_with_entry(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return "it is not a JSON object"
    if not isinstance(entry.get("version", 0), str | None):
        return 'it needs a "version" that is a name, or null for a tc.Kernel'
    if not isinstance(entry.get("config"), dict):
        return 'it needs a "config" that is a JSON object'
    return None


def _pick(version: str | None, fields: dict[str, Any]) -> Pick:
    """Some programs write 64 as 64.0. Only to a user's template is that another value."""
    if version is None:
        return Pick(None, fields)
    whole = {name: int(x) for name, x in fields.items() if isinstance(x, float) and x.is_integer()}
    return Pick(version, fields | whole)
