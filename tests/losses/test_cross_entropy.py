import functools

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from support.backend import HAS_GPU, bfloat16
from support.planning import blank, compile_launch, local_memory_bytes, planning
from training_support import DTYPES, assert_as_accurate, normal, targets, trained

import tensorcraft as tc

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")
long = pytest.mark.long


def theirs(logits, target, **options):
    """As transformers does, it widens the logits first."""
    wide = logits.to(torch.promote_types(logits.dtype, torch.float32))
    loss = torch.nn.functional.cross_entropy(
        wide.reshape(-1, wide.shape[-1]), target.reshape(-1), **options
    )
    return loss.view(target.shape) if loss.ndim else loss


def their_linear(x, weight, bias=None, *, target, softcap=None, chunk_rows=None, **options):
    logits = torch.nn.functional.linear(x, weight, bias)
    return theirs(softcap * torch.tanh(logits / softcap) if softcap else logits, target, **options)


def our_linear(x, weight, bias=None, *, target, **options):
    return tc.linear_cross_entropy(x, weight, target, bias, **options)


def compare(logits, target, **options):
    pair = (functools.partial(f, target=target, **options) for f in (tc.cross_entropy, theirs))
    assert_as_accurate(*pair, [logits])


def compare_linear(inputs, scale=1.0, **options):
    pair = (functools.partial(f, **options) for f in (our_linear, their_linear))
    assert_as_accurate(*pair, inputs, scale)


def layer(backend, dtype, rows=(3, 15), classes=131, features=40):
    shapes = (*rows, features), (classes, features), (classes,)
    return [normal(backend, shape, dtype, i, 0.3 if i else 1) for i, shape in enumerate(shapes)]


# Rows of some lanes, a warp, a block, a cluster, and of blocks that meet in memory.
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("rows", "classes", "dtype", "options"),
    [
        (70, 10, torch.float32, {"label_smoothing": 0.2}),
        pytest.param(9, 1024, torch.float16, {"reduction": "sum"}, marks=long),
        pytest.param(9, 1025, torch.bfloat16, {"reduction": "none"}, marks=long),
        pytest.param(4, 50257, torch.bfloat16, {"label_smoothing": 0.1}, marks=long),
        pytest.param(2, 1200000, torch.float32, {}, marks=long),
    ],
)
def test_against_pytorch(backend, rows, classes, dtype, options):
    logits = normal(backend, (rows, classes), dtype, 0, 3)
    compare(logits, targets(backend, (rows,), classes), **options)


@long
def test_shifted_views_and_another_ignore_index(backend):
    logits = normal(backend, (3, 6, 37), torch.float32, 0)
    target = targets(backend, (3, 6), 37).clamp(min=0)
    compare(logits[:, :-1], target[:, 1:], ignore_index=0)


def test_logits_far_from_zero_keep_their_precision(backend):
    logits = normal(backend, (70, 10), torch.float32, 0) + 1e4
    compare(logits, targets(backend, (70,), 10), reduction="none")


@hypothesis.given(st.lists(st.integers(-3, 12) | st.integers(-(2**63), 2**63 - 1), min_size=70))
@hypothesis.example([-100, 10, -1, 2**32 + 1, 3] * 14)
@hypothesis.settings(max_examples=5)
def test_a_target_outside_the_classes_spoils_only_its_row(backend, values):
    logits = normal(backend, (70, 10), torch.float32, 0)
    target = torch.tensor(values[:70], device=logits.device)
    is_wrong = ((target < 0) | (target >= 10)) & (target != -100)
    got = trained(lambda x: tc.cross_entropy(x, target, reduction="none"), [logits])
    safe = target.masked_fill(is_wrong, 0)
    for mine, want in zip(got, trained(lambda x: theirs(x, safe, reduction="none"), [logits])):
        want[is_wrong] = torch.nan
        torch.testing.assert_close(mine, want, equal_nan=True)


def test_infinities_and_nan_spread_as_in_pytorch(backend):
    logits = normal(backend, (70, 10), torch.float32, 0).detach()
    target = targets(backend, (70,), 10)
    logits[0, 3:], logits[1, 9], logits[3], logits[4, 1] = *[-torch.inf] * 3, torch.inf
    logits[2, 1] = logits[5, 1] = torch.nan
    got, want = (
        trained(functools.partial(f, target=target, reduction="none"), [logits.requires_grad_()])
        for f in (tc.cross_entropy, theirs)
    )
    torch.testing.assert_close(got, want, equal_nan=True)


@long
@pytest.mark.parametrize("rows", [0, 45])
def test_no_row_counts(backend, rows):
    x, weight, bias = layer(backend, torch.float32, (rows,))
    target = torch.full((rows,), -100, device=x.device)
    for loss, *grads in (
        trained(lambda x: tc.cross_entropy(x, target), [x]),
        trained(functools.partial(our_linear, target=target), [x, weight, bias]),
    ):
        assert loss.isnan() and not any(grad.any() for grad in grads)


@long
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.bfloat16, {"chunk_rows": 16}),
        (torch.bfloat16, {"chunk_rows": 16, "reduction": "none"}),
        (torch.float32, {"reduction": "sum", "softcap": 2.0, "label_smoothing": 0.1}),
    ],
)
def test_linear_against_pytorch(backend, dtype, options):
    compare_linear(layer(backend, dtype), target=targets(backend, (3, 15), 131), **options)


@long
@hypothesis.given(st.integers(17, 60), st.integers(1, 3))
@hypothesis.settings(max_examples=8)
def test_sizes_that_change_from_call_to_call(backend, rows, step):
    """Later plans are replayed from earlier ones, with other numbers of chunks."""
    x, weight, _ = layer(backend, torch.bfloat16, (rows * step,))
    compare_linear([x[::step], weight], target=targets(backend, (rows,), 131), chunk_rows=16)


@long
def test_a_loss_scale_saves_float16_gradients_that_were_made_before_it_was_known(backend):
    x, weight, _ = layer(backend, torch.float16, (6,), 20000, 16)
    compare_linear([x, weight], 2.0**14, target=targets(backend, (6,), 20000))


@long
def test_a_frozen_weight_costs_no_product(backend):
    x, weight, _ = layer(backend, torch.bfloat16)
    target = targets(backend, (3, 15), 131)
    with tc.trace() as launches:
        compare_linear([x, weight.detach()], target=target, chunk_rows=16)
    assert sum(launch.kernel.startswith("gemm") for launch in launches) == 2 * 3


@long
def test_compiled_and_under_autocast(backend):
    inputs, target = layer(backend, torch.float32), targets(backend, (3, 15), 131)

    def function(x, weight, bias):
        with torch.autocast(x.device.type, torch.bfloat16):
            first = tc.linear_cross_entropy(x, weight, target, bias, chunk_rows=16)
        return first + tc.cross_entropy(x, target.clamp(max=39))

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    eager = trained(function, inputs)
    torch.testing.assert_close(trained(compiled, inputs), eager, rtol=0, atol=0)
    for _ in range(3):  # later calls take shortcuts
        torch.testing.assert_close(trained(function, inputs), eager, rtol=0, atol=0)


@long
def test_a_second_derivative_raises(backend):
    x, weight, _ = layer(backend, torch.bfloat16)
    loss = tc.linear_cross_entropy(
        x, weight.detach(), targets(backend, (3, 15), 131), chunk_rows=16
    )
    (dx,) = torch.autograd.grad(loss, x, create_graph=True)
    with pytest.raises(RuntimeError, match="gradients of gradients"):
        dx.sum().backward()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_a_vocabulary(backend, dtype):
    x, weight, _ = layer(backend, dtype, (2, 700), 50257, 256)
    target = targets(backend, (2, 700), 50257)
    compare_linear([x, weight], 1024.0, target=target)
    compare((x @ weight.T).detach().requires_grad_(), target, reduction="none")


def llama_head(arch, rows):
    x, weight = blank((rows, 2048), bfloat16), blank((128256, 2048), bfloat16)
    with planning(arch) as plans:
        tc.vjp(tc.linear_cross_entropy, x, weight, blank(rows, np.int64))
    return plans[-1]


@pytest.mark.parametrize("rows", [300, 4096, 8192, 50000])
def test_the_logits_are_never_whole(rows):
    assert max(llama_head("sm_90", rows).scratch_bytes) <= min(2**30, 0.6 * rows * 128256 * 2)


@long
@pytest.mark.parametrize("arch", ["sm_90", "sm_75"])
def test_kernels_compile_without_spills(arch):
    with planning(arch) as plans:
        tc.cross_entropy(blank((8192, 128256), bfloat16), blank(8192, np.int64))
    launches = [*plans[0].launches, *llama_head(arch, 8192).launches]
    for launch in {x.kernel: x for x in launches if x.kernel.name.startswith("loss")}.values():
        assert local_memory_bytes(compile_launch(arch, launch)) == 0, launch.kernel.name


X, WEIGHT, TARGET = np.ones((4, 8), "f4"), np.ones((5, 8), "f4"), np.zeros(4, np.int64)


@pytest.mark.parametrize(
    ("error", "message", "misuse"),
    [
        (TypeError, "int32 or int64", lambda: tc.cross_entropy(X, X)),
        (TypeError, "ignore_index is a", lambda: tc.cross_entropy(X, TARGET, ignore_index=None)),
        (
            TypeError,
            "smoothing is a",
            lambda: tc.cross_entropy(X, TARGET, label_smoothing=X[0, :1]),
        ),
        (
            TypeError,
            "softcap is a",
            lambda: tc.linear_cross_entropy(X, X, TARGET, softcap=X[0, :1]),
        ),
        (ValueError, "softcap is 1e", lambda: tc.linear_cross_entropy(X, X, TARGET, softcap=1e39)),
        (TypeError, "logits is int64", lambda: tc.cross_entropy(TARGET[:, None], TARGET)),
        (ValueError, "without its last axis", lambda: tc.cross_entropy(X.T, TARGET)),
        (ValueError, "one class", lambda: tc.cross_entropy(X[:, :0], TARGET)),
        (ValueError, "reduction is 'max'", lambda: tc.cross_entropy(X, TARGET, reduction="max")),
        (ValueError, "from 0 to 1", lambda: tc.cross_entropy(X, TARGET, label_smoothing=2)),
        (ValueError, "beyond", lambda: tc.cross_entropy(X, TARGET, ignore_index=2**70)),
        (ValueError, "must be .classes, 8", lambda: tc.linear_cross_entropy(X, WEIGHT.T, TARGET)),
        (TypeError, "one dtype", lambda: tc.linear_cross_entropy(X, WEIGHT.astype("f2"), TARGET)),
        (ValueError, "bias has", lambda: tc.linear_cross_entropy(X, WEIGHT, TARGET, X[0])),
        (ValueError, "softcap", lambda: tc.linear_cross_entropy(X, WEIGHT, TARGET, softcap=0)),
        (ValueError, "least 1", lambda: tc.linear_cross_entropy(X, WEIGHT, TARGET, chunk_rows=0)),
    ],
)
def test_misuse(error, message, misuse):
    with planning("sm_90"), pytest.raises(error, match=message):
        misuse()
