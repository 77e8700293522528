"""Names files in any locale, and writes them whole or not at all."""

import contextlib
import os
from pathlib import Path


def native_path(path: str | os.PathLike[str]) -> Path:
    """The path, as UTF-8 if the locale has no way to spell it."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        return utf8_path(os.fspath(path))
    return Path(path)


def utf8_path(name: str) -> Path:
    """The file whose name has the bytes of `name` in UTF-8, whatever the locale."""
    return Path(os.fsdecode(name.encode(errors="surrogateescape")))


def readable(name: str) -> str:
    """A file's name with the bytes that the locale could not decode read as UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="replace")


def write_whole(path: Path, contents: bytes, durable: bool = False) -> None:
    """Readers see the old file or the new one, and a failure leaves nothing behind."""
    # Not from tempfile, whose files only their owner can read.
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}.new")
    try:
        with draft.open("xb") as file:
            file.write(contents)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
