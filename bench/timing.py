"""The timing core, for the benchmarks and for tuning sweeps.

    sets = input_sets(lambda: (random_a(), random_b()))
    seconds = time_on_gpu({"ours": tc.gemm, "cuBLAS": torch.matmul}, sets)

Calls must launch on PyTorch's current stream. Nothing here checks a result.
"""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

Inputs = tuple[Any, ...]
Call = Callable[..., Any]  # takes one set of inputs as positional arguments
Key = TypeVar("Key")

ROTATION_BYTES = 150_000_000  # three times an H100's L2 cache
MAX_SETS = 1024  # reached only by inputs under 150 kB, whose time is launch latency
REPLAY_SECONDS = 3e-3
ROUNDS = 15
_MAX_CALLS = 2048  # in one graph
_WARM_ROUNDS = 2  # let the clock settle under this load


def set_count(set_bytes: int) -> int:
    """How many sets of this size it takes for each to leave the L2 cache before its next turn."""
    return min(max(ROTATION_BYTES // max(set_bytes, 1) + 1, 2), MAX_SETS)


def input_sets(make: Callable[[], Inputs]) -> list[Inputs]:
    """Enough results of `make` to rotate through."""
    first = make()
    count = set_count(sum(getattr(array, "nbytes", 0) for array in first))
    return [first, *(make() for _ in range(count - 1))]


@dataclass(frozen=True)
class Recording:
    """A CUDA graph of `calls` calls. It holds the inputs, whose addresses are in the graph."""

    graph: Any
    calls: int
    sets: Sequence[Inputs]


def record(call: Call, sets: Sequence[Inputs], seconds: float = REPLAY_SECONDS) -> Recording:
    """Captures whole passes over `sets`, as many as fill about `seconds`."""
    torch.cuda.synchronize()
    with torch.cuda.stream(_capture_stream()):
        call(*sets[0])  # compiles, and gives cuBLAS its workspace for this stream
    torch.cuda.synchronize()
    single = _capture(call, sets, passes=1)
    pass_seconds = min(_replay([single, single])) * single.calls
    passes = min(math.ceil(seconds / max(pass_seconds, 1e-6)), _MAX_CALLS // len(sets))
    return _capture(call, sets, passes) if passes > 1 else single


def race(recordings: Mapping[Key, Recording], rounds: int = ROUNDS) -> dict[Key, float]:
    """The median GPU seconds per call of each recording, replayed in turns."""
    order = list(turns(list(recordings), _WARM_ROUNDS + rounds))
    samples = list(zip(order, _replay([recordings[key] for key in order])))
    return medians(levelled(samples[_WARM_ROUNDS * len(recordings) :], len(recordings)))


def time_on_gpu(
    calls: Mapping[Key, Call],
    sets: Sequence[Inputs],
    rounds: int = ROUNDS,
    seconds: float = REPLAY_SECONDS,
) -> dict[Key, float]:
    """The median GPU seconds of each call. Graphs keep memory until torch.cuda.empty_cache()."""
    return race({key: record(call, sets, seconds) for key, call in calls.items()}, rounds)


def time_on_host(
    calls: Mapping[Key, Callable[[], Any]], rounds: int = 101, batch: int = 200
) -> dict[Key, float]:
    """The median host seconds of each call. A batch is too short to fill the launch queue."""
    samples = []
    for key in turns(list(calls), _WARM_ROUNDS + rounds):
        call = calls[key]
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(batch):
            call()
        samples.append((key, (time.perf_counter() - start) / batch))
    torch.cuda.synchronize()
    return medians(samples[_WARM_ROUNDS * len(calls) :])


def time_to_finish(
    keys: Sequence[Key], run: Callable[[Key], Any], prepare: Callable[[Key], Any] | None = None
) -> dict[Key, float]:
    """The median seconds from `run(key)` until the GPU is idle. `prepare(key)` is not timed."""
    samples = []
    for key in turns(keys, ROUNDS):
        if prepare:
            prepare(key)
        torch.cuda.synchronize()
        start = time.perf_counter()
        run(key)
        torch.cuda.synchronize()
        samples.append((key, time.perf_counter() - start))
    return medians(samples)


def turns(keys: Sequence[Key], rounds: int) -> Iterator[Key]:
    """Each key once a round, backwards in odd rounds, so that a drifting clock favours none."""
    for number in range(rounds):
        yield from reversed(keys) if number % 2 else keys


def levelled(samples: Sequence[tuple[Key, float]], per_round: int) -> list[tuple[Key, float]]:
    """Scales each round, all its contenders alike, to the pace of the median round.

    Under its power limit a card changes clock in steps of 10% or more. A step halfway through would
    otherwise leave one contender's median before it and another's after.
    """
    rounds = [samples[i : i + per_round] for i in range(0, len(samples), per_round)]
    paces = [statistics.geometric_mean(seconds for _, seconds in turn) for turn in rounds]
    usual = statistics.median(paces)
    return [
        (key, seconds * usual / pace) for turn, pace in zip(rounds, paces) for key, seconds in turn
    ]


def medians(samples: Sequence[tuple[Key, float]]) -> dict[Key, float]:
    grouped: dict[Key, list[float]] = {}
    for key, seconds in samples:
        grouped.setdefault(key, []).append(seconds)
    return {key: statistics.median(values) for key, values in grouped.items()}


@functools.cache
def _capture_stream() -> Any:
    return torch.cuda.Stream()


def _capture(call: Call, sets: Sequence[Inputs], passes: int) -> Recording:
    # Not torch.cuda.graph, which empties the allocator's cache for every capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(_capture_stream()):
        graph.capture_begin()
        try:
            for _ in range(passes):
                for inputs in sets:
                    call(*inputs)
        finally:
            graph.capture_end()
    return Recording(graph, passes * len(sets), sets)


def _replay(recordings: Sequence[Recording]) -> list[float]:
    """Seconds per call of each replay. All are queued at once, so the GPU never waits for us."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(len(recordings) + 1)]
    marks[0].record()
    for recording, end in zip(recordings, marks[1:]):
        recording.graph.replay()
        end.record()
    torch.cuda.synchronize()
    return [
        start.elapsed_time(end) / 1e3 / recording.calls
        for recording, start, end in zip(recordings, marks, marks[1:])
    ]
