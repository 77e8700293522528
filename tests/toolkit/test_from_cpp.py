"""The headers and rendered sources under nvcc, and the host header."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.backend import HAS_GPU, bfloat16
from support.planning import blank, plan_of
from support.processes import ROOT

import tensorcraft as tc
from tensorcraft.jit._render import render
from tensorcraft.runtime._arch import DEVICES

needs_nvcc = pytest.mark.skipif(shutil.which("nvcc") is None, reason="needs nvcc")


def nvcc(folder, source, *options):
    (folder / "source.cu").write_text(source)
    command = ["nvcc", "-std=c++17", *options, "source.cu", "-o", "built"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "built"


@needs_nvcc
def test_the_commands_of_the_page_build_and_run_the_example(tmp_path, monkeypatch):
    commands = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL)[0]
    shutil.copytree(ROOT / "docs/examples", tmp_path / "examples")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, capture_output=True, text=True)
    if HAS_GPU:
        assert (done.returncode, done.stdout) == (0, "0 of 60000 elements are wrong\n"), done.stderr
    else:
        assert re.search(r"cudaError\w+: .+ \(at examples/gemm.cu:13\)\n", done.stderr)


CHECKS = r"""#include <cstdio>
#include "host/check.h"
__global__ void poke(int* x) { if (x) *x = 1; }
template <class Action> void report(Action action) {
  try { action(); std::puts("fine"); } catch (const tc::CudaError& e) {
    std::printf("%s|%s|%s|%d\n", e.name(), e.description(), e.file(), e.line());
  }
}
int main() {
  report([] { TC_CUDA_CHECK(cudaSuccess); });
  report([] { TC_CUDA_CHECK(cudaErrorMemoryAllocation); });
  report([] { poke<<<1, 4096>>>(nullptr); TC_CUDA_CHECK_LAST(); });
  report([] { poke<<<1, 1>>>(nullptr); TC_CUDA_SYNC_CHECK(); });
  report([] { poke<<<1, 1>>>(reinterpret_cast<int*>(16)); TC_CUDA_SYNC_CHECK(); });
}
"""


@needs_nvcc
def test_the_three_checks(tmp_path):
    program = nvcc(tmp_path, CHECKS, "-arch=native", "-I", tc.get_include())
    lines = subprocess.check_output([program], text=True).splitlines()
    assert lines[:2] == ["fine", "cudaErrorMemoryAllocation|out of memory|source.cu|11"]
    assert re.fullmatch(r"cudaError\w+\|.+\|source.cu\|12", lines[2])
    assert lines[4].endswith("|source.cu|14")
    if HAS_GPU:
        assert lines[3] == "fine" and lines[4].startswith("cudaErrorIllegalAddress|")


@needs_nvcc
@pytest.mark.parametrize(
    "call",
    [
        lambda x: tc.gemm(x, x, activation="gelu", version="wgmma"),
        lambda x: tc.attention(*[x.reshape(1, 4, 1024, 64)] * 3, causal=True),
        tc.rms_norm,
    ],
    ids=["gemm", "attention", "norm"],
)
def test_a_rendered_source_stands_alone(tmp_path, call):
    launch = plan_of("sm_90", call, blank((512, 512), "float16")).launches[0]
    source = render(launch.kernel, DEVICES[90].features.flags())
    cubin = nvcc(tmp_path, source, "-arch=sm_90a", "-cubin")
    assert launch.kernel.name.encode() in cubin.read_bytes()


@needs_nvcc
def test_a_users_source_compiles_with_cudas_own_headers(tmp_path):
    sizes = {"TILE_M": 32, "TILE_N": 8, "TILE_K": 16, "IN": "half", "SUM": "float"}
    path = Path(__file__).parent / "sources/wmma.cu"
    kernel = tc.Kernel(path, "product", A_ORDER="row_major", B_ORDER="col_major", **sizes)
    assert b"product" in nvcc(tmp_path, kernel.source, "-arch=sm_80", "-cubin").read_bytes()


PLAIN_GEMM = """#include <cuda_bf16.h>
#include "host/plain_gemm.cuh"
using Config = tc::host::PlainConfig<{{ T }}, {{ VECTOR }}>;
__global__ void plain(const {{ T }}* a, const {{ T }}* b, {{ T }}* c, int m, int n, int k) {
  tc::gemm::double_buffer(tc::host::plain_problem<Config>(a, b, c, m, n, k));
}"""


@pytest.mark.archs("sm_90")
@pytest.mark.parametrize(
    ("dtype", "element", "vector", "tile", "shared_mem"),
    [("float64", "double", 1, 64, 16896), (bfloat16, "tc::BFloat16", 4, 128, 16896)],
)
def test_the_parameters_that_cpp_plans(backend, dtype, element, vector, tile, shared_mem):
    kernel = tc.Kernel(PLAIN_GEMM, "plain", T=element, VECTOR=vector)
    for m, n, k in (10 * tile + 1, tile + 4, 12), (3, 4, 0):
        a, b = (np.arange(x * y).reshape(x, y) % 7 - 3 for x, y in ((m, k), (k, n)))
        arrays, c = [backend.put(x.astype(dtype)) for x in (a, b)], backend.poisoned((m, n), dtype)
        kernel(-(-m // tile) * -(-n // tile), 256, (*arrays, c, m, n, k), shared_mem)
        assert (backend.get(c) == a @ b).all()
