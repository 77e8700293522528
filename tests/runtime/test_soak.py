"""A long run of mixed calls from four threads: results stay right, and memory stays level."""

import contextlib
import ctypes
import functools
import gc
import itertools
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from support.arrays import assert_close
from support.convolutions import channels_last

import tensorcraft as tc
from tensorcraft.core import _buckets, _call, _select, _structs
from tensorcraft.core._prepared import Prepared
from tensorcraft.runtime._settings import current_settings

pytestmark = pytest.mark.archs("sm_90")

THREADS = 4
MIB = 2**20
TOLERANCES = {"float16": 2e-3, "float32": 2e-5}  # as a share of the largest element


@dataclass(frozen=True)
class Scale:
    sizes: tuple[int, ...]  # of the frequent cases
    side: int  # the rare cases have side² shapes
    plans: int  # that the cache holds: fewer than there are rare cases
    calls: int  # by each thread in a round
    rounds: int


ON_GPU = Scale(sizes=(24, 131, 512), side=26, plans=_call._MAX_PREPARED, calls=12500, rounds=2)
SIMULATED = Scale(sizes=(24,), side=2, plans=16, calls=64, rounds=2)


def rotate(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def frequent_cases(n, normal):
    """Each is our call, the same for float64 tensors, and the inputs."""
    x, row = normal(n, 256), normal(256)
    yield tc.gemm, torch.matmul, (normal(n, n), normal(n, n))
    yield (
        functools.partial(tc.linear, activation="gelu"),
        lambda *inputs: F.gelu(F.linear(*inputs)),
        (x, normal(256, 256) / 16, row),
    )
    yield tc.softmax, lambda x: x.softmax(-1), (normal(9, n, dtype=np.float32),)
    yield tc.layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), (x, row, normal(256))
    yield tc.swiglu, lambda gate, up: F.silu(gate) * up, (x, normal(n, 256))
    yield tc.rope, rotate, (normal(1, 2, n, 64), normal(n, 32), normal(n, 32))
    yield (
        functools.partial(tc.attention, causal=True),
        functools.partial(F.scaled_dot_product_attention, is_causal=True),
        tuple(normal(3, 1, 2, n, 64)),
    )
    yield (
        functools.partial(tc.conv2d, padding=1),
        functools.partial(F.conv2d, padding=1),
        (channels_last(normal(1, 64, 3, n)), channels_last(normal(64, 64, 3, 3) / 16)),
    )
    dense = normal(n, n, dtype=np.float32)
    dense[dense < 1] = 0
    yield (
        functools.partial(tc.spmv, tc.SparseMatrix(scipy.sparse.csr_matrix(dense))),
        torch.from_numpy(dense).double().matmul,
        (normal(n, dtype=np.float32),),
    )
    yield (  # this one needs workspace
        functools.partial(tc.gemm, config=tc.GemmConfig(split_k=2)),
        torch.matmul,
        (x, normal(256, 64)),
    )


def training_cases(n, normal):
    x, weight, qkv = normal(n, 256), normal(64, 256) / 16, tuple(normal(3, 1, 2, n, 64))
    attend = functools.partial(tc.attention, causal=True, deterministic=True)
    exact = functools.partial(F.scaled_dot_product_attention, is_causal=True)
    yield (
        lambda seed, *qkv: tc.vjp(attend, *qkv)[1](seed)[0],
        lambda seed, *qkv: torch.func.vjp(exact, *qkv)[1](seed)[0],
        (normal(1, 2, n, 64), *qkv),
    )
    yield (
        lambda seed, *inputs: tc.vjp(tc.layer_norm, *inputs)[1](seed)[1],
        lambda seed, x, _: (seed * F.layer_norm(x, (256,))).sum(0),
        (normal(n, 256), x, normal(256)),
    )
    yield (
        functools.partial(tc.cross_entropy, reduction="none"),
        functools.partial(F.cross_entropy, reduction="none"),
        (normal(n, 256, dtype=np.float32), np.arange(n) % 256),
    )
    yield (
        tc.gated_linear,
        lambda x, a, b: F.silu(x @ a.T) * (x @ b.T),
        (x, weight, weight[::-1].copy()),
    )


def science_cases(n, normal):
    x, y = normal(2, n, 48, dtype=np.float32)
    yield functools.partial(tc.einsum, "ij,kj->ki"), lambda x, y: y @ x.T, (x, y)
    yield (
        lambda x, y: tc.reduce("sum((x - y) ** 2)", axis=0, x=x, y=y),
        lambda x, y: (x - y).square().sum(0),
        (x, y),
    )
    yield lambda *xy: tc.nearest(*xy)[0], lambda *xy: torch.cdist(*xy).amin(1, True), (x, y)


def experts(x, gate_up, down, chosen, weights):
    gate, up = torch.einsum("th,eih->tei", x, gate_up).chunk(2, -1)
    every = torch.einsum("tei,ehi->teh", F.silu(gate) * up, down)
    return (every[torch.arange(len(x))[:, None], chosen] * weights[..., None]).sum(1)


def decoded(q, k, v, table, lengths):
    k, v = (x[table].flatten(1, 2).transpose(1, 2) for x in (k, v))
    shown = torch.arange(k.shape[2]) < lengths[:, None, None, None]
    return F.scaled_dot_product_attention(q, k, v, shown)


def varied(q, k, v, documents):
    score = tc.Score("score + (key - query) / 64")
    mask = tc.Mask("documents[query] == documents[key]", documents=documents)
    return tc.attention(q, k, v, score=score, mask=mask)


def exactly_varied(q, k, v, documents):
    place = torch.arange(len(documents), dtype=q.dtype)
    bias = torch.where(documents[:, None] == documents, (place - place[:, None]) / 64, -torch.inf)
    return F.scaled_dot_product_attention(q, k, v, bias)


def invariant_linear(x, weight):
    with tc.batch_invariant():
        return tc.linear(x, weight)


def serving_cases(n, normal):
    x = normal(n, 256)
    codes = (4 * normal(64, 256)).round().clip(-7, 8)
    codes[:, ::128], codes[:, 1::128] = (
        -7,
        8,
    )  # each group spans the codes, so int4 holds it exactly
    yield lambda x, w: tc.linear(x, tc.quantize_weight(w, "int4")), F.linear, (x, codes / 64)
    yield invariant_linear, F.linear, (x, codes / 64)
    chosen = np.stack([np.arange(n) % 3, np.full(n, 3)], 1)
    yield (
        tc.moe,
        experts,
        (x, normal(4, 128, 256) / 16, normal(4, 256, 64) / 8, chosen, normal(n, 2)),
    )
    yield (
        functools.partial(tc.sample, top_k=1, seed=1),
        lambda logits: logits.argmax(1),
        (normal(3, 40 * n, dtype=np.float32),),
    )
    table = np.arange(2 * n, dtype=np.int32)[::-1].reshape(2, n).copy()
    lengths = np.array([16 * n - 3, 5], np.int32)
    yield (
        tc.attention_paged,
        decoded,
        (normal(2, 2, 1, 64), *normal(2, 2 * n, 16, 2, 64), table, lengths),
    )
    yield varied, exactly_varied, (*normal(3, 1, 2, n, 64), np.arange(n, dtype=np.int32) // 100)


def rare_cases(shape, normal):
    """Cheap to plan, so that there can be enough of them to overflow the plan cache."""
    x = normal(*shape, 32)
    yield tc.add, torch.add, (x, normal(*shape, 32))
    yield tc.silu, F.silu, (x,)
    yield tc.softmax, lambda x: x.softmax(-1), (x,)
    yield tc.rms_norm, lambda x: F.rms_norm(x, (32,), eps=1e-6), (x,)


def bits(array):
    library = torch if isinstance(array, torch.Tensor) else np
    return array.view(library.int16 if array.itemsize == 2 else library.int32)


class Repeat:
    """A call whose first result is checked against float64, and each later one against that."""

    def __init__(self, call, inputs, want, get):
        self._call, self._inputs, self._get = call, inputs, get
        result = call(*inputs)
        got = get(result)
        if got.dtype.kind == "i":
            np.testing.assert_array_equal(got, want)
        else:
            assert_close(got, want, TOLERANCES[got.dtype.name] * np.abs(want).max())
        self._first = bits(result)
        self._changed = self._first ^ self._first

    def run(self):
        result = bits(self._call(*self._inputs))
        # In place, so that the memory goes back to its pool without the right answer in it.
        result ^= self._first
        self._changed |= result

    def has_changed(self):
        return self._get(self._changed).any()

    def __repr__(self):
        return f"{self._call} on {type(self._first)} {[tuple(x.shape) for x in self._inputs]}"


class Worker:
    """One thread and its stream. Workers share the frequent cases' plans, but not their data."""

    def __init__(self, number, backend, scale):
        self._number, self._backend, self._scale = number, backend, scale
        self._rng = np.random.default_rng(number)
        self._stream = None if backend.simulated else torch.cuda.Stream()
        self.thread = ThreadPoolExecutor(1)

    def start(self, method):
        return self.thread.submit(self._run, method)

    def _run(self, method):
        if self._backend.simulated:
            with tc.simulate(self._backend.arch):
                return method(self)
        import cupy

        with torch.cuda.stream(self._stream), cupy.cuda.Stream.from_external(self._stream):
            return method(self)

    def _normal(self, *shape, dtype=np.float16):
        return self._rng.standard_normal(shape, np.float32).astype(dtype)

    def _repeats(self, cases):
        backend, repeats = self._backend, []
        device = "cpu" if backend.simulated else "cuda"
        for call, reference, inputs in cases:
            tensors = [torch.from_numpy(x) for x in inputs]
            want = reference(*(x.double() if x.is_floating_point() else x for x in tensors)).numpy()
            repeats += (
                Repeat(call, [backend.put(x) for x in inputs], want, backend.get),
                Repeat(call, [x.to(device) for x in tensors], want, lambda y: y.cpu().numpy()),
            )
        return repeats

    def prepare(self):
        scale = self._scale
        kinds = frequent_cases, training_cases, science_cases, serving_cases
        cases = [case for n in scale.sizes for kind in kinds for case in kind(n, self._normal)]
        start = self._number * len(cases) // THREADS  # so that the threads share out the compiling
        frequent = self._repeats(cases[start:] + cases[:start])
        shapes = list(itertools.product(range(2, scale.side + 2), repeat=2))
        own = shapes[self._number :: THREADS]
        rare = self._repeats(case for shape in own for case in rare_cases(shape, self._normal))
        self._distinct = frequent + rare
        filler = itertools.islice(itertools.cycle(frequent), scale.calls - len(rare))
        self._round = [*rare, *filler]
        self._rng.shuffle(self._round)

    def warm_up(self):
        for repeat in self._distinct:
            repeat.run()

    def run_round(self):
        for repeat in self._round:
            repeat.run()

    def changed(self):
        return [repeat for repeat in self._distinct if repeat.has_changed()]


def driver_bytes():
    """This process's device memory, or None if that cannot be told from other processes'."""
    if shutil.which("nvidia-smi"):
        query = "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"
        lines = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True).stdout
        for line in lines.splitlines():
            pid, _, mib = line.partition(", ")
            if pid == str(os.getpid()) and mib.isdigit():
                return int(mib) * MIB
    # In a container the driver knows other process numbers. Alone, the whole GPU's figure will do.
    if "PYTEST_XDIST_WORKER" in os.environ:
        return None
    free, total = torch.cuda.mem_get_info()
    return total - free


def memory(backend, calls):
    """Each kind of memory: how much is held, and by how much it may grow in so many calls."""
    figures = {}
    gc.collect()
    if not backend.simulated:
        import cupy

        torch.cuda.synchronize()
        pool = cupy.get_default_memory_pool()
        figures["CuPy bytes in use"] = pool.used_bytes(), 0
        figures["PyTorch bytes in use"] = torch.cuda.memory_allocated(), 0
        # Reserves grow in steps of 2 MiB, and one step is no trend.
        figures["CuPy bytes reserved"] = pool.total_bytes(), 2 * MIB
        figures["PyTorch bytes reserved"] = torch.cuda.memory_reserved(), 2 * MIB
        if (held := driver_bytes()) is not None:
            figures["device bytes"] = held, 4 * MIB
    ctypes.CDLL(None).malloc_trim(0)
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    figures["resident bytes"] = pages * os.sysconf("SC_PAGE_SIZE"), 8 * MIB

    # Plans differ in size, and which are cached depends on how the threads took turns.
    assert len(current_settings().prepared) == _call._MAX_PREPARED
    current_settings().prepared.clear()
    current_settings().shortcuts.clear()
    # These are bounded too, but fill more slowly than a run lasts.
    current_settings().replays.clear()
    for cache in _select._table, _structs._magic, _buckets.bucket:
        cache.cache_clear()
    sys._clear_type_cache()  # it keeps a few thousand attribute names alive
    gc.collect()
    figures["Python blocks"] = sys.getallocatedblocks(), 200 + calls // 50
    return figures


def test_results_stay_right_and_memory_stays_level(backend, monkeypatch):
    scale = SIMULATED if backend.simulated else ON_GPU
    calls = THREADS * scale.rounds * scale.calls
    prepare, plans = Prepared.of, itertools.count()
    monkeypatch.setattr(Prepared, "of", lambda *call: (next(plans), prepare(*call))[1])
    for cache in "prepared", "shortcuts", "replays":
        monkeypatch.setattr(current_settings(), cache, {})
    monkeypatch.setattr(_call, "_MAX_PREPARED", scale.plans)
    workers = [Worker(number, backend, scale) for number in range(THREADS)]

    def everyone(method):
        futures = [worker.start(method) for worker in workers]
        return [future.result() for future in futures]

    with contextlib.ExitStack() as stack:
        for worker in workers:
            stack.enter_context(worker.thread)
        everyone(Worker.prepare)
        everyone(Worker.warm_up)
        before, first_plan, start = memory(backend, calls), next(plans), time.perf_counter()
        for _ in range(scale.rounds):
            everyone(Worker.run_round)
        seconds, evicted = time.perf_counter() - start, next(plans) - first_plan - 1 - scale.plans
        after = memory(backend, calls)
        changed = [repeat for repeats in everyone(Worker.changed) for repeat in repeats]

    place = "the simulator" if backend.simulated else tc.device_info().name
    print(f"\n{calls:,} calls on {place} in {seconds:.1f} s; {evicted:,} plans evicted")
    grown = []
    for name, (held, limit) in before.items():
        growth = after[name][0] - held
        print(f"{name}: {held:,}, then {growth:+,} (limit {limit:,})")
        if growth > limit:
            grown.append(name)
    assert changed == []
    assert grown == []
    assert evicted > scale.plans
