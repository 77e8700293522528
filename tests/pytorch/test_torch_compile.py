"""Gradients and autocast under torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from torch_support import assert_near, check, device_of, leaves

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")


def block(x, w, b):
    y = tc.layer_norm(tc.linear(x, w, b, activation="relu"), b, b)
    return tc.softmax(tc.leaky_relu(y, 0.3))


def reference(x, w, b):
    y = F.layer_norm(F.relu(F.linear(x, w, b)), b.shape, b, b)
    return F.softmax(F.leaky_relu(y, 0.3), -1)


def test_one_graph_for_changing_shapes(backend):
    compiled = torch.compile(block, fullgraph=True, backend="aot_eager")
    for rows in (5, 9):
        check(compiled, reference, leaves(backend, (rows, 7), (7, 7), (7,)))


def test_a_number_may_change(backend):
    (x,) = leaves(backend, (5, 7))
    compiled = torch.compile(tc.multiply, fullgraph=True, backend="aot_eager")
    for factor in (2.0, 3.0):
        assert_near(compiled(x, factor), x * factor, 0)


def test_out_for_one_of_two_results(backend):
    x = leaves(backend, (5, 7))[0].detach()

    def normalize(x, y):
        return tc.add_rms_norm(x + 1, x, out=(y, None))[1] * 2

    compiled = torch.compile(normalize, fullgraph=True, backend="aot_eager")
    assert_near(compiled(x, torch.empty_like(x)), (x + 1 + x) * 2, 0)


@pytest.mark.parametrize("compiles", [False, True])
def test_autocast(backend, compiles):
    def mixed(x, w):
        with torch.autocast(device_of(backend), torch.bfloat16):
            return tc.linear(x, w)

    run = torch.compile(mixed, fullgraph=True, backend="aot_eager") if compiles else mixed
    inputs = leaves(backend, (5, 7), (3, 7))
    got, want = run(*inputs), F.linear(*inputs)
    assert got.dtype == torch.bfloat16
    gradients = (torch.autograd.grad(y, inputs, torch.ones_like(y)) for y in (got, want))
    for mine, theirs in (got, want), *zip(*gradients):
        assert_near(mine, theirs, 2e-2)


def test_autocast_with_no_gradient(backend):
    x, w = (t.detach() for t in leaves(backend, (5, 7), (3, 7)))
    assert tc.linear(x, w).dtype == torch.float32  # its plan is now cached
    with torch.autocast(device_of(backend), torch.bfloat16):
        assert tc.linear(x, w).dtype == tc.linear(x.bfloat16(), w).dtype == torch.bfloat16
        assert_near(tc.linear(x, w, out=x.new_empty(5, 3)), x.double() @ w.double().T, 1e-6)
        assert_near(tc.add_rms_norm(x.bfloat16(), x)[1], x.bfloat16() + x, 0)


def test_attention_and_expressions_compile(backend):
    def attend(q):
        y, lse = tc.attention(q, q, q, causal=True, scale=0.3, window=(2, 0), return_lse=True)
        return y, lse, tc.elementwise("x > s", x=y, s=0.1)

    q = leaves(backend, (1, 2, 5, 16))[0].detach()
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(q), attend(q))
