"""make_fx, torch.export and torch.jit.trace. A graph is always run on other values."""

import pytest
import torch
import torch.nn.functional as F
from support.processes import run_python
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch_support import assert_all_near, device_of, doubled, leaves, operators_in, random

import tensorcraft as tc
from tensorcraft.torch import LayerNorm, Linear, RMSNorm

pytestmark = pytest.mark.archs("sm_90")

TRACERS = {
    "real": {},
    "fake": {"tracing_mode": "fake"},
    "symbolic": {"tracing_mode": "symbolic"},
    "pre_dispatch": {"pre_dispatch": True},
}


def block(x, w, b):
    return tc.softmax(tc.layer_norm(tc.linear(x, w, b, activation="silu"), b, b))


def reference(x, w, b):
    return F.softmax(F.layer_norm(F.silu(F.linear(x, w, b)), b.shape, b, b), -1)


@pytest.mark.parametrize("tracer", TRACERS)
def test_make_fx(backend, tracer):
    inputs = random(backend, (5, 7), (7, 7), (7,))
    for _ in range(3):  # the tracer must see a call that has a shortcut
        block(*inputs)
    graph = make_fx(block, **TRACERS[tracer])(*inputs)
    assert operators_in(graph.graph) == ["gemm", "layer_norm", "softmax"]
    others = [-x for x in random(backend, (9 if tracer == "symbolic" else 5, 7), (7, 7), (7,))]
    assert_all_near(graph(*others), reference(*doubled(others)))


@pytest.mark.parametrize("tracer", ["real", "symbolic"])
def test_make_fx_of_gradients(backend, tracer):
    def gradients(f):
        return lambda *inputs: torch.autograd.grad(f(*inputs).pow(2).sum(), inputs)

    graph = make_fx(gradients(block), **TRACERS[tracer])(*leaves(backend, (2, 5, 7), (7, 7), (7,)))
    others = leaves(backend, (2, 9 if tracer == "symbolic" else 5, 7), (7, 7), (7,))
    with torch.no_grad():
        got = graph(*[-x for x in others])
    assert_all_near(got, gradients(reference)(*doubled([-x for x in others])))


@pytest.mark.parametrize("tracer", TRACERS)
def test_make_fx_records_writes(backend, tracer):
    def write(x, out, total):
        tc.relu(x, out=out)
        return tc.add_rms_norm(x, out, out=(None, total))[0]

    x, out, total = random(backend, (5, 7), (5, 7), (5, 7))
    graph = make_fx(write, **TRACERS[tracer])(x, out.clone(), total.clone())
    got, want = graph(-x, out, total), (-x).relu() - x
    assert_all_near((got, out, total), (F.rms_norm(want, (7,), eps=1e-6), (-x).relu(), want))


def test_a_number_may_come_from_a_symbolic_size(backend):
    def scaled(x):
        return tc.divide(x, x.shape[0]), tc.multiply(x, x.shape[0] ** -0.5)

    graph = make_fx(scaled, tracing_mode="symbolic")(*random(backend, (5, 7)))
    (x,) = random(backend, (9, 7))
    assert_all_near(graph(x), (x / 9, x / 3))


def test_calls_that_a_tracer_cannot_record_raise(backend):
    x, w = random(backend, (5, 64), (16, 64), dtype=torch.float16)
    pruned = tc.prune(w)
    with pytest.raises(TypeError, match=r"cannot record.*pruned"):
        make_fx(lambda x: tc.linear(x, pruned))(x)
    with pytest.raises(TypeError, match=r"cannot record.*stream="):
        make_fx(lambda x: tc.relu(x, stream=0))(x)


@pytest.mark.parametrize("tracer", ["real", "pre_dispatch"])
def test_a_sparse_product_is_not_kept_as_a_constant(backend, tracer):
    dense, x = random(backend, (5, 7), (7,))
    matrix = tc.SparseMatrix(dense.relu().to_sparse_csr())
    graph = make_fx(lambda x: tc.spmv(matrix, x), **TRACERS[tracer])(x)
    assert_all_near(graph(-x), dense.relu().double() @ -x.double())


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("needs_gradient", [False, True])
def test_jit_trace_is_refused(backend, needs_gradient):
    x = random(backend, (5, 7))[0].requires_grad_(needs_gradient)
    for _ in range(3):
        tc.relu(x)
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace cannot record"):
        torch.jit.trace(lambda x: tc.relu(x), x)


def models(backend):
    torch.manual_seed(0)
    theirs = nn.Sequential(nn.Linear(7, 7), nn.SiLU(), nn.LayerNorm(7), nn.RMSNorm(7, 1e-6))
    ours = nn.Sequential(
        Linear(7, 7, activation="silu"), nn.Identity(), LayerNorm(7), RMSNorm(7, 1e-6)
    )
    ours.load_state_dict(theirs.state_dict())
    return ours.to(device_of(backend)), theirs.to(device_of(backend), torch.float64)


class Attend(nn.Module):
    def forward(self, q, image):
        config = tc.AttentionConfig(split_kv=1)
        attended = tc.attention(q, q, q, causal=True, scale=0.3, window=(2, None), config=config)
        convolved = tc.conv2d(image, image[:, :, :2, :2], stride=(2, 1), version="naive")
        return attended, convolved, tc.elementwise("x * n + s", x=image, n=2, s=0.5)


def attend(q, image):
    near = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool, device=q.device).tril().triu(-2)
    attended = F.scaled_dot_product_attention(q, q, q, near, scale=0.3)
    return attended, F.conv2d(image, image[:, :, :2, :2], stride=(2, 1)), image * 2 + 0.5


def test_export(backend, tmp_path):
    ours, theirs = models(backend)
    x, other, q, longer, image = random(
        backend, (5, 7), (9, 7), (1, 2, 5, 16), (1, 2, 9, 16), (2, 2, 5, 6)
    )
    length = torch.export.Dim("length", min=3, max=64)
    cases = {
        "modules": (ours, (x,), ({0: length},), (other,), theirs),
        "options": (Attend(), (q, image), ({2: length}, None), (longer, -image), attend),
    }
    wanted = {}
    for name, (model, examples, sizes, inputs, function) in cases.items():
        for strict in (False, True):
            torch.compiler.reset()
            program = torch.export.export(model, examples, dynamic_shapes=sizes, strict=strict)
            assert len(operators_in(program.graph)) == 3
            wanted[f"{name}-{strict}"] = want = function(*doubled(inputs))
            assert_all_near(program.module()(*inputs), want)
            assert_all_near(program.run_decompositions().module()(*inputs), want)
            torch.export.save(program, tmp_path / f"{name}-{strict}.pt2")
            torch.save(inputs, tmp_path / f"{name}-{strict}.inputs")

    script = f"""
import pathlib, torch, tensorcraft.torch
for path in pathlib.Path({str(tmp_path)!r}).glob("*.pt2"):
    inputs = torch.load(path.with_suffix(".inputs"))
    torch.save(torch.export.load(path).module()(*inputs), path.with_suffix(".results"))
"""
    run_python(script, TENSORCRAFT_SIMULATE="sm_90" if backend.simulated else "")
    for name, want in wanted.items():
        assert_all_near(torch.load(tmp_path / f"{name}.results"), want)


def test_an_exported_module_trains(backend):
    (ours, theirs), (x,) = models(backend), random(backend, (5, 7))
    exported = torch.export.export(ours, (x,), strict=False).module()
    got = torch.autograd.grad(exported(-x).pow(3).sum(), list(exported.parameters()))
    want = torch.autograd.grad(theirs(-x.double()).pow(3).sum(), list(theirs.parameters()))
    assert_all_near(got, want)
