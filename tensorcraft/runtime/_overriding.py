"""tc.override_kernels."""

import contextlib
import os
from collections.abc import Iterator

from ..jit._overrides import read_overrides
from ._settings import using, with_headers


@contextlib.contextmanager
def override_kernels(folder: str | os.PathLike[str]) -> Iterator[None]:
    """Inside the block, this thread's operations use the headers in `folder` in place of ours.

    `tensorcraft fork gemm/mma.cuh FOLDER` copies one there. The files are read on entering.
    """
    with using(with_headers(read_overrides(folder))):
        yield
