"""Orders the host, other streams and the release of memory after a stream's work so far.

Importing this needs cuda-bindings.
"""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from cuda.bindings import driver

from . import _driver
from ._driver import check
from ._holds import Holds, Span

# The host runs ahead of the GPU, and each call may leave a temporary that only we keep alive. One
# stream may hold this share of the GPU's memory before a call waits.
_HELD_SHARE = 1 / 8


def is_capturing(device: int, stream: int) -> bool:
    if not stream:
        return False
    with _on(device):
        return _driver.is_capturing(stream)


def hold(owners: Mapping[Span, Any], device: int, stream: int) -> None:
    """Keeps `owners` until the stream's work is done or, in a capture, the graph is destroyed."""
    if not is_capturing(device, stream):
        _holds.for_stream((device, stream), Event(device, stream), owners, _held_limit(device))
        return
    with _on(device):
        info = driver.cuStreamGetCaptureInfo(stream)
        # A capture that has failed makes no graph.
        if check(info) == driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE:
            capture, graph = int(info[2]), info[3]
            end = _graph_ends.get(capture) or _graph_ends.setdefault(capture, _GraphEnd(graph))
            _holds.for_graph(end, owners)


class Event:
    """The end of the work that is on a stream now. The stream must not be capturing."""

    def __init__(self, device: int, stream: int) -> None:
        self._device = device
        with _on(device):
            flags = driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value
            self._event = check(driver.cuEventCreate(flags))
            weakref.finalize(self, _destroy, device, self._event).atexit = False
            check(driver.cuEventRecord(self._event, stream))

    def is_done(self) -> bool:
        """Also after a fault, since nothing runs then. The program's next call reports it."""
        with _on(self._device), _beside_captures():
            return bool(driver.cuEventQuery(self._event)[0] != driver.CUresult.CUDA_ERROR_NOT_READY)

    def wait(self) -> None:
        with _on(self._device), _beside_captures():
            check(driver.cuEventSynchronize(self._event))

    def precede(self, stream: int) -> None:
        """Makes later work on `stream` wait, and not the host."""
        with _on(self._device):
            check(driver.cuStreamWaitEvent(stream, self._event, 0))


def _destroy(device: int, event: Any) -> None:
    with _on(device):
        driver.cuEventDestroy(event)


_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_free_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_RELEASE = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value


class _GraphEnd:
    """The moment when a graph and its instances are destroyed, and their launches have ended.

    CUDA then calls a function from a thread of its own, perhaps after Python has shut down. So the
    function is one of C's, which needs no interpreter: it releases a lock.
    """

    def __init__(self, graph: Any) -> None:
        self._lock = _new_lock()
        _acquire(self._lock, 0)
        unsynchronized = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.value
        release = driver.CUhostFn(_RELEASE)
        token = check(driver.cuUserObjectCreate(self._lock, release, 1, unsynchronized))
        move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE.value
        check(driver.cuGraphRetainUserObject(graph, token, 1, move))

    def is_done(self) -> bool:
        if self._lock and _acquire(self._lock, 0):
            _free_lock(self._lock)
            self._lock = None
        return self._lock is None


# By capture, so that all the calls in one graph share one.
_graph_ends: weakref.WeakValueDictionary[int, _GraphEnd] = weakref.WeakValueDictionary()


@functools.cache
def _held_limit(device: int) -> int:
    return int(_driver.name_and_memory(device)[1] * _HELD_SHARE)


@functools.cache
def _context(device: int) -> Any:
    return check(driver.cuDevicePrimaryCtxRetain(device))


@contextlib.contextmanager
def _on(device: int) -> Iterator[None]:
    """This thread may be on another device, or not have used CUDA yet."""
    # If this fails, so does the call inside, whose caller decides what that means.
    is_pushed = not driver.cuCtxPushCurrent(_context(device))[0]
    try:
        yield
    finally:
        if is_pushed:
            driver.cuCtxPopCurrent()


@contextlib.contextmanager
def _beside_captures() -> Iterator[None]:
    """By default, asking about an event or freeing memory ruins any other thread's capture."""
    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    status, previous = driver.cuThreadExchangeStreamCaptureMode(relaxed)
    try:
        yield
    finally:
        if not status:
            driver.cuThreadExchangeStreamCaptureMode(previous)


_holds = Holds(_beside_captures)
