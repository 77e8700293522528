"""What a call costs on the host: repeated, and for the first time in a process."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import tensorcraft as tc
from tensorcraft.runtime._setup import import_cupy

from ..cases import CustomCase, Group
from ..check import check_elements
from ..timing import time_on_host
from .gemm import product_case

_LIBRARIES = {"CuPy": "fp16", "PyTorch": "bf16"}
_FIRST_CALLS = (
    ("gemm", "CuPy"),
    ("gemm", "PyTorch"),
    ("attention", "CuPy"),
    ("attention with a score", "CuPy"),
)


def _repeated_call(library: str) -> tuple[float, dict[str, float]]:
    case = product_case((128, 128, 128), "fp16", "nn")
    a, b = case.make_inputs("cuda")
    x, y = (a, b) if library == "PyTorch" else map(import_cupy().from_dlpack, (a, b))
    check_elements(torch.from_dlpack(tc.gemm(x, y)), case.reference(a, b))
    seconds = time_on_host({"ours": lambda: tc.gemm(x, y), "peer": lambda: torch.matmul(a, b)})
    return seconds["ours"], {"torch.matmul": seconds["peer"]}


@functools.cache
def _first_calls(operation: str, library: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        # NVRTC keeps a second cache, in the driver's folder.
        caches = {"CUPY_CACHE_DIR": f"{folder}/cupy", "CUDA_CACHE_PATH": f"{folder}/driver"}
        return {
            cache: _in_new_process(operation, library, caches, cache) for cache in ("empty", "warm")
        }


def _in_new_process(operation: str, library: str, variables: dict[str, str], cache: str) -> float:
    run = subprocess.run(
        [sys.executable, "-m", "bench.first_call", operation, library],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise RuntimeError(run.stderr[-500:])
    report = json.loads(run.stdout.splitlines()[-1])
    if report["compiled"] != (cache == "empty"):
        raise RuntimeError(f"with the cache {cache}, the call reported {report}")
    return float(report["seconds"])


def _first_call(operation: str, library: str, cache: str) -> tuple[float, dict[str, float]]:
    return _first_calls(operation, library)[cache], {}


GROUPS = (
    Group(
        name="host",
        description=(
            "Without graphs. A repeated call is the host time of a 128x128x128 fp16 `tc.gemm`, "
            "against `torch.matmul` on tensors. A first call is one 4096x4096x4096 product, or "
            "causal attention of 16 heads of size 128 over 4096 tokens, in a new process, timed "
            "once until the GPU has finished it; CUDA is up, the arrays are allocated and "
            "`tensorcraft` is imported beforehand."
        ),
        cases=[
            *(
                CustomCase(
                    name=f"repeated call, {library}",
                    measure=functools.partial(_repeated_call, library),
                    part="repeated call",
                )
                for library in _LIBRARIES
            ),
            *(
                CustomCase(
                    name=f"first {operation}, {library} {_LIBRARIES[library]}, {cache} cache",
                    measure=functools.partial(_first_call, operation, library, cache),
                    part="first call",
                )
                for operation, library in _FIRST_CALLS
                for cache in ("empty", "warm")
            ),
        ],
    ),
)
