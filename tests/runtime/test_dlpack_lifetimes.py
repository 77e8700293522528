"""Another library's memory is held while our kernels use it, and that library sees our writes."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from producers import behind_a_stall, import_jax, on_jax, soon, stall
from support.arrays import Foreign
from support.processes import run_python

import tensorcraft as tc
from tensorcraft.runtime._imports import with_imported
from tensorcraft.runtime._libraries import DLPackImporter

pytestmark = pytest.mark.gpu

N = 4096
VALUES = range(1, 7)
EXPECTED = [[i] for i in VALUES]


@pytest.fixture
def cp():
    import cupy

    return cupy


@pytest.fixture
def side():
    return torch.cuda.Stream()


def distinct(results):
    """The values that each result has."""
    return [np.unique(torch.from_dlpack(result).cpu().numpy()).tolist() for result in results]


def full(value, size=N):
    return torch.full((size,), float(value), device="cuda")


def test_twelve_products_of_jax_temporaries(cp):
    a, b = (on_jax(np.full((8192, 8192), value, "f")) for value in (1, 1 / 8192))
    tc.gemm(a * 1.0, b)  # compiled, so that the host can run ahead
    stall(torch.cuda.default_stream())
    results = [tc.gemm(a * float(i), b) for i in range(1, 13)]
    wrong = [i for i, result in enumerate(results, 1) if not bool((result == i).all())]
    del results
    cp.get_default_memory_pool().free_all_blocks()
    assert wrong == []


@pytest.mark.parametrize("how", ["current", "stream"])
@pytest.mark.parametrize("producer", ["jax", "torch", "cupy"])
def test_temporaries_are_held_and_the_host_does_not_wait(cp, side, producer, how):
    ones = on_jax(np.ones(N, "f")) if producer == "jax" else None

    def call(i):
        if producer == "jax":
            x = ones * float(i)
        else:
            x = Foreign(full(i) if producer == "torch" else cp.full(N, i, "f"))
        if how == "stream":
            return tc.relu(x, stream=side)
        with cp.cuda.Stream.from_external(side) as current:
            if producer == "cupy":  # which takes its array to be ready on its current stream
                current.wait_event(cp.cuda.Stream.null.record())
            return tc.relu(x)

    results, has_waited = behind_a_stall(lambda: [call(i) for i in VALUES], side)
    assert distinct(results) == EXPECTED
    assert not has_waited


@pytest.mark.parametrize("producer", ["jax", "torch"])
def test_a_tensor_and_its_source_may_be_dropped(cp, side, producer):
    ones = on_jax(np.ones(N, "f")) if producer == "jax" else full(1)

    def work():
        with cp.cuda.Stream.from_external(side):
            return [tc.relu(tc.Tensor.from_dlpack(ones * float(i))) for i in VALUES]

    results, has_waited = behind_a_stall(work, side)
    assert distinct(results) == EXPECTED
    assert not has_waited


@pytest.mark.parametrize("producer", ["torch", "cupy"])
def test_the_launch_stream_waits_for_the_producers(cp, side, producer):
    x = full(1)
    view = Foreign(x if producer == "torch" else cp.from_dlpack(x))
    tc.relu(view, stream=side)
    x.fill_(1)
    torch.cuda.synchronize()
    stall(torch.cuda.default_stream())
    x.fill_(2)
    y = tc.relu(view, stream=side)
    side.synchronize()
    assert distinct([y]) == [[2]]


def test_an_unknown_producer_sees_what_was_written_to_out(side):
    x, out = full(3), full(0)
    tc.relu(Foreign(x), out=Foreign(full(0)), stream=side)
    stall(side)
    tc.relu(Foreign(x), out=Foreign(out), stream=side)
    assert distinct([out]) == [[3]]


@pytest.mark.parametrize("how", ["out", "fill"])
def test_pytorch_sees_a_write_to_a_shared_tensor_with_no_wait_on_the_host(cp, side, how):
    x, out = tc.Tensor.from_dlpack(full(3)), full(0)
    shared = tc.Tensor.from_dlpack(out)

    def work():
        with cp.cuda.Stream.from_external(side):
            if how == "out":
                tc.relu(x, out=shared)
            else:
                shared.fill(3)
        seen = out.clone()
        out.zero_()
        return seen

    work()
    torch.cuda.synchronize()
    out.zero_()
    torch.cuda.synchronize()
    stall(side)
    seen = work()
    assert not side.query()
    assert distinct([seen]) == [[3]]


@pytest.mark.parametrize("owner", ["torch", "cupy", "prepared"])
def test_a_sparse_temporary_of_the_other_library(cp, side, owner):
    import cupyx.scipy.sparse

    steps = torch.arange(N + 1, dtype=torch.int32, device="cuda")
    x = cp.ones(N, "f") if owner == "torch" else full(1)
    arrays = cp.ones(N, "f"), cp.arange(N, dtype="i"), cp.arange(N + 1, dtype="i")
    kept = cupyx.scipy.sparse.csr_matrix(arrays, shape=(N, N))

    def diagonal(i):
        if owner == "torch":
            return torch.sparse_csr_tensor(steps, steps[:-1], full(i), (N, N))
        kept.data = cp.full(N, i, "f")  # which drops the last call's values
        return tc.SparseMatrix(kept) if owner == "prepared" else kept

    def work():
        return [tc.spmv(diagonal(i), x, stream=side) for i in VALUES]

    results, has_waited = behind_a_stall(work, side)
    assert distinct(results) == EXPECTED
    assert owner == "prepared" or not has_waited  # preparing does wait


def test_a_prepared_matrix_is_held_in_later_calls_too(cp, side):
    import cupyx.scipy.sparse

    a, x = tc.SparseMatrix(cupyx.scipy.sparse.identity(N, "f", "csr")), full(2)
    torch.cuda.synchronize()
    tc.spmv(a, x, stream=side)
    side.synchronize()
    time.sleep(0.1)  # for that call's hold to end
    pool = cp.get_default_memory_pool()
    gc.collect()
    stall(side)
    y, used = tc.spmv(a, x, stream=side), pool.used_bytes()
    del a
    assert pool.used_bytes() == used
    side.synchronize()
    assert distinct([y]) == [[2]]
    assert soon(lambda: pool.used_bytes() < used)


@pytest.mark.parametrize("fails", [False, True])
def test_release_follows_the_work_with_no_further_call(cp, side, fails):
    def run(inputs, outs, stream):
        result = tc.relu(inputs["x"], stream=stream)
        if fails:
            raise KeyError("after a launch")
        return [result]

    x = cp.ones(N, "f")
    tc.relu(x, stream=side)
    stall(side)
    try:
        with_imported(DLPackImporter(False), run, {"x": Foreign(x)}, [None], side)
        has_failed = False
    except KeyError:
        has_failed = True
    x = weakref.ref(x)
    time.sleep(0.05)
    assert (has_failed, x() is None) == (fails, False)
    side.synchronize()
    assert soon(lambda: x() is None)


def test_held_memory_is_bounded(side, monkeypatch):
    size = 4 * 2**20
    monkeypatch.setattr("tensorcraft.runtime._stream_order._held_limit", lambda device: 3 * size)
    tc.relu(Foreign(full(0, size // 4)), stream=side)
    torch.cuda.synchronize()
    before, most, results = torch.cuda.memory_allocated(), 0, []
    stall(side)
    for i in range(1, 13):
        results.append(tc.relu(Foreign(full(i, size // 4)), stream=side))
        most = max(most, torch.cuda.memory_allocated() - before)
    side.synchronize()
    assert distinct(results) == [[i] for i in range(1, 13)]
    assert size <= most <= 5 * size


def test_threads():
    def work(stream):  # this thread's first use of CUDA is the call itself
        return [tc.relu(ones * float(i), stream=stream) for i in range(1, 51)]

    ones, streams = on_jax(np.ones(N, "f")), [torch.cuda.Stream() for _ in range(4)]
    tc.relu(ones * 1.0)
    for stream in streams:
        stall(stream)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, streams))
    torch.cuda.synchronize()
    assert [distinct(each) for each in results] == [[[i] for i in range(1, 51)]] * 4


@pytest.mark.parametrize("producer", ["jax", "torch"])
def test_a_graph_keeps_a_temporary(cp, producer):
    ones = on_jax(np.ones(N, "f")) if producer == "jax" else full(1)
    wrap = Foreign if producer == "torch" else lambda x: x
    x, out = wrap(ones * 3.0), cp.zeros(N, "f")
    tc.relu(wrap(ones))
    torch.cuda.synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        tc.relu(x, out=Foreign(out))
        graph = stream.end_capture()
    del x
    time.sleep(0.3)
    gc.collect()  # when JAX frees what DLPack has given back
    later = [ones * 7.0 for _ in range(16)]
    assert distinct(later) == [[7]] * 16
    graph.launch(stream)
    stream.synchronize()
    assert distinct([out]) == [[3]]


def test_a_destroyed_graph_lets_go(cp):
    x, out = cp.ones(N, "f"), cp.zeros(N, "f")
    tc.relu(x, out=out)
    torch.cuda.synchronize()
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(2):
            tc.relu(Foreign(x), out=Foreign(out))
        graph = stream.end_capture()
    x = weakref.ref(x)
    graph.launch(stream)
    stream.synchronize()
    time.sleep(0.3)
    assert x() is not None
    del graph
    torch.cuda.synchronize()
    assert soon(lambda: x() is None)


def test_a_release_does_not_disturb_a_capture(cp, side):
    x, counter = cp.ones(N, "f"), cp.zeros(N, "f")
    counter += 1
    tc.relu(x, stream=side)
    torch.cuda.synchronize()
    gc.collect()
    stall(side)
    tc.relu(Foreign(x), stream=side)
    x = weakref.ref(x)
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(cp.cuda.runtime.streamCaptureModeGlobal)  # PyTorch's mode
        was_held = x() is not None
        is_released = soon(lambda: x() is None)
        counter += 1
        graph = stream.end_capture()
    graph.launch(stream)
    stream.synchronize()
    assert (was_held, is_released, distinct([counter])) == (True, True, [[2]])


def test_exit_with_work_and_a_graph_outstanding():
    import_jax()
    script = """import cupy as cp, jax.numpy as jnp, tensorcraft as tc
a = jnp.ones((4096, 4096)).block_until_ready()
tc.relu(a)
cp.cuda.Device().synchronize()
with cp.cuda.Stream(non_blocking=True) as stream:
    stream.begin_capture()
    y = tc.relu(a)
    graph = stream.end_capture()
for i in range(20):
    tc.gemm(a * float(i), a)
print("launched")
"""
    result = run_python(script)
    assert result.stdout == "launched\n"
    assert "Traceback" not in result.stderr and "Exception ignored" not in result.stderr
