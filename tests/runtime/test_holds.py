"""What is held for the GPU is released when it is done, and not before. No GPU is involved."""

import contextlib
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from producers import soon
from support.processes import run_python

from tensorcraft.runtime._holds import Holds, Span

NO_LIMIT = 2**60


class Owner:
    pass


class Mark(threading.Event):
    is_done = threading.Event.is_set


@pytest.fixture
def holds():
    holds = Holds(contextlib.nullcontext)
    yield holds
    holds.close()


def hold(holds, stream, pointer=0, limit=NO_LIMIT):
    mark, owner = Mark(), Owner()
    holds.for_stream(stream, mark, {Span(pointer, 100): owner}, limit)
    return mark, weakref.ref(owner)


def test_release_needs_no_further_call_and_no_other_stream(holds):
    slow, slow_owner = hold(holds, "slow")
    quick, quick_owner = hold(holds, "quick")
    quick.set()
    assert soon(lambda: quick_owner() is None)
    assert slow_owner() is not None
    slow.set()
    assert soon(lambda: slow_owner() is None)
    time.sleep(0.05)  # the thread falls asleep
    later, later_owner = hold(holds, "slow")
    later.set()
    assert soon(lambda: later_owner() is None)


def test_a_graph_holds_until_it_ends(holds):
    end, owners = Mark(), weakref.WeakSet()
    for _ in range(3):
        owners.add(owner := Owner())
        holds.for_graph(end, {Span(0, 100): owner})
    del owner
    time.sleep(0.3)
    assert len(owners) == 3
    end.set()
    assert soon(lambda: not owners)


def test_past_the_limit_a_call_waits_for_the_oldest_only(holds):
    first, first_owner = hold(holds, 0, pointer=1, limit=250)
    _, second_owner = hold(holds, 0, pointer=2, limit=250)
    with ThreadPoolExecutor(1) as pool:
        third = pool.submit(hold, holds, 0, pointer=3, limit=250)
        has_waited = not soon(third.done, 0.2)
        first.set()
    assert has_waited
    assert soon(lambda: first_owner() is None)
    assert second_owner() is not None


@pytest.mark.timeout(60)
def test_neither_repeated_memory_nor_one_large_call_waits(holds):
    held = [hold(holds, "weights", pointer=1, limit=150) for _ in range(50)]
    held.append(hold(holds, "large", limit=10))
    assert all(owner() is not None for _, owner in held)


def test_threads_on_shared_streams(holds):
    class Timed:
        def __init__(self):
            self.end = time.monotonic() + 0.002

        def is_done(self):
            return time.monotonic() >= self.end

        def wait(self):
            while not self.is_done():
                time.sleep(0.0005)

    def work(thread):
        for i in range(200):
            mark, owner = Timed(), Owner()
            weakref.finalize(owner, lambda mark=mark: was_done.append(mark.is_done()))
            holds.for_stream(thread % 2, mark, {Span(1000 * thread + i, 100): owner}, 1000)

    was_done = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert soon(lambda: len(was_done) == 800)
    assert all(was_done)


def test_exit_does_not_wait_for_what_is_held():
    script = """import atexit, contextlib, threading
from tensorcraft.runtime._holds import Holds, Span
class Never:
    def is_done(self): return False
holds = Holds(contextlib.nullcontext)
@atexit.register
def later():
    holds.for_stream(0, Never(), {Span(1, 1): []}, 100)
    print(threading.active_count())
holds.for_stream(0, Never(), {Span(0, 1): []}, 100)
"""
    result = run_python(script)
    assert (result.stdout, result.stderr) == ("1\n", "")
