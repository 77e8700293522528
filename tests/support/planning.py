"""Plans public calls for any architecture without running them, and compiles the plans."""

import contextlib
import importlib.metadata
import re
import shutil
import subprocess
import tempfile

import numpy as np

import tensorcraft as tc
from tensorcraft.core._rehearsal import dry_run
from tensorcraft.jit import _nvrtc
from tensorcraft.jit._render import render
from tensorcraft.runtime._arch import DEVICES, parse_arch
from tensorcraft.runtime._target import compile_target

ARCHS = tuple(map(str, tc.CudaArch))


@contextlib.contextmanager
def planning(arch):
    """Inside, calls on NumPy arrays only plan. Yields the list of their (distinct) plans."""
    with dry_run(parse_arch(arch, "arch")) as plans:
        yield plans


def plan_of(arch, function, *arguments, **options):
    with planning(arch) as plans:
        function(*arguments, **options)
    return plans[-1]


def blank(shape, dtype):
    """An aligned array that is never touched, so that it may be huge."""
    return np.empty(shape, dtype)


def compile_launch(arch, launch):
    """The cubin of one launch, which must draw no C75xx note (serialized wgmma) from ptxas."""
    device = DEVICES[parse_arch(arch, "arch")]
    source = render(launch.kernel, device.features.flags())
    target = compile_target(device)
    cubin = _nvrtc.compile_cubin(source, launch.kernel.name, target, launch.kernel.options)
    assert not re.search(r"C75\d\d", cubin.log), cubin.log
    return cubin


def local_memory_bytes(cubin):
    """Spills, and arrays that did not fit in registers."""
    return int(re.search(r"(\d+) bytes stack frame", cubin.log)[1])


def main_loop_spills(cubin):
    """The local-memory instructions in the loop that is densest in multiply-adds."""
    if local_memory_bytes(cubin) == 0:
        return []
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin.image)
        file.flush()
        listing = subprocess.check_output([_nvdisasm(), "-c", file.name], text=True)
    loops = []
    for branch in re.finditer(r"BRA.*?`\((\.L_x_\d+)\)", listing):
        start = listing.find(f"{branch[1]}:", 0, branch.start())
        if start >= 0:
            loops.append(listing[start : branch.end()])
    main = max(loops, key=lambda body: len(re.findall(r"[FD]FMA|MMA\.", body)) / len(body))
    return re.findall(r"\b(?:LDL|STL)\b.*?;", main)


def _nvdisasm():
    return shutil.which("nvdisasm") or next(
        str(file.locate())
        for file in importlib.metadata.files("nvidia-cuda-nvdisasm")
        if file.name == "nvdisasm"
    )


def compilable_archs():
    """CUDA 13 has dropped sm_70, and Blackwell came with 12.8."""
    return tuple(str(arch) for arch in tc.CudaArch if arch in _nvrtc.capabilities())
