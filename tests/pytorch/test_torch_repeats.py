"""A repeated call finds its plan by a shortcut, which no call that differs may take."""

import contextlib
from unittest import mock

import pytest
import torch
import torch.autograd.forward_ad as forward_ad

import tensorcraft as tc
from tensorcraft.core import _shortcuts
from tensorcraft.runtime._settings import current_settings
from tensorcraft.runtime._torch_arrays import TorchLibrary

pytestmark = pytest.mark.archs("sm_90")


@pytest.fixture
def normal(backend, monkeypatch):
    monkeypatch.setattr(current_settings(), "shortcuts", {})
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device="cpu" if backend.simulated else "cuda")


def repeat(function, *arguments):
    """Calls until the shortcut is taken."""
    function(*arguments)
    function(*arguments)
    with mock.patch.object(TorchLibrary, "describe", side_effect=AssertionError):
        return function(*arguments)


LIKE_8_BY_8 = {
    "other values": lambda normal: normal(8, 8),
    "transposed": lambda normal: normal(8, 8).T,
    "sliced": lambda normal: normal(8, 12)[:, :8],
    "broadcast": lambda normal: normal(8).expand(8, 8),
    "misaligned": lambda normal: normal(65)[1:].view(8, 8),
    "another shape": lambda normal: normal(8, 1, 8),
    "another dtype": lambda normal: normal(8, 8).double(),
    "a parameter": lambda normal: torch.nn.Parameter(normal(8, 8), requires_grad=False),
}


@pytest.mark.parametrize("kind", LIKE_8_BY_8)
def test_a_tensor_of_the_same_size_gets_its_own_plan(normal, kind):
    a, b, other = normal(8, 8), normal(8, 8), LIKE_8_BY_8[kind](normal)
    assert torch.equal(repeat(tc.subtract, a, b), a - b)
    for x, y in [(a, other), (other, a), (a, a), (a, b)] * 3:
        got = tc.subtract(x, y)
        assert got.dtype == (x - y).dtype and torch.equal(got, x - y)


def test_an_aligned_tensor_does_not_get_a_misaligned_ones_plan(normal):
    x, shifted = normal(8, 8), normal(65)[1:].view(8, 8)
    for _ in range(3):
        tc.softmax(shifted)
    assert not current_settings().shortcuts
    torch.testing.assert_close(tc.softmax(x), x.double().softmax(-1).float())


def test_other_options_get_their_own_plan(normal):
    a, b = normal(8, 8), normal(8, 8)
    repeat(tc.add, a, b)
    assert torch.equal(tc.subtract(a, b), a - b)
    q, k, v = normal(3, 1, 1, 4, 8)
    repeat(tc.attention, q, k, v)
    assert tc.attention(q, k, v, return_lse=True)[1].shape == (1, 1, 4)


def test_other_settings_get_their_own_plan(normal, backend, monkeypatch):
    a, b = normal(2, 64, 64).half()
    repeat(lambda: tc.gemm(a, b, version="wgmma"))
    monkeypatch.setenv("TENSORCRAFT_ARCH", "sm_80")
    older = tc.simulate("sm_80") if backend.simulated else contextlib.nullcontext()
    with older, pytest.raises(tc.ConfigError, match="sm_80"):
        tc.gemm(a, b, version="wgmma")


def test_what_was_refused_still_is(normal):
    a, b = normal(8, 8), normal(8, 8)
    repeat(tc.add, a, b)
    with pytest.raises(ValueError, match="negated"):
        tc.add(a, torch._neg_view(b))
    nested = torch.nested.nested_tensor([b[:3], b[3:]])
    jagged = torch.nested.nested_tensor([b[:3], b[3:]], layout=torch.jagged)
    freed = b.clone()
    freed.untyped_storage().resize_(0)  # as sharded training does between steps
    for other in (b.to_sparse(), b.to_sparse_csr(), b.to_sparse_bsr(2), nested, jagged, freed):
        with pytest.raises(TypeError, match="not a dense"):
            tc.add(a, other)
    with pytest.raises(TypeError, match="stream is a str"):
        tc.add(a, b, stream="fast")
    with pytest.raises(ValueError, match="meta"):
        tc.add(a, b.to("meta"))
    with pytest.raises(TypeError, match="NumPy"):
        tc.add(a, b.cpu().numpy())
    with forward_ad.dual_level(), pytest.raises(ValueError, match="tangent"):
        tc.add(a, forward_ad.make_dual(b, a))


def test_a_gradient_is_not_lost(normal):
    a, b = normal(8, 8), normal(8, 8)
    repeat(tc.multiply, a, b)
    b.requires_grad_()
    with torch.no_grad():
        repeat(tc.multiply, a, b)
    tc.multiply(a, b).sum().backward()
    assert torch.equal(b.grad, a)


def test_each_training_step_reads_its_own_tensors_and_numbers(normal):
    for step in range(1, 7):
        leaves = [normal(*shape).requires_grad_() for shape in ((3, 24), (24,))]
        seed, eps = normal(3, 24), 0.1 * max(step, 4)
        ours = tc.rms_norm(*leaves, eps=eps)
        x, weight = (leaf.double() for leaf in leaves)
        theirs = torch.nn.functional.rms_norm(x, (24,), weight, eps).float()
        got, want = ((y, *torch.autograd.grad(y, leaves, seed)) for y in (ours, theirs))
        torch.testing.assert_close(got, want)


def test_out_is_still_written(normal):
    a, b, out = normal(8, 8), normal(8, 8), normal(8, 8)
    repeat(tc.add, a, b)
    assert tc.add(a, b, out=out) is out and torch.equal(out, a + b)
    repeat(tc.add_rms_norm, a, b)
    assert tc.add_rms_norm(a, b, out=(None, out.zero_()))[1] is out and torch.equal(out, a + b)


def test_operands_are_told_apart_by_name(normal):
    x, term = normal(4, 64), normal(64)
    repeat(tc.layer_norm, x, term)
    want = torch.nn.functional.layer_norm(x.double(), (64,), None, term.double())
    torch.testing.assert_close(tc.layer_norm(x, None, term), want.float())


def test_autocast_still_casts(normal):
    a, b = normal(16, 16), normal(16, 16)
    for _ in range(3):
        assert tc.gemm(a, b).dtype == torch.float32
    with torch.autocast(a.device.type, torch.bfloat16):
        assert tc.gemm(a, b).dtype == torch.bfloat16


def test_the_shortcuts_are_bounded(normal, monkeypatch):
    monkeypatch.setattr(_shortcuts, "_MAX_HINTS", 3)
    for rows in range(1, 7):
        repeat(tc.relu, normal(rows, 8))
    assert len(current_settings().shortcuts) == 3
    for rows in (1, 2, 4, 8, 16, 32, 64) * 2:
        tc.relu(normal(rows, 64 // rows))
    assert max(map(len, current_settings().shortcuts.values())) == _shortcuts._MAX_GUARDS
