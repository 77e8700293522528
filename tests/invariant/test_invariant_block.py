"""Which calls tc.batch_invariant() reaches."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from invariant_support import assert_same_bits
from support.arrays import random
from support.backend import bfloat16
from support.planning import blank, plan_of, planning

import tensorcraft as tc
from tensorcraft.core._op import OPS

ROOT = Path(__file__).parents[2]
X, WEIGHT = random((1, 2048), bfloat16), random((72, 2048), bfloat16, 1)


def is_in_order(launches):
    (launch,) = (x for x in launches if x.version)
    is_whole = launch.config.split_k == 1 and launch.config.cluster_k in (None, 1)
    return is_whole and launch.version != "sliced_k"


def ran_in_order(function, *arrays):
    with tc.trace() as launches:
        function(*arrays)
    return is_in_order(launches)


def test_remembered_plans_stay_apart(backend):
    arrays = backend.put(X), backend.put(WEIGHT)
    for _ in range(2):
        assert not ran_in_order(tc.linear, *arrays)
        with tc.batch_invariant():
            with tc.batch_invariant():
                assert ran_in_order(tc.linear, *arrays)
            assert ran_in_order(tc.linear, *arrays)


def test_it_nests_with_the_other_blocks(tmp_path):
    (tmp_path / "gemm").mkdir()
    (tmp_path / "gemm/naive.cuh").write_text((ROOT / "kernels/gemm/naive.cuh").read_text() + "\n")
    with tc.batch_invariant(), tc.simulate("sm_80"):
        assert ran_in_order(tc.linear, X, WEIGHT)
    blocks = [tc.batch_invariant, lambda: tc.override_kernels(tmp_path)]
    for outer, inner in blocks, blocks[::-1]:
        with outer(), inner():
            launches = plan_of("sm_80", tc.linear, X, WEIGHT).launches
        assert is_in_order(launches) and launches[0].kernel.headers


def test_it_belongs_to_one_thread():
    def planned():
        return is_in_order(plan_of("sm_90", tc.linear, X, WEIGHT).launches)

    with tc.batch_invariant(), ThreadPoolExecutor(1) as pool:
        assert planned() and not pool.submit(planned).result()


def test_it_may_be_entered_inside_warmup_and_vjp(backend):
    arrays, function = (backend.put(X), backend.put(WEIGHT)), tc.batch_invariant()(tc.linear)
    assert ran_in_order(tc.vjp, function, *arrays)
    with tc.trace() as launches:
        tc.warmup(lambda _: function(*arrays), [0])
    assert not launches


def test_other_operations_keep_their_plans():
    arrays = blank((2, 8, 16, 16), "float16"), blank((8, 8, 3, 3), "float16")
    usual = plan_of("sm_90", tc.conv2d, *arrays)
    with tc.batch_invariant():
        assert plan_of("sm_90", tc.conv2d, *arrays) == usual


def test_tuned_winners_are_not_used(tmp_path, monkeypatch):
    stored = (ROOT / "tests/tuning/format-1.json").read_text()
    a, b = blank((256, 512), "float16"), blank((384, 512), "float16")

    def config():
        return plan_of("sm_90", tc.linear, a, b, b[0, :384], activation="gelu").launches[0].config

    untuned, in_mode = config(), tc.batch_invariant()(config)()
    (tmp_path / "tuned.json").write_text(stored)
    monkeypatch.setenv("TENSORCRAFT_TUNING", str(tmp_path / "tuned.json"))
    assert config() != untuned
    with tc.batch_invariant():
        assert config() == in_mode
        with planning("sm_90"), pytest.raises(ValueError, match="outside the block"):
            tc.tune(lambda: tc.linear(a, b))


@pytest.mark.gpu
def test_a_graph_keeps_the_mode_of_its_capture(backend):
    import cupy

    x, weight = backend.put(random((300, 2048), bfloat16)), backend.put(WEIGHT)
    out, stream = backend.poisoned((1, 72), "float32"), cupy.cuda.Stream()
    with tc.batch_invariant(), stream:
        want = tc.linear(x, weight, out_dtype="float32")
        tc.warmup(lambda _: tc.linear(x[:1], weight, out=out), [0])
        stream.begin_capture()
        tc.linear(x[:1], weight, out=out)
        graph = stream.end_capture()
    graph.launch(stream)
    stream.synchronize()
    assert_same_bits(backend.get(out), backend.get(want)[:1])


@pytest.mark.long
def test_pytorch(backend):
    import torch

    device = "cpu" if backend.simulated else "cuda"
    x, weight = (torch.randn(n, 2048, device=device).bfloat16() for n in (1, 72))
    torch.compiler.reset()
    compiled = torch.compile(lambda x: tc.linear(x, weight), backend="aot_eager", fullgraph=True)
    trained = weight.clone().requires_grad_()
    for function in compiled, lambda x: tc.linear(x, weight), lambda x: tc.linear(x, trained):
        for _ in range(3):  # the later calls take shortcuts
            assert not ran_in_order(function, x)
            with tc.batch_invariant():
                assert ran_in_order(function, x)

    def entering(x):
        with tc.batch_invariant():
            return tc.linear(x + 1, weight) + 1

    assert ran_in_order(torch.compile(entering, backend="aot_eager"), x)

    with tc.batch_invariant():
        y = tc.linear(x, trained)
    y.backward(torch.ones_like(y))
    torch.testing.assert_close(trained.grad, x.expand(72, -1))


def test_the_page_runs_and_names_every_operation():
    page = (ROOT / "docs" / "batch-invariance.md").read_text(encoding="utf-8")
    with tc.simulate("sm_90"):
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    promised = page.partition("## Outside the promise")[0]
    for name, op in OPS.items():
        if hasattr(tc, name):
            assert (f"`{name}`" in promised) == op.can_be_invariant, name


@pytest.mark.long
def test_the_benchmark_s_cases():
    from bench import measure
    from bench.groups import batch_invariant as group
    from bench.results import CaseResult

    cases = group.linear_case(1, 72, 2048), group.row_case("softmax", 3, 101)
    for case in map(group.against_default, cases):
        result = CaseResult(case.name)
        with tc.simulate("sm_90"):
            calls = measure.checked_calls(case, inputs := case.make_inputs("cpu"), result)
            assert result.failures == [] and calls.keys() == {"ours", "default"}
            if len(inputs) == 2:
                assert ran_in_order(calls["ours"], *inputs)
                assert not ran_in_order(calls["default"], *inputs)
