"""Takes a user's kernel's NumPy arrays to the GPU, and back into those that it may write.

The kernel indexes by itself, so the copies keep the arrays' strides and their overlaps.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from ._arrays import HOST, Layout, Library, cupy_stream, stream_handle
from ._operand import ALIGNMENT, Operand
from ._setup import import_cupy
from ._simulator._pages import bytes_at


class Staged(NamedTuple):
    """The place of a NumPy array's copy."""

    pointer: int
    layout: Layout

    @classmethod
    def nothing(cls, device: int) -> "Staged":
        return cls(0, ((0,), (1,), np.dtype(np.uint8), device, 0))


class StagedLibrary(Library):
    """It follows CuPy's current stream, but does not import CuPy for a kernel with no arrays."""

    name = "NumPy"
    array_type = Staged

    @staticmethod
    def pointer(array: Staged) -> int:
        return array.pointer

    def describe(self, array: Staged, name: str) -> tuple[int, Layout]:
        return array

    def allocator(self, operand: Operand, device: int) -> Callable[[], Any]:
        raise NotImplementedError("a user's kernel has no results to allocate")

    def scratch(self, size: int, device: int, stream: int) -> tuple[int, Any]:
        raise NotImplementedError("a user's kernel has no workspace")

    def stream(self, device: int) -> int:
        cupy = sys.modules.get("cupy")
        is_default = cupy is None or device == HOST
        return 0 if is_default else int(cupy.cuda.get_current_stream(device).ptr)  # type: ignore[union-attr]

    def on_stream(self, stream: int, device: int) -> Any:
        if device == HOST:
            return super().on_stream(stream, device)
        return cupy_stream(import_cupy(), stream)


def unmoved(array: NDArray[Any], device: int) -> Staged:
    """As the array's copy will look, for checks. It has the host's address."""
    pointer = array.ctypes.data
    return Staged(pointer, (array.shape, array.strides, array.dtype, device, pointer % ALIGNMENT))


@contextlib.contextmanager
def staged(
    read: Sequence[NDArray[Any]], written: Sequence[NDArray[Any]], device: int, stream: Any
) -> Iterator[list[Staged]]:
    """Yields the copies of both. It ends with a wait, as the caller may then change its arrays."""
    cupy, arrays = import_cupy(), [*read, *written]
    places, copies = [unmoved(array, device) for array in arrays], []
    with contextlib.nullcontext() if stream is None else cupy_stream(cupy, stream_handle(stream)):
        for low, high, group in _overlapping(arrays):
            skipped = low % ALIGNMENT
            copy = cupy.empty(skipped + high - low, np.uint8)[skipped:]
            copy.set(bytes_at(low, high - low))
            copies.append((copy, low, [arrays[i] for i in group if i >= len(read)]))
            for i in group:
                places[i] = places[i]._replace(pointer=places[i].pointer + copy.data.ptr - low)
        yield places
        for copy, low, targets in copies:
            fetched = copy.get() if targets else None
            for array in targets:
                _bytes_of(array, 0)[...] = _bytes_of(array, fetched.ctypes.data - low)  # type: ignore[union-attr]
        cupy.cuda.get_current_stream().synchronize()


def _overlapping(arrays: Sequence[NDArray[Any]]) -> Iterator[tuple[int, int, list[int]]]:
    """The first address, the one past the last, and the arrays of each stretch of memory."""
    group: list[int] = []
    low = high = 0
    for start, end, index in sorted((*byte_bounds(x), i) for i, x in enumerate(arrays) if x.size):
        if group and start >= high:
            yield low, high, group
            group = []
        low, high = low if group else start, max(high, end)
        group.append(index)
    if group:
        yield low, high, group


def _bytes_of(array: NDArray[Any], shift: int) -> NDArray[np.uint8]:
    """Its elements' bytes, or those that lie `shift` bytes away."""
    low, high = byte_bounds(array)
    shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
    memory = bytes_at(low + shift, high - low)
    return np.ndarray(shape, np.uint8, memory, array.ctypes.data - low, strides)
