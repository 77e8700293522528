"""Check every operation on this GPU against float64, and print a report for a bug report."""

import argparse
import contextlib
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

import tensorcraft as tc

from ..core._op import OPS
from ..core._sample import Sample
from ..core._verdict import Trial
from ..runtime._setup import import_cupy
from . import _info

_BATCH_PER_CORE = 4  # samples that compile together: enough to keep the cores busy


class _Outcome(NamedTuple):
    sample: Sample
    word: Literal["passed", "refused", "FAILED"]
    reason: str = ""
    launches: Sequence[tc.LaunchRecord] = ()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "operations", nargs="*", metavar="OPERATION", help="such as gemm (default: all of them)"
    )


def run(options: argparse.Namespace) -> int:
    start, samples, gpu = time.monotonic(), _samples_of(options.operations), tc.device_info()
    outcomes: list[_Outcome] = []
    with contextlib.suppress(KeyboardInterrupt):  # what is known by then is still reported
        for outcome in _outcomes(samples):
            outcomes.append(outcome)
            _progress(f"{len(outcomes):>4}/{len(samples)} {outcome.word:<8} {outcome.sample.name}")
            if outcome.word == "FAILED" and not gpu.simulated and _is_context_lost():
                _progress("That fault has ruined this process's CUDA context, so the check ends.")
                break

    _print_setting(gpu)
    for outcome in outcomes:
        if outcome.word == "refused":
            print(f"refused  {outcome.sample.name}: {' '.join(outcome.reason.split())}")
    for outcome in outcomes:
        if outcome.word == "FAILED":
            _print_failure(outcome)
    words, left = [outcome.word for outcome in outcomes], samples[len(outcomes) :]
    if left:
        names = dict.fromkeys(_function_name(sample) for sample in left)
        print(f"\nTo go on: tensorcraft check {' '.join(names)}")
    counts = [f"{words.count(word)} {word.lower()}" for word in ("passed", "refused", "FAILED")]
    counts += [f"{len(left)} not run"] * bool(left)
    place = f"the {gpu.name}, and no GPU" if gpu.simulated else gpu.name
    print(f"\n{', '.join(counts)}, in {time.monotonic() - start:.0f} s on {place}.")
    return int("FAILED" in words or bool(left))


def _function_name(sample: Sample) -> str:
    return sample.title.partition(",")[0]


def _samples_of(names: Sequence[str]) -> list[Sample]:
    """A name is a record's, or that of a function which some samples call."""
    named = {x: (op.name, _function_name(x)) for op in OPS.values() for x in op.samples()}
    known = sorted({name for pair in named.values() for name in pair}, key=str.lower)
    for name in names:
        if name not in known:
            raise ValueError(f"there is no operation {name!r}; use any of {', '.join(known)}")
    return [sample for sample, pair in named.items() if not names or set(pair) & set(names)]


def _outcomes(samples: Sequence[Sample]) -> Iterator[_Outcome]:
    size = _BATCH_PER_CORE * (os.cpu_count() or 1)
    for first in range(0, len(samples), size):
        batch = samples[first : first + size]
        _progress(f"compiling for samples {first + 1} to {first + len(batch)}")
        trials: dict[Sample, Trial] = {}

        def rehearse(sample: Sample, trials: dict[Sample, Trial] = trials) -> None:
            with contextlib.suppress(Exception):
                trials[sample] = Trial(sample)
                trials[sample].call()

        # Any error comes again when its own sample runs, and is reported then.
        with contextlib.suppress(Exception):
            tc.warmup(rehearse, batch)
        for sample in batch:
            yield _outcome(sample, trials.get(sample))


def _outcome(sample: Sample, trial: Trial | None) -> _Outcome:
    with tc.trace() as launches:
        try:
            trial = trial or Trial(sample)
            trial.call()
            problem = trial.problem()
        except tc.ConfigError as error:
            return _Outcome(sample, "refused", str(error))
        except Exception as error:
            problem = "".join(traceback.format_exception_only(error)).strip()
    return _Outcome(sample, "FAILED" if problem else "passed", problem or "", launches)


def _is_context_lost() -> bool:
    runtime = import_cupy().cuda.runtime
    try:
        runtime.deviceSynchronize()
    except runtime.CUDARuntimeError:
        return True
    return False


def _progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _print_setting(gpu: tc.DeviceInfo) -> None:
    software = _info.software([]) | {"NumPy": np.__version__, "system": platform.platform()}
    del software["kernel cache"]  # it would put the user's name in a public report
    print()
    _info.print_section("Software", software)
    _info.print_section(gpu.name, _info.hardware(gpu))


def _print_failure(outcome: _Outcome) -> None:
    sample = outcome.sample
    arguments = [*map(_shown, sample.args)]
    arguments += (f"{name}={_shown(value)}" for name, value in sample.options.items())
    print(f"\nFAILED  {sample.name}")
    print(f"  call     {_function_name(sample)}({', '.join(arguments)})")
    for x in outcome.launches:
        choice = f", version {x.version}, {x.config}" if x.version else ""
        print(f"  kernel   {x.kernel}, grid {x.grid}, block {x.block}{choice}")
    print("  problem  " + outcome.reason.replace("\n", "\n           "))


def _shown(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    strides = tuple(stride // value.itemsize for stride in value.strides)
    layout = "" if value.flags.c_contiguous else f" with strides {strides}"
    return f"{value.dtype}:{'x'.join(map(str, value.shape))}{layout}"
