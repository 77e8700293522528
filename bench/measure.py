"""Checks and times cases. This is what the worker process runs."""

import contextlib
import datetime
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import tensorcraft as tc
from tensorcraft.runtime import _setup

from . import timing
from .cases import Case, CustomCase, Work
from .check import check_elements, check_roughly
from .groups import find_groups
from .results import CaseResult, GroupResult, Timing

_MAX_COMPILERS = 16  # each holds a set of inputs
_MAX_MESSAGE = 600  # characters; a compiler's log can run to pages


def outline() -> dict[str, GroupResult]:
    """Every group, with nothing measured."""
    return {
        name: GroupResult(
            name,
            group.description,
            group.yardstick,
            environment={},
            cases=[CaseResult(case.name, case.part) for case in group.cases],
        )
        for name, group in find_groups().items()
    }


def environment() -> dict[str, str]:
    gpu = tc.device_info()
    if gpu.simulated:
        raise tc.SetupError("The simulator has no speed to measure. Unset TENSORCRAFT_SIMULATE.")
    if not torch.cuda.is_available():
        raise tc.SetupError("The peers need a CUDA build of PyTorch that matches the driver.")
    return {
        "gpu": gpu.name,
        "planned for": str(gpu.arch),
        "driver's CUDA": ".".join(map(str, _setup.driver_version() or ())),
        "NVRTC": ".".join(map(str, _setup.nvrtc_version())),
        "CuPy": str(_setup.import_cupy().__version__),
        "PyTorch": str(torch.__version__),
        "Python": platform.python_version(),
        "date": datetime.date.today().isoformat(),
    }


def compile_kernels(names: Sequence[tuple[str, str]]) -> None:
    """Makes our first call of each (group, case) from many threads; NVRTC releases the GIL."""

    def first_call(case: Case) -> None:
        with contextlib.suppress(Exception):  # it will fail again, and be reported, when measured
            inputs = case.make_inputs("cuda")
            case.ours(*inputs)
            for extra in case.extras.values():
                if extra.reference:
                    extra.call(*inputs)

    cases = [_find(*name) for name in names]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_COMPILERS)) as pool:
        pool.map(first_call, [case for case in cases if isinstance(case, Case)])


def clean_up() -> bool:
    """Frees the last case's graphs. False if a kernel's fault has ruined the CUDA context."""
    try:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.rand(1, device="cuda").item()  # a failed capture can leave the generator unusable
    except RuntimeError:
        return False
    return True


def measure_named(group: str, name: str) -> CaseResult:
    return measure(_find(group, name))


def measure(case: Case | CustomCase) -> CaseResult:
    result = CaseResult(case.name, case.part)
    with _reporting(result, "measuring"):
        if isinstance(case, Case):
            _measure_in_graphs(case, result)
        else:
            ours, peers = case.measure()
            result.ours = Timing(ours)
            result.peers = {name: Timing(seconds) for name, seconds in peers.items()}
    return result


def checked_calls(case: Case, inputs: timing.Inputs, result: CaseResult) -> dict[str, timing.Call]:
    """The contenders that give the right answer. The others go into `result.failures`."""
    expected = case.reference(*inputs)
    passed = {}

    def admit(name: str, call: timing.Call, check: Callable[[Any, Any], None], want: Any) -> None:
        with _reporting(result, name):
            got = call(*inputs)
            if want is not None:
                check(got, want)
            passed[name] = call

    with tc.trace() as launches:
        admit("ours", case.ours, check_elements, expected)
    result.launches = [_describe(launch) for launch in launches]
    for name, call in case.peers.items():
        admit(name, call, check_roughly, expected)
    for name, extra in case.extras.items():
        admit(name, extra.call, check_elements, extra.reference and extra.reference(*inputs))
    for name, figure in case.figures.items():
        with _reporting(result, name):
            result.figures[name] = figure(case, inputs, expected)
    return passed


def _measure_in_graphs(case: Case, result: CaseResult) -> None:
    result.unit = case.work.unit
    torch.manual_seed(0)
    sets = timing.input_sets(lambda: case.make_inputs("cuda"))
    recordings = {}
    calls = checked_calls(case, sets[0], result)
    torch.cuda.empty_cache()  # a capture can neither use nor free what the reference left cached
    for name, call in calls.items():
        with _reporting(result, name):
            recordings[name] = timing.record(call, sets)

    def rated(seconds: float, work: Work | None = None) -> Timing:
        return Timing(seconds, (work or case.work).amount / seconds)

    for name, seconds in timing.race(recordings).items():
        if name in case.peers:
            result.peers[name] = rated(seconds)
        elif name in case.extras:
            result.extras[name] = rated(seconds, case.extras[name].work)
        else:
            result.ours = rated(seconds)


@contextlib.contextmanager
def _reporting(result: CaseResult, step: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        message = " ".join(str(error).split())[:_MAX_MESSAGE]
        result.failures.append(f"{step}: {type(error).__name__}: {message}")


def _describe(launch: tc.LaunchRecord) -> str:
    config = "" if launch.config is None else f" {launch.config}"
    return f"{launch.kernel} grid={'x'.join(map(str, launch.grid))}{config}"


def _find(group: str, name: str) -> Case | CustomCase:
    return next(case for case in find_groups()[group].cases if case.name == name)
