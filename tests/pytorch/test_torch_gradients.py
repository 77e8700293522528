"""Gradients through the tc.* calls."""

import pytest
import torch
import torch.nn.functional as F
from support.arrays import Foreign
from torch_support import check, leaves

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")


@pytest.mark.parametrize(
    ("a", "b", "layout"),
    [
        ((5, 7), (7, 3), "strided"),
        ((2, 5, 7), (7, 3), "expanded"),
        ((2, 1, 5, 7), (3, 7, 3), "dense"),
        ((7,), (2, 7, 3), "dense"),
        ((2, 5, 7), (7,), "dense"),
        ((7,), (7,), "dense"),
        ((0, 7), (7, 3), "dense"),
    ],
)
def test_matmul(backend, a, b, layout):
    check(tc.matmul, torch.matmul, leaves(backend, a, b), layout)


def test_gemm_with_every_term(backend):
    check(
        lambda a, b, c, bias: tc.gemm(a, b, c, alpha=0.5, beta=-2, bias=bias, activation="silu"),
        lambda a, b, c, bias: F.silu(0.5 * a @ b - 2 * c + bias),
        leaves(backend, (2, 5, 7), (7, 3), (5, 1), (3,)),
    )


@pytest.mark.parametrize(("name", "dtype"), [("relu", torch.float32), ("gelu", torch.bfloat16)])
def test_linear(backend, name, dtype):
    check(
        lambda *inputs: tc.linear(*inputs, activation=name),
        lambda *inputs: getattr(F, name)(F.linear(*inputs)),
        leaves(backend, (2, 5, 7), (3, 7), (3,), dtype=dtype),
    )


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tc.relu, F.relu),
        (tc.silu, F.silu),
        (tc.sigmoid, F.sigmoid),
        (tc.tanh, F.tanh),
        (tc.gelu, F.gelu),
        (lambda x: tc.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh")),
        (lambda x: tc.leaky_relu(x, 0.3), lambda x: F.leaky_relu(x, 0.3)),
        (lambda x: tc.divide(2, x), lambda x: 2 / x),
    ],
)
def test_functions(backend, ours, theirs):
    check(ours, theirs, leaves(backend, (5, 7)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tc.add, torch.add),
        (tc.subtract, torch.subtract),
        (tc.multiply, torch.multiply),
        (tc.divide, torch.divide),
        (tc.swiglu, lambda gate, up: F.silu(gate) * up),
    ],
)
def test_broadcast_operands(backend, ours, theirs):
    check(ours, theirs, leaves(backend, (5, 7), (7,)), "expanded")


@pytest.mark.parametrize(("name", "axis"), [("softmax", -1), ("log_softmax", 1)])
def test_softmax(backend, name, axis):
    ours, theirs = getattr(tc, name), getattr(torch, name)
    check(lambda x: ours(x, axis), lambda x: theirs(x, axis), leaves(backend, (2, 5, 7)), "strided")


def test_norms(backend):
    x, residual, weight, bias = leaves(backend, (2, 5, 7), (5, 7), (7,), (7,))
    check(tc.layer_norm, lambda x, w, b: F.layer_norm(x, (7,), w, b), [x, weight, bias])
    check(lambda x: tc.rms_norm(x, eps=0.5), lambda x: F.rms_norm(x, (7,), eps=0.5), [x])
    check(
        tc.add_layer_norm,
        lambda x, r, w, b: (F.layer_norm(x + r, (7,), w, b), x + r),
        [x, residual, weight, bias],
    )
    check(
        lambda *inputs: tc.add_rms_norm(*inputs)[0],
        lambda x, r, w: F.rms_norm(x + r, (7,), w, 1e-6),
        [x, residual, weight],
    )


def test_rope(backend):
    x, angles = leaves(backend, (2, 2, 3, 7), (5, 3))
    cos, sin = angles.detach().cos(), angles.detach().sin()
    positions = torch.tensor([4, 0, 2], device=x.device)

    def rotated(x):
        a, b, c, s = x[..., 0:6:2], x[..., 1:6:2], cos[positions], sin[positions]
        pairs = torch.stack([a * c - b * s, b * c + a * s], -1)
        return torch.cat([pairs.flatten(-2), x[..., 6:]], -1)

    check(lambda x: tc.rope(x, cos, sin, interleaved=True, positions=positions), rotated, [x])
    with pytest.raises(ValueError, match="cos requires a gradient"):
        tc.rope(x, angles, sin)


def test_calls_without_a_gradient_raise(backend):
    x, q = leaves(backend, (7, 7), (1, 1, 4, 16))
    for refused in (
        lambda: tc.relu(x, out=torch.empty_like(x)),
        lambda: tc.relu(x.detach(), out=x),
        lambda: tc.reduce("sum(x * x)", x=x),
        lambda: tc.gemm(x, x, scale_a=2.0),
        lambda: tc.attention(q, q, q, out=torch.empty_like(q)),
    ):
        with pytest.raises(ValueError, match="requires a gradient"):
            refused()


def test_misuse_raises_as_it_does_without_a_gradient(backend):
    a, b = leaves(backend, (5, 7), (5, 3))
    with pytest.raises(ValueError, match="inner sizes"):
        tc.gemm(a, b)
    with pytest.raises(ValueError, match="do not broadcast"):
        tc.add(a, b)


def test_a_second_derivative_raises(backend):
    (x,) = leaves(backend, (5, 7))
    (slope,) = torch.autograd.grad(tc.tanh(x), x, torch.ones_like(x), create_graph=True)
    with pytest.raises(RuntimeError, match="gradients of gradients"):
        slope.sum().backward()


def test_an_operand_of_another_library_is_blamed_and_not_the_gradient(backend):
    x, y = leaves(backend, (5, 7), (5, 7))
    with pytest.raises(TypeError, match="one library"):
        tc.linear(x, y.detach().cpu().numpy())


def test_vjp_refuses_a_grad_of_another_library(backend):
    x, y = (x.detach() for x in leaves(backend, (5, 7), (5, 7)))
    for grad in x.cpu().numpy(), Foreign(x):
        with pytest.raises(TypeError, match="one library"):
            tc.vjp(tc.add, x, y)[1](grad)
