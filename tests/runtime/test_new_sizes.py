"""New sizes: plans are replayed, kernels are few, and no choice depends on earlier calls."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import assert_close, random
from support.backend import bfloat16
from support.planning import blank, plan_of, planning

import tensorcraft as tc
from tensorcraft.core import _select
from tensorcraft.core._planning import Planner
from tensorcraft.core._rehearsal import rehearsing
from tensorcraft.ops._gemm import _planner
from tensorcraft.ops._gemm._menu import row_bucket
from tensorcraft.runtime._settings import Settings
from tensorcraft.runtime._sizes import Replays


def half(*shape):
    return blank(shape, np.float16)


def indices(*shape):
    return blank(shape, np.int32)


def varlen(a, b):
    q, starts = half(a + b, 4, 64), indices(b % 7 + 2)
    return tc.attention_varlen(q, q, q, starts, starts, max_seqlen_q=a, max_seqlen_k=a, causal=True)


def in_place(a, b):
    x, residual = half(a, 8 * b), half(a, 8 * b)
    return tc.add_rms_norm(x, residual, half(8 * b), out=(x, residual))


def gradients(a, b):
    y, pullback = tc.vjp(tc.linear, half(b % 3 + 1, a, 64), half(128, 64), half(128))
    return pullback(y)


def transposed_sparse(a, b, *vectors):
    matrix = scipy.sparse.csc_matrix((a, b))
    matrix.indices, matrix.data = indices(a * b), half(a * b)
    return (tc.spmm if vectors else tc.spmv)(matrix, half(b, *vectors))


def conv_gradients(a, b, depth, **options):
    x, weight = half(8, a, b, 64).transpose(0, 3, 1, 2), half(64, depth, 3, 3)
    y, pullback = tc.vjp(tc.conv2d, x, weight, padding=1, **options)
    pullback(y)


CALLS = {
    "linear": lambda a, b: tc.linear(half(a, 512), half(768, 512), half(768), activation="gelu"),
    "rows in batches": lambda a, b: tc.linear(half(b, a, 256), half(256, 256)),
    "transposed": lambda a, b: tc.gemm(half(a, 96).T, half(a, b)),
    "batched": lambda a, b: tc.matmul(half(b % 9, a, 64), half(b % 9, b, 64).mT),
    "float32": lambda a, b: tc.gemm(blank((a, 256), np.float32), blank((256, 320), np.float32)),
    "float16 parts": lambda a, b: tc.linear(
        blank((20 * a, 8 * b), "f4"), blank((4096, 8 * b), "f4")
    ),
    "stream-K": lambda a, b: tc.linear(half(8192 + 64 * a, 64 * b), half(1024, 64 * b)),
    "int8": lambda a, b: tc.linear(blank((a, 128 * b), np.int8), blank((64, 128 * b), np.int8)),
    "shallow": lambda a, b: tc.linear(half(100 * a, 24), half(b, 24)),
    "small batches": lambda a, b: tc.matmul(half(b, a, a), half(b, a, 32)),
    "matrix and vector": lambda a, b: tc.matmul(
        blank((50 * a, b), np.float32).T, blank(50 * a, np.float32)
    ),
    "gradients": gradients,
    "attention": lambda a, b: tc.attention(*half(3, b % 3 + 1, 4, a, 64), causal=True),
    "decoding": lambda a, b: tc.attention(half(b, 8, 1, 128), *half(2, b, 2, 8 * a, 128)),
    "masked": lambda a, b: tc.attention(
        half(1, 2, a, 64), *half(2, 1, 2, b, 64), mask=blank((a, b), bool), return_lse=True
    ),
    "packed": varlen,
    "paged": lambda a, b: tc.attention_paged(
        half(b, 8, 1, 64), *half(2, a, 16, 2, 64), indices(b, a), indices(b)
    ),
    "paged, packed": lambda a, b: tc.attention_paged(
        half(a + b, 8, 64),
        *half(2, a, 16, 2, 64),
        indices(b, a),
        indices(b),
        cu_seqlens_q=indices(b + 1),
        max_seqlen_q=a,
    ),
    "conv2d": lambda a, b: tc.conv2d(
        half(2, a, b, 32).transpose(0, 3, 1, 2), half(48, 32, 3, 3), stride=2, padding=1
    ),
    "first layer": lambda a, b: tc.conv2d(half(1, 3, a, b), half(16, 3, 3, 3), padding=1),
    "pointwise": lambda a, b: tc.conv2d(half(2, 32, a, b), half(64, 32, 1, 1)),
    "depthwise": lambda a, b: tc.conv2d(half(1, 8, a, b), half(8, 1, 3, 3), padding=1, groups=8),
    "groups of 8": lambda a, b: tc.conv2d(
        half(8, a, b, 64).transpose(0, 3, 1, 2), half(64, 8, 3, 3), padding=1, groups=8
    ),
    "conv2d's gradients": lambda a, b: conv_gradients(a, b, 64, stride=2),
    "depthwise gradients": lambda a, b: conv_gradients(a, b, 1, groups=64),
    "large filter": lambda a, b: tc.conv2d(half(1, 1, a, b), half(1, 1, 21, 21), padding=10),
    "layer_norm": lambda a, b: tc.layer_norm(half(a, 768), half(768), half(768)),
    "in place": in_place,
    "softmax": lambda a, b: tc.softmax(half(b, 50 * a)),
    "columns": lambda a, b: tc.log_softmax(half(a, b), 0),
    "broadcast": lambda a, b: tc.elementwise("x * y + 2", x=half(a, b), y=half(b)),
    "tiled": lambda a, b: tc.add(half(a, b), half(b, a).T),
    "rope": lambda a, b: tc.rope(half(b, 4, a, 64), half(600, 32), half(600, 32)),
    "quantize": lambda a, b: tc.quantize(half(a, b), block=(1, 128)),
    "quantize rows": lambda a, b: tc.quantize(half(a, 64 * b), block=(1, None)),
    "scattered": transposed_sparse,
    "sorted": lambda a, b: transposed_sparse(a, b, 64),
    "quantize all": lambda a, b: tc.quantize(half(a, b)),
}
lengths = st.integers(1, 300)


def compare(prepared, _):
    assert (prepared.plan, prepared.hazards) == prepared.planner.plan(prepared.request)[:2]


@pytest.mark.parametrize("arch", [tc.CudaArch.SM_90, tc.CudaArch.SM_80])
@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=4)
@given(sizes=st.lists(st.tuples(lengths, lengths), min_size=2, max_size=2, unique=True))
def test_a_replayed_plan_is_the_planners_own(name, arch, sizes):
    with rehearsing(compare, Settings(arch)):
        for a, b in sizes:
            for step in 0, 1, 2, 8, 16, 24, 64:
                CALLS[name](a + step, b)


@pytest.mark.parametrize(
    "name",
    ["linear", "attention", "decoding", "layer_norm", "conv2d", "groups of 8", "large filter"],
)
def test_few_new_sizes_need_the_planner(name, monkeypatch):
    plan, planned = Planner.plan, []
    monkeypatch.setattr(Planner, "plan", lambda *call: (planned.append(call), plan(*call))[1])
    with planning("sm_90") as plans:
        for size in range(1000, 1400):
            CALLS[name](size, 40)
    assert len(plans) == 400 and len(planned) <= 40


def test_two_threads_may_learn_one_path(monkeypatch):
    learn, both = Replays.learn, threading.Barrier(2, timeout=60)
    monkeypatch.setattr(Replays, "learn", lambda *call: (both.wait(), learn(*call))[1])
    shared = Settings(tc.CudaArch.SM_90)

    def plan(rows):
        with rehearsing(compare, shared):
            CALLS["layer_norm"](rows, 0)

    plan(1000)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(plan, (1001, 1003)))
    plan(1005)


@pytest.mark.parametrize("causal", [np.True_, np.False_])
def test_a_numpy_truth_plans_as_pythons(causal):
    arrays = half(3, 1, 2, 40, 64)
    want = plan_of("sm_90", tc.attention, *arrays, causal=bool(causal))
    assert plan_of("sm_90", tc.attention, *arrays, causal=causal) == want


def test_new_sizes_outlast_the_table_of_choices():
    with rehearsing(compare, Settings(tc.CudaArch.SM_90)):
        for rows in 10, 20, 300, 4000:
            _select._table.cache_clear()
            CALLS["linear"](rows, 0)


@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
@pytest.mark.parametrize(
    ("n", "k", "dtype"),
    [
        *[(n, k, bfloat16) for n, k in ((4096, 4096), (768, 3072), (11008, 4096), (50257, 768))],
        *[(96, 24, bfloat16), (4, 4096, bfloat16), (2048, 2048, np.float64)],
    ],
    ids=str,
)
def test_one_weight_needs_at_most_eight_kernels(arch, n, k, dtype):
    x, weight, bias = (blank(shape, dtype) for shape in ((8192, k), (n, k), n))
    with planning(arch) as plans:
        for rows in (*range(1, 130), *range(130, 8193, 29)):
            tc.linear(x[:rows], weight, bias)
    assert 2 <= len({launch.kernel for plan in plans for launch in plan.launches}) <= 8


@pytest.mark.parametrize(("n", "k"), [(1280, 5120), (768, 3072), (2560, 2560)])
def test_no_number_of_rows_is_estimated_to_lose_a_fifth_by_sharing_kernels(n, k):
    x, weight = blank((64, k), bfloat16), blank((n, k), bfloat16)
    with mock.patch.object(_planner, "_menu", wraps=_planner._menu) as menu:
        _select._table.cache_clear()
        plan_of("sm_90", tc.linear, x, weight)
    product, device = menu.call_args.args
    for rows in {row_bucket(rows) for rows in range(1, 8193)}:
        asked = product.with_rows(rows), device, "auto", None
        shared, own = _planner.Product.quickest_in_bucket(*asked), _planner.Product.quickest(*asked)
        assert shared.microseconds < 1.25 * own.microseconds, rows


@pytest.mark.parametrize("name", ["linear", "attention", "conv2d"])
def test_a_choice_does_not_depend_on_earlier_calls(name):
    def plans_in_order(sizes):
        _select._table.cache_clear()
        _planner._menu.cache_clear()
        with planning("sm_90") as plans:
            for size in sizes:
                CALLS[name](size, 40)
        return dict(zip(sizes, plans, strict=True))

    sizes = range(3, 2000, 37)
    assert plans_in_order(sizes) == plans_in_order(sizes[::-1])


@pytest.mark.archs("sm_90")
def test_warmup_launches_nothing_and_leaves_nothing_to_compile(backend):
    # No cache has seen this expression.
    epilogue = tc.Epilogue(f"acc + 0 * {int.from_bytes(os.urandom(3))}")
    n, most = (16, 20) if backend.simulated else (4096, 8192)
    x, weight = random((most, 64), np.float16), random((n, 64), np.float16, seed=1)
    arrays, out = (backend.put(x), backend.put(weight)), backend.poisoned((most, n), np.float16)

    def call(rows):
        tc.linear(arrays[0][:rows], arrays[1], epilogue=epilogue, out=out[:rows])

    with tc.trace() as launches:
        tc.warmup(call, range(1, most + 1))
    assert not launches and np.isnan(backend.get(out)).all()
    with tc.trace() as launches:
        for rows in range(1, most + 1):
            call(rows)
    assert len(launches) >= most and not any(launch.compiled for launch in launches)
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    assert_close(backend.get(out), x @ weight.T, 2.0**-20 * (abs(x) @ abs(weight.T)))


def test_warmup_reports_misuse(backend):
    x = backend.put(random((4, 8), np.float16))
    with pytest.raises(TypeError, match="function is a"):
        tc.warmup(x, range(3))
    with pytest.raises(ValueError, match="inner sizes"):
        tc.warmup(lambda rows: tc.gemm(x[:rows], x), range(1, 3))
    assert_close(backend.get(tc.add(x, x)), 2 * backend.get(x).astype(np.float64))
