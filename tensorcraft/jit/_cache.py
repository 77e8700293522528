"""Keeps compiled code between processes. A cache that cannot be written only costs time."""

import atexit
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ._files import write_whole

_DIGEST_BYTES = hashlib.sha256().digest_size

_unsaved: dict[Path, bytes] = {}  # by the file that could not be written
_first_errors: dict[Path, OSError] = {}  # by folder


@dataclass(frozen=True)
class Entry:
    name: str  # from its key
    contents: bytes
    path: Path | None = None  # a file that starts with the contents, if there is one
    is_new: bool = False  # it was built just now


def configured_folder() -> Path:
    """CuPy's cache folder, which we share. It may not exist."""
    return Path(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))


def cached(key: str, suffix: str, build: Callable[[], bytes]) -> Entry:
    """The result of `build()`, from the cache if it is there. `key` covers every input.

    A checksum follows the contents, where ELF loaders ignore it, so a damaged entry is rebuilt.
    Entries appear by renaming, so threads and processes may race for one.
    """
    name, path = _place(key, suffix)
    if (contents := _read(path)) is not None:
        return Entry(name, contents, path)
    if path in _unsaved:
        return Entry(name, _unsaved[path])
    contents = build()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, contents + hashlib.sha256(contents).digest())
    except OSError as error:
        _unsaved[path] = contents
        _warn_once(path.parent, error)
        return Entry(name, contents, is_new=True)
    return Entry(name, contents, path, is_new=True)


def has(key: str, suffix: str) -> bool:
    path = _place(key, suffix)[1]
    return path in _unsaved or _read(path) is not None


def _place(key: str, suffix: str) -> tuple[str, Path]:
    name = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:40]
    return name, configured_folder() / "tensorcraft" / (name + suffix)


def make_folder_for_cupy() -> None:
    """CuPy's import fails if it cannot create its cache folder, so it then gets a temporary one."""
    folder = configured_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        _warn_once(folder / "tensorcraft", error)
        try:
            # Private to this process: code loaded from a shared, guessable path could be anyone's.
            os.environ["CUPY_CACHE_DIR"] = temporary = tempfile.mkdtemp(prefix="tensorcraft-")
            atexit.register(_remove, temporary, os.getpid())
        except OSError:  # nothing can be written, so any folder that only root can fill will do
            os.environ["CUPY_CACHE_DIR"] = os.path.abspath(os.sep)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _read(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    contents, digest = data[:-_DIGEST_BYTES], data[-_DIGEST_BYTES:]
    return contents if hashlib.sha256(contents).digest() == digest else None


def _warn_once(folder: Path, error: OSError) -> None:
    if _first_errors.setdefault(folder, error) is error:
        warnings.warn(
            f"cannot write to the kernel cache {folder} ({error.strerror}), so each process will "
            "compile what it lacks; set CUPY_CACHE_DIR to a writable folder",
            stacklevel=1,
        )
