import functools

import numpy as np
import pytest
import torch
from support.backend import HAS_GPU, bfloat16
from support.planning import blank, compile_launch, main_loop_spills, plan_of, planning
from torch.nn import functional
from training_support import assert_as_accurate, normal, trained

import tensorcraft as tc

hopper, long = pytest.mark.archs("sm_90"), pytest.mark.long
pytestmark = [] if HAS_GPU else hopper
ACTIVATIONS = {
    "silu": functional.silu,
    "relu": functional.relu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
}


def theirs(x, gate_weight, up_weight, activation="silu"):
    return ACTIVATIONS[activation](x @ gate_weight.T) * (x @ up_weight.T)


def operands(backend, rows, n, k, dtype=torch.bfloat16):
    weights = (normal(backend, (n, k), dtype, seed, max(k, 1) ** -0.5) for seed in (1, 2))
    return [normal(backend, (*rows, k), dtype, 0), *weights]


def compare(inputs, activation="silu", version="auto"):
    ours = functools.partial(tc.gated_linear, activation=activation, version=version)
    assert_as_accurate(ours, functools.partial(theirs, activation=activation), inputs)


@long
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("version", ["wgmma", "separate"])
def test_training(backend, version):
    compare(operands(backend, (3, 45), 104, 72), version=version)


@long
@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 8, 8), (128, 96, 64), (257, 200, 392), (20, 96 * 135 + 8, 16)]
)
def test_the_fused_kernel_around_its_tiles(backend, m, n, k):
    """The last has more tiles than two for each cluster."""
    x, gate, up = (each.detach() for each in operands(backend, (m,), n, k, torch.float16))
    room = torch.full((m + 1, n + 8), torch.nan, dtype=x.dtype, device=x.device)
    tc.gated_linear(x, gate, up, activation="gelu_tanh", version="wgmma", out=room[:m, :n])
    want = theirs(x.double(), gate.double(), up.double(), "gelu_tanh")
    torch.testing.assert_close(room[:m, :n].double(), want, rtol=2**-10, atol=1e-5)
    assert room[m].isnan().all() and room[:, n:].isnan().all()


@long
@pytest.mark.parametrize(("rows", "n", "k"), [((), 24, 16), ((0,), 24, 16), ((5,), 24, 0)])
def test_a_vector_and_empty_axes(backend, rows, n, k):
    compare(operands(backend, rows, n, k), "relu")


@long
def test_compiled(backend):
    inputs = operands(backend, (3, 45), 104, 72)
    compiled = torch.compile(lambda *x: tc.gated_linear(*x), fullgraph=True, backend="aot_eager")
    got, want = (trained(f, inputs) for f in (compiled, tc.gated_linear))
    torch.testing.assert_close(got, want, rtol=0, atol=0)


@long
def test_a_second_derivative_raises(backend):
    x, gate, up = operands(backend, (3, 45), 104, 72)
    (dx,) = torch.autograd.grad(tc.gated_linear(x, gate, up).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match=r"gated_linear .* gradients of gradients"):
        torch.autograd.grad(dx.sum(), x)


@pytest.mark.gpu
def test_many_waves(backend):
    compare(operands(backend, (4, 1000), 8192, 1024))


@pytest.mark.parametrize(
    ("arch", "m", "is_fused"), [("sm_90", 8192, True), ("sm_90", 16, False), ("sm_80", 8192, False)]
)
def test_only_large_products_on_hopper_are_fused(arch, m, is_fused):
    weight = blank((8192, 2048), bfloat16)
    plan = plan_of(arch, tc.gated_linear, blank((m, 2048), bfloat16), weight, weight)
    assert (plan.launches[0].kernel.name == "gated_linear") == is_fused


@long
@pytest.mark.parametrize("activation", ["silu", "gelu_tanh"])
def test_the_fused_main_loop_has_no_spills(activation):
    x = blank((8192, 2048), bfloat16)
    with planning("sm_90") as plans:
        tc.vjp(tc.gated_linear, x, x[:], x[:], activation=activation)
    assert main_loop_spills(compile_launch("sm_90", *plans[0].launches)) == []


X = np.ones((4, 8), "f4")


@pytest.mark.parametrize(
    ("error", "message", "misuse"),
    [
        (ValueError, "of one shape", lambda: tc.gated_linear(X, X, X[:2])),
        (ValueError, "last axes", lambda: tc.gated_linear(X.T, X, X)),
        (TypeError, "up_weight is float16", lambda: tc.gated_linear(X, X, X.astype("f2"))),
        (ValueError, "activation is None", lambda: tc.gated_linear(X, X, X, activation=None)),
        (ValueError, "version is 'mma'", lambda: tc.gated_linear(X, X, X, version="mma")),
        (tc.ConfigError, "not float32", lambda: tc.gated_linear(X, X, X, version="wgmma")),
    ],
)
def test_misuse(error, message, misuse):
    with planning("sm_90"), pytest.raises(error, match=message):
        misuse()
