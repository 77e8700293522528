"""Compiles, simulates or runs the samples for each architecture, and records what each reached."""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from support.backend import HAS_GPU, Backend
from support.planning import compilable_archs, compile_launch, planning

import tensorcraft as tc
from docs import make_support
from docs.make_support import ARCHS, FAILED, PASSED, REFUSED, TENSOR_CORES, Run
from tensorcraft.core._op import OPS
from tensorcraft.core._sample import Sample
from tensorcraft.core._verdict import Trial
from tensorcraft.jit import _cache, _nvrtc
from tensorcraft.jit._render import render
from tensorcraft.runtime._arch import DEVICES
from tensorcraft.runtime._plan import Launch
from tensorcraft.runtime._simulator._compiler import find_compiler

Outcomes = dict[int, list[str]]  # by architecture
SAMPLES = {x.name: x for op in OPS.values() for x in op.samples() if x.in_table}

_MMA = re.compile(r"\b(wmma\.mma|mma\.sync|mma\.sp|wgmma\.mma_async)\b")

# A kernel's fault ruins its process's CUDA context, and would fail every later sample there.
_context_is_lost = False


def planned_launches(sample: Sample, arch: int) -> list[Launch]:
    """Nothing runs, so this also shows that the sample notices an unwritten result."""
    with planning(arch) as plans:
        trial = Trial(sample)
        trial.call()
    assert trial.problem(), "the sample passes although no kernel ran"
    assert plans, "the sample plans nothing"
    return [launch for plan in plans for launch in plan.launches]


def _check(sample: Sample) -> None:
    trial = Trial(sample)
    trial.call()
    problem = trial.problem()
    assert problem is None, problem


def _compiled_ptx(launch: Launch, arch: int) -> str:
    device = DEVICES[arch]
    key = _nvrtc.cache_key(render(launch.kernel, device.features.flags()), device.target)
    entry = _cache.cached(key, ".ptx", lambda: compile_launch(arch, launch).ptx.encode())
    return entry.contents.decode()


def _compile(sample: Sample, arch: int) -> list[str]:
    ptx = "".join(_compiled_ptx(launch, arch) for launch in planned_launches(sample, arch))
    return [PASSED, TENSOR_CORES] if _MMA.search(ptx) else [PASSED]


def _simulate(sample: Sample, arch: int) -> list[str]:
    with tc.simulate(arch):
        _check(sample)
    return [PASSED]


def _run_on_gpu(sample: Sample, arch: int) -> list[str]:
    global _context_is_lost
    import cupy

    with mock.patch.dict(os.environ, TENSORCRAFT_ARCH=f"sm_{arch}"):
        info = tc.device_info()
        assert (info.arch, info.simulated) == (arch, False)
        try:
            _check(sample)
        finally:
            _context_is_lost = True
            cupy.cuda.Device().synchronize()  # raises after a fault
            _context_is_lost = False
    return [PASSED]


MODES = {"compile": _compile, "simulate": _simulate, "gpu": _run_on_gpu}


def attempt(mode: str, name: str, archs: list[int]) -> Outcomes:
    """Leaves out the architectures that this process can no longer try."""
    outcomes = {}
    for arch in archs:
        if _context_is_lost:
            break
        try:
            outcomes[arch] = MODES[mode](SAMPLES[name], arch)
        except Exception as error:
            outcomes[arch] = [REFUSED if isinstance(error, tc.ConfigError) else FAILED]
            print(f"{name} on sm_{arch} {outcomes[arch][0]}: {error!r}", flush=True)
    return outcomes


def _attempt_all(mode: str, archs: list[int], jobs: int) -> Iterator[dict[str, Outcomes]]:
    """Yields all that is known after each sample. New processes take over from lost ones."""
    known: dict[str, Outcomes] = {name: {} for name in SAMPLES}
    while left := [name for name in SAMPLES if len(known[name]) < len(archs)]:
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            tasks = {
                pool.submit(attempt, mode, name, [a for a in archs if a not in known[name]]): name
                for name in left
            }
            for task in as_completed(tasks):
                known[tasks[task]] |= task.result()
                yield known


def _by_outcome(outcomes: Outcomes) -> dict[str, list[int]]:
    kinds = sorted({kind for kinds in outcomes.values() for kind in kinds})
    return {kind: [arch for arch in outcomes if kind in outcomes[arch]] for kind in kinds}


def _setting(mode: str) -> tuple[str, int | None, list[int]]:
    """What does the work, its compute capability, and the architectures that it can try."""
    if mode == "compile":
        archs = [arch for arch in ARCHS if f"sm_{arch}" in compilable_archs()]
        return "NVRTC {}.{}".format(*_nvrtc.version()), None, archs
    if mode == "simulate":
        return find_compiler().version.splitlines()[0], None, list(ARCHS)
    info = tc.device_info()
    major, minor = info.compute_capability
    return info.name, 10 * major + minor, [a for a in ARCHS if Backend.gpu_can_run(f"sm_{a}")]


def _commit() -> str:
    command = "git describe --always --dirty"
    answer = subprocess.run(command, shell=True, cwd=sys.path[0], capture_output=True, text=True)
    return answer.stdout.strip() or "unknown"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--output", type=Path, metavar="FILE", help="write here, not to the docs")
    parser.add_argument("--commit", default=_commit(), help="for a copy with no git history")
    options = parser.parse_args()
    if options.mode == "gpu" and not HAS_GPU:
        parser.error("no GPU is usable: see tensorcraft info, and unset TENSORCRAFT_SIMULATE")
    # For the workers: default choices of kernel, and one core each.
    os.environ.update(TENSORCRAFT_TUNING=os.devnull, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

    on, capability, archs = _setting(options.mode)
    run = Run(mode=options.mode, on=on, capability=capability, commit=options.commit, results={})
    for known in _attempt_all(options.mode, archs, options.jobs):
        run["results"] = {name: _by_outcome(outcomes) for name, outcomes in known.items()}
        if options.output:  # each time, so that a run that is cut short leaves what it has
            make_support.save([run], options.output)
    if not options.output:
        make_support.publish([run])
    counts = {
        outcome: sum(len(result.get(outcome, ())) for result in run["results"].values())
        for outcome in (PASSED, REFUSED, FAILED)
    }
    print(f"{on}: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return int(counts[FAILED] > 0)


if __name__ == "__main__":
    sys.exit(main())
