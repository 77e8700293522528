"""Streams, graphs, threads and devices."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.processes import run_python

import tensorcraft as tc
from tensorcraft.runtime._settings import current_settings

pytestmark = pytest.mark.gpu

N = 257  # ragged, so that every call needs workspace


@pytest.fixture
def cp():
    import cupy

    return cupy


def ones():
    x = torch.ones(N, N, dtype=torch.float16, device="cuda")
    tc.gemm(x, x, config=SPLIT)  # compiled, so that the calls under test do not stall
    torch.cuda.synchronize()
    return x


SPLIT = tc.GemmConfig(split_k=2, block_m=64, block_n=64, block_k=64)


@pytest.mark.parametrize("how", ["current", "stream", "handle", "cupy stream"])
def test_pytorch_work_waits_behind_its_stream_and_the_host_does_not(cp, how):
    x, side = ones(), torch.cuda.Stream()
    with torch.cuda.stream(side):
        tc.gemm(x, x, config=SPLIT)  # fills this stream's pool, as cudaMalloc might wait
        x.clone().fill_(2)
        torch.cuda._sleep(1_000_000_000)
        x.fill_(2)
        if how == "current":
            y = tc.gemm(x, x, config=SPLIT)
    if how != "current":
        streams = {
            "stream": side,
            "handle": side.cuda_stream,
            "cupy stream": cp.cuda.Stream.from_external(side),
        }
        y = tc.gemm(x, x, config=SPLIT, stream=streams[how])
    assert not side.query()
    side.synchronize()
    assert bool((y == 4 * N).all())


@pytest.mark.parametrize("how", ["current", "stream", "pytorch stream"])
def test_cupy_work_waits_behind_its_stream(cp, how):
    x, torch_side = cp.from_dlpack(ones()), torch.cuda.Stream()
    side = cp.cuda.Stream.from_external(torch_side)
    with torch.cuda.stream(torch_side), side:
        x.fill(1)
        torch.cuda._sleep(500_000_000)
        x.fill(2)
        if how == "current":
            y = tc.gemm(x, x, config=SPLIT)
    if how != "current":
        y = tc.gemm(x, x, config=SPLIT, stream=side if how == "stream" else torch_side)
    side.synchronize()
    assert bool((y == 4 * N).all())
    assert cp.cuda.get_current_stream().ptr == 0


def test_cupys_current_stream_is_left_as_it_was(cp):
    x, chosen = cp.ones((8, 8), "f2"), cp.cuda.Stream()
    chosen.use()
    try:
        tc.gemm(x, x, stream=cp.cuda.Stream())
        assert cp.cuda.get_current_stream().ptr == chosen.ptr
    finally:
        cp.cuda.Stream.null.use()


def test_numpy_arrays_on_a_stream(cp):
    x = np.ones((N, N), np.float16)
    assert (tc.gemm(x, x, stream=cp.cuda.Stream(non_blocking=True)) == N).all()
    with pytest.raises(TypeError, match="stream is a str"):
        tc.gemm(x, x, stream="default")


def test_pytorch_graph():
    x, graph = ones(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tc.gemm(x, x, config=SPLIT)
    x.fill_(2)
    graph.replay()
    assert bool((y == 4 * N).all())


def test_a_cupy_graph_keeps_its_workspace_to_itself(cp):
    x, stream = cp.from_dlpack(ones()), cp.cuda.Stream(non_blocking=True)
    with stream:
        stream.begin_capture()
        y = tc.gemm(x, x, config=SPLIT)
        graph = stream.end_capture()
        later = [cp.full(size, 7, np.uint8) for size in (2**12, 2**16, 2**18, 2**19) * 4]
        x.fill(2)
        graph.launch()
        graph.launch()
        assert bool((y == 4 * N).all())
        assert all(bool((array == 7).all()) for array in later)


def test_a_chain_of_products_sees_each_result(cp):
    # Each launch may start before the last has ended, and must still wait for its data.
    shift = cp.roll(cp.eye(512, dtype="f2"), 1, axis=1)
    start = x = (cp.arange(512 * 512).reshape(512, 512) % 1021).astype("f2")
    versions = ["auto", "tiled", "tensor_core", "naive", "double_buffer"]
    for version in versions:
        tc.gemm(x, shift, version=version)
    torch.cuda._sleep(200_000_000)  # lets the launches queue up
    for step in range(200):
        x = tc.gemm(x, shift, version=versions[step % 5])
    assert bool((x == cp.roll(start, 200, axis=1)).all())


def test_threads(cp):
    def work(value):
        x = inputs[value]  # this thread's first use of CUDA is the call itself
        results = [tc.gemm(x, x, config=SPLIT, stream=streams[value]) for _ in range(200)]
        streams[value].synchronize()
        return all(bool((y == value * value * N).all()) for y in results)

    inputs = {value: ones() * value for value in (1, 2, 4, 8)}
    streams = {value: torch.cuda.Stream() for value in inputs}
    torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, inputs))
    x = cp.ones((N, N), "f2")
    with ThreadPoolExecutor(1) as pool:
        assert bool((pool.submit(tc.gemm, x, x).result() == N).all())


def test_the_arrays_choose_the_device(cp):
    last = torch.cuda.device_count() - 1
    with cp.cuda.Device(last):
        x = cp.ones((N, N), "f2")
    y = tc.gemm(x, x)
    assert (y.device.id, cp.cuda.runtime.getDevice()) == (last, 0)
    assert (y.get() == N).all()


def test_a_cubin_with_no_file_loads(cp, monkeypatch):
    executor = current_settings().executor(0)
    cubin = executor.cubin
    monkeypatch.setattr(executor, "cubin", lambda spec: replace(cubin(spec), path=None))
    monkeypatch.setattr(executor, "_kernels", {})
    x = cp.ones((136, 136), "f2")
    assert bool((tc.gemm(x, x, epilogue=tc.Epilogue("acc + 0.5")) == 136.5).all())


def test_debug_names_the_kernel_and_the_line():
    script = """import cupy as cp, tensorcraft as tc
nowhere = cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(4096, 1024, None, 0), 0)
x = cp.ndarray((8, 8), "f4", nowhere)
try:
    tc.gemm(x, x, version="naive")
except tc.CudaError as error:
    print(error.name, error.kernel, error.lineno, error.description)
"""
    words = run_python(script, TENSORCRAFT_DEBUG="1").stdout.split()
    assert words[:3] == ["CUDA_ERROR_ILLEGAL_ADDRESS", "gemm_naive", "5"]
    assert "illegal" in words
