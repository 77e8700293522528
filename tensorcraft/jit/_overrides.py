"""A folder of edited copies of our headers."""

import os
import warnings

from ._files import native_path
from ._render import KERNELS, Headers
from ._user_text import read_text

_SUFFIXES = (".cuh", ".h")
_NOT_OF_OPERATIONS = ("simulator", "compat")


def our_headers() -> list[str]:
    """Those that operations include, by the names that they use."""
    names = (path.relative_to(KERNELS).as_posix() for path in KERNELS.rglob("*.cuh"))
    return sorted(name for name in names if name.partition("/")[0] not in _NOT_OF_OPERATIONS)


def read_overrides(folder: str | os.PathLike[str]) -> Headers:
    root = native_path(folder).expanduser()
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder; make one with `tensorcraft fork`")
    paths = sorted(path for path in root.rglob("*") if path.suffix in _SUFFIXES and path.is_file())
    headers = {path.relative_to(root).as_posix(): read_text(path) for path in paths}
    strangers = [name for name in headers if not (KERNELS / name).is_file()]
    if len(strangers) == len(headers):
        raise ValueError(
            f"{root} has none of TensorCraft's headers; they need their subfolders, as in "
            f"{root / 'gemm/mma.cuh'}, which `tensorcraft fork gemm/mma.cuh {root}` makes"
        )
    for name in strangers:
        if not any(f'"{name}"' in text for text in headers.values()):
            warnings.warn(
                f'{root / name} replaces none of our headers, and none there includes "{name}"',
                stacklevel=4,
            )
    return tuple(headers.items())
