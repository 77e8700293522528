"""Autocast casts our calls' inputs as it does those of PyTorch's operations."""

import pytest
import torch
import torch.nn.functional as F
from torch_support import assert_all_near, device_of, doubled, leaves, random

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")

BF16, F16, F32, F64 = torch.bfloat16, torch.float16, torch.float32, torch.float64
HEADS, IMAGES = [(1, 2, 5, 16)] * 3, [(2, 2, 5, 6), (3, 2, 2, 2), (3,)]


def conv2d(*inputs, **options):
    return tc.conv2d(*inputs, version="naive", **options)


def with_tf32(function):
    return lambda *inputs: function(*inputs, precision="tf32")


CASES = {
    "attention": (tc.attention, F.scaled_dot_product_attention, HEADS, (F32, F32, BF16)),
    "float16 attention": (tc.attention, F.scaled_dot_product_attention, HEADS, (F16,) * 3),
    "float64 attention": (tc.attention, F.scaled_dot_product_attention, HEADS, (F64,) * 3),
    "additive mask": (
        lambda q, k, v, mask: tc.attention(q, k, v, mask=mask),
        F.scaled_dot_product_attention,
        [*HEADS, (5, 5)],
        (F16,) * 4,
    ),
    "conv2d": (conv2d, F.conv2d, IMAGES, (BF16, F32, F32)),
    "float16 conv2d": (conv2d, F.conv2d, IMAGES, (F16,) * 3),
    "tf32 conv2d": (with_tf32(conv2d), F.conv2d, IMAGES, (F32,) * 3),
    "tf32 linear": (with_tf32(tc.linear), F.linear, [(5, 7), (3, 7)], (F32, F32)),
    "tf32 linear of bfloat16": (with_tf32(tc.linear), F.linear, [(5, 7), (3, 7)], (BF16, BF16)),
}


@pytest.mark.parametrize("name", CASES)
def test_casts(backend, name):
    ours, theirs, shapes, dtypes = CASES[name]
    inputs = [x.to(dtype) for x, dtype in zip(random(backend, *shapes), dtypes)]
    torch.compiler.reset()
    compiled = torch.compile(lambda *inputs: ours(*inputs), fullgraph=True, backend="aot_eager")
    want = theirs(*doubled(inputs))
    with torch.autocast(device_of(backend), BF16):
        dtype = theirs(*inputs).dtype
        for run in ours, ours, ours, compiled:
            got = run(*inputs)
            assert got.dtype == dtype
            assert_all_near(got, want, 2e-2)


@pytest.mark.parametrize("name", ["linear_cross_entropy", "gated_linear", "attention"])
def test_vjp_gives_what_backward_gives(backend, name):
    """The float16 loss scales its sums up, and its gradient must know to scale them back."""
    device, operation = device_of(backend), getattr(tc, name)
    shapes = {"attention": HEADS, "gated_linear": [(5, 8), (16, 8), (16, 8)]}
    inputs = leaves(backend, *shapes.get(name, [(5, 8), (16, 8)]))
    target = [] if name in shapes else [torch.arange(5, device=device)]
    with torch.autocast(device, F16):
        y, pullback = tc.vjp(operation, *(x.detach() for x in inputs), *target)
        want = torch.autograd.grad(operation(*inputs, *target).sum(), inputs)
    got = pullback(torch.ones_like(y))[: len(inputs)]
    assert [x.dtype for x in got] == [F32] * len(inputs)
    assert_all_near(got, want, 1e-3)


@pytest.mark.parametrize("name", ["attention", "conv2d"])
def test_a_shortcut_holds_for_one_dtype_of_autocast(backend, name):
    ours, theirs, shapes, _ = CASES[name]
    inputs, device = random(backend, *shapes, dtype=BF16), device_of(backend)
    torch.compiler.reset()
    both = torch.compile(lambda *x: (ours(*x), theirs(*x)), fullgraph=True, backend="aot_eager")
    for target in (None, BF16, F16, None, BF16):
        with torch.autocast(device, target or BF16, enabled=target is not None):
            assert [ours(*inputs).dtype for _ in range(3)] == [target or BF16] * 3
            # PyTorch 2.6 does not trace again when only autocast's dtype has changed.
            got, want = both(*inputs)
            assert got.dtype == want.dtype


def test_a_compiled_call_leaves_no_shortcut_past_a_cast(backend):
    x, w = random(backend, (5, 7), (3, 7))

    def exact(x, w):
        with torch.autocast(device_of(backend), enabled=False):
            return tc.linear(x, w)

    compiled = torch.compile(exact, fullgraph=True, backend="aot_eager")
    with torch.autocast(device_of(backend), BF16):
        assert [compiled(x, w).dtype for _ in range(3)] == [F32] * 3
        assert tc.linear(x, w).dtype == BF16


@pytest.mark.parametrize("compiles", [False, True])
def test_backward_inside_the_block_keeps_float32(backend, compiles):
    def exact(x, w, b):
        with torch.autocast(device_of(backend), enabled=False):
            return tc.layer_norm(tc.linear(x, w, b, activation="silu"), b, b)

    inputs = leaves(backend, (5, 7), (7, 7), (7,))
    x, w, b = doubled(inputs)
    want = F.layer_norm(F.silu(F.linear(x, w, b)), (7,), b, b)
    run = torch.compile(exact, fullgraph=True, backend="aot_eager") if compiles else exact
    with torch.autocast(device_of(backend), BF16):
        got = torch.autograd.grad(run(*inputs), inputs, want.detach().cos().float())
    assert_all_near(got, torch.autograd.grad(want, inputs, want.detach().cos()))


def test_backward_inside_the_block_goes_through_the_casts(backend):
    inputs = leaves(backend, (5, 7), (3, 7), (3,))
    with torch.autocast(device_of(backend), BF16):
        got = torch.autograd.grad(tc.linear(*inputs).float().pow(2).sum(), inputs)
    assert [g.dtype for g in got] == [F32] * 3
    assert_all_near(got, torch.autograd.grad(F.linear(*doubled(inputs)).pow(2).sum(), inputs), 2e-2)


@pytest.mark.gpu
def test_casts_go_on_the_given_stream():
    x, w = torch.zeros(64, 64, device="cuda"), torch.eye(64, device="cuda")
    side = torch.cuda.Stream()
    for value in (1.0, 2.0, 3.0):  # only the first call compiles, which outlasts the sleep
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(200_000_000)
            x.fill_(value)
        with torch.autocast("cuda", BF16):
            y = tc.gemm(x, w, stream=side)
        side.synchronize()
        assert y.dtype == BF16 and bool((y == value).all())
