"""Keeps objects alive until the GPU has finished with them, and no longer."""

import atexit
import contextlib
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Protocol

# Seconds between looks. A graph may live as long as the process, so it is looked at rarely.
_STREAM_PERIOD, _GRAPH_PERIOD = 0.001, 0.1


class Span(NamedTuple):
    pointer: int
    size: int  # bytes


class Mark(Protocol):
    """Something that will happen on the GPU."""

    def is_done(self) -> bool: ...


class StreamMark(Mark, Protocol):
    def wait(self) -> None: ...


class _Hold(NamedTuple):
    mark: StreamMark
    owners: Mapping[Span, Any]


class _Queue:
    """One stream's holds, oldest first. Memory that several of them share counts once."""

    def __init__(self) -> None:
        self.holds: deque[_Hold] = deque()
        self.size = 0
        self._uses: Counter[Span] = Counter()

    def push(self, hold: _Hold) -> None:
        self.holds.append(hold)
        self.size += sum(span.size for span in hold.owners if span not in self._uses)
        self._uses.update(hold.owners.keys())

    def pop(self) -> None:
        for span in self.holds.popleft().owners:
            self._uses[span] -= 1
            if not self._uses[span]:
                del self._uses[span]
                self.size -= span.size


class Holds:
    """A thread of its own lets go, since the program may never call us again.

    An owner's destructor is another library's code, so none is dropped under the lock. The
    thread does its work inside `guard()`.
    """

    def __init__(self, guard: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        self._guard = guard
        self._streams: dict[Hashable, _Queue] = {}
        self._graphs: dict[Mark, list[Any]] = {}
        self._lock = threading.RLock()  # the garbage collector may run a call inside one
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_closed = False

    def for_stream(
        self, stream: Hashable, mark: StreamMark, owners: Mapping[Span, Any], limit: int
    ) -> None:
        """Holds `owners` until `mark`. Past `limit` bytes, waits for the stream's earlier holds."""
        hold = _Hold(mark, owners)
        with self._lock:
            if not self._streams:
                self._watch()
            queue = self._streams.setdefault(stream, _Queue())
            queue.push(hold)
        while queue.size > limit:
            with self._lock:
                # The newest is spared, so that the GPU has work while the host catches up.
                if len(queue.holds) < 2:
                    return
                oldest = queue.holds[0]
            oldest.mark.wait()
            self._drop(stream, queue, oldest)

    def for_graph(self, mark: Mark, owners: Mapping[Span, Any]) -> None:
        with self._lock:
            self._watch()
            self._graphs.setdefault(mark, []).append(owners)

    def close(self) -> None:
        """Ends the thread, which must not be inside a library while Python shuts down."""
        self._is_closed = True
        self._wake.set()
        if self._thread is not None:
            self._thread.join()

    def _watch(self) -> None:
        self._wake.set()
        if self._thread is None:
            thread = threading.Thread(target=self._run, name="tensorcraft-holds", daemon=True)
            with contextlib.suppress(RuntimeError):  # at shutdown; the holds then simply last
                thread.start()
                self._thread = thread
                atexit.register(self.close)

    def _run(self) -> None:
        while not self._is_closed:
            with self._lock:
                idle = _GRAPH_PERIOD if self._graphs else None
                period = _STREAM_PERIOD if self._streams else idle
            if self._wake.wait(period):
                self._wake.clear()
            else:
                with self._guard():
                    self._release_finished()

    def _release_finished(self) -> None:
        with self._lock:
            streams, graphs = list(self._streams.items()), list(self._graphs)
        for stream, queue in streams:
            while (oldest := self._oldest(queue)) and oldest.mark.is_done():
                self._drop(stream, queue, oldest)
        for mark in graphs:
            if mark.is_done():
                with self._lock:
                    owners = self._graphs.pop(mark)
                owners.clear()

    def _oldest(self, queue: _Queue) -> _Hold | None:
        with self._lock:
            return queue.holds[0] if queue.holds else None

    def _drop(self, stream: Hashable, queue: _Queue, hold: _Hold) -> None:
        with self._lock:
            if self._oldest(queue) is hold:  # unless another thread was first
                queue.pop()
                if not queue.holds:
                    del self._streams[stream]
