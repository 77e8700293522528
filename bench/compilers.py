"""Times kernels that one NVRTC has built against the same ones from the NVRTC beside a GPU.

`build FOLDER` saves the cubins of a few calls, and needs no GPU. `time FOLDER` checks and times
them on a GPU of that architecture. Both need the same TensorCraft.
"""

import argparse
import functools
import hashlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

import tensorcraft as tc
from tensorcraft.core._rehearsal import dry_run
from tensorcraft.jit import _nvrtc
from tensorcraft.jit._cache import Entry
from tensorcraft.jit._render import KernelSpec, render
from tensorcraft.runtime._arch import DEVICES, Device, parse_arch
from tensorcraft.runtime._cuda import CudaExecutor
from tensorcraft.runtime._settings import Settings, using
from tensorcraft.runtime._target import compile_target

from .cases import Expected
from .check import check_elements
from .timing import Call, Inputs, input_sets, time_on_gpu

_RELEASE_FILE = "nvrtc.txt"


@dataclass(frozen=True)
class Headline:
    """A call on bfloat16 arrays of standard normal values."""

    shapes: tuple[tuple[int, ...], ...]
    ours: Call
    reference: Call
    slack: float  # the error allowed before the result is rounded


def _linear(size: int) -> Headline:
    return Headline(((size, size),) * 2, tc.linear, functional.linear, 2**-10 * math.sqrt(size))


def _convolve(function: Callable[..., Any], x: Any, weight: Any) -> Any:
    """Both arrays have their channels last."""
    return function(*(a.swapaxes(1, 3).swapaxes(2, 3) for a in (x, weight)), padding=1)


HEADLINES = {
    "linear 8192x8192x8192": _linear(8192),
    "linear 4096x4096x4096": _linear(4096),
    "conv2d 64x256x28x28 3x3": Headline(
        ((64, 28, 28, 256), (256, 3, 3, 256)),
        functools.partial(_convolve, tc.conv2d),
        functools.partial(_convolve, functional.conv2d),
        2**-10 * math.sqrt(9 * 256),
    ),
    "attention 4x16x2048x128": Headline(
        ((4, 16, 2048, 128),) * 3, tc.attention, functional.scaled_dot_product_attention, 2**-8
    ),
}


class SavedExecutor(CudaExecutor):
    """Runs the cubins in a folder, and never compiles."""

    def __init__(self, folder: Path) -> None:
        super().__init__(0)
        self.folder = folder
        self.loads = 0

    def cubin(self, spec: KernelSpec) -> Entry:
        path = self.folder / _file_name(spec, self.device, self.target)
        if not path.is_file():
            raise SystemExit(f"{path} is missing; build from this commit, for this GPU")
        self.loads += 1
        return Entry(path.name, path.read_bytes())


class _SavedSettings(Settings):
    def __init__(self, folder: Path) -> None:
        super().__init__(None)
        self.saved = SavedExecutor(folder)

    def executor(self, index: int) -> SavedExecutor:
        return self.saved


def _file_name(spec: KernelSpec, device: Device, target: str) -> str:
    digest = hashlib.sha256(render(spec, device.features.flags()).encode()).hexdigest()
    return f"{spec.name}-{target}-{digest[:16]}.cubin"


def _release() -> str:
    return "NVRTC {}.{}".format(*_nvrtc.version())


def build(folder: Path, device: Device) -> None:
    with dry_run(device.arch) as plans:
        for headline in HEADLINES.values():
            headline.ours(*(np.empty(shape, ml_dtypes.bfloat16) for shape in headline.shapes))
    target = compile_target(device)
    folder.mkdir(parents=True, exist_ok=True)
    for spec in dict.fromkeys(launch.kernel for plan in plans for launch in plan.launches):
        assert isinstance(spec, KernelSpec)
        cubin = _nvrtc.compile_cubin(render(spec, device.features.flags()), spec.name, target)
        path = folder / _file_name(spec, device, target)
        path.write_bytes(cubin.image)
        print(f"{path} by {_release()}" + ", serialized" * ("(C75" in cubin.log))
    (folder / _RELEASE_FILE).write_text(_release())


def _inputs(headline: Headline) -> Inputs:
    return tuple(torch.randn(x, dtype=torch.bfloat16, device="cuda") for x in headline.shapes)


def _seconds(headline: Headline, folder: Path) -> dict[str, float]:
    settings = _SavedSettings(folder)

    def saved(*inputs: Any) -> Any:
        with using(settings):
            return headline.ours(*inputs)

    calls: dict[str, Call] = {"saved": saved, "local": headline.ours}
    sets = input_sets(lambda: _inputs(headline))
    want = headline.reference(*(x.double() for x in sets[0]))
    for call in calls.values():
        check_elements(call(*sets[0]), Expected(want, torch.bfloat16, headline.slack))
    if not settings.saved.loads:
        raise SystemExit("the call did not load the saved cubins")
    return time_on_gpu(calls, sets)


def time(folder: Path) -> None:
    print(f"{tc.device_info().name}: saved by {(folder / _RELEASE_FILE).read_text()}, ", end="")
    print(f"local {_release()}")
    for name, headline in HEADLINES.items():
        seconds = _seconds(headline, folder)
        times = ", ".join(f"{side} {value * 1e6:.1f} us" for side, value in seconds.items())
        print(f"{name}: {times}; saved / local {seconds['saved'] / seconds['local']:.3f}")
        torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.compilers", description=__doc__)
    parser.add_argument("action", choices=("build", "time"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arch", default="sm_90", help="what to build for (default: sm_90)")
    options = parser.parse_args()
    os.environ["TENSORCRAFT_TUNING"] = os.devnull  # both machines must plan alike
    if options.action == "build":
        build(options.folder, DEVICES[parse_arch(options.arch, "--arch")])
    else:
        time(options.folder)


if __name__ == "__main__":
    main()
