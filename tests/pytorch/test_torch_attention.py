"""Training through attention: autograd, torch.compile, dropout's seeds, and transformers."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from support.backend import HAS_GPU
from support.tracing import traced
from torch.utils.checkpoint import checkpoint
from torch_support import assert_all_near, check, device_of, leaves, operators_in

import tensorcraft as tc
from tensorcraft.torch import register_with_transformers

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")
SHAPES = (2, 2, 20, 16), (2, 1, 20, 16), (2, 1, 20, 16)


def sdpa(q, k, v, **options):
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


def gradients(attend, inputs):
    return torch.autograd.grad(attend(*inputs).square().sum(), inputs)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_the_error_is_at_most_twice_that_of_pytorch(backend, dtype):
    *inputs, grad = leaves(backend, *[(2, 2, 200, 64)] * 4, dtype=dtype)
    doubles = [x.detach().double().requires_grad_() for x in inputs]
    exact = torch.autograd.grad(sdpa(*doubles, is_causal=True), doubles, grad.double())
    ours = torch.autograd.grad(tc.attention(*inputs, causal=True), inputs, grad)
    theirs = torch.autograd.grad(sdpa(*inputs, is_causal=True), inputs, grad)
    for mine, other, want in zip(ours, theirs, exact):
        assert (mine - want).norm() <= 2 * (other - want).norm()
        assert (mine - want).abs().max() <= 2 * (other - want).abs().max()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_mask_and_the_lse(backend, is_compiled):
    def ours(q, k, v, mask):
        return tc.attention(q, k, v, mask=mask, return_lse=True)

    def theirs(q, k, v, mask):
        scores = q @ k.mT / 4 + mask
        return scores.softmax(-1) @ v, scores.logsumexp(-1)

    ours = torch.compile(ours, fullgraph=True, backend="aot_eager") if is_compiled else ours
    for _ in range(4):  # a repeated call takes shorter ways
        check(ours, theirs, leaves(backend, *SHAPES, (2, 20, 20)), "expanded")


def test_a_compiled_gradient_does_not_attend_again(backend):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    seen, starts = [], torch.tensor([0, 20, 40], device=device_of(backend))

    def note(module, _):
        seen.append(operators_in(module.graph))
        return make_boxed_func(module)

    def ours(q, k, v):
        return tc.attention_varlen(q, k, v, starts, starts, max_seqlen_q=20, max_seqlen_k=20)

    def theirs(*arrays):
        return (
            sdpa(*(x.view(2, 20, 2, 16).transpose(1, 2) for x in arrays))
            .transpose(1, 2)
            .flatten(0, 1)
        )

    compiled = torch.compile(ours, fullgraph=True, backend=aot_autograd(fw_compiler=note))
    check(compiled, theirs, leaves(backend, *[(40, 2, 16)] * 3))
    assert seen == [["attention_varlen"], ["attention_backward"]]


def test_a_graph_that_was_traced_without_gradients(backend):
    from torch.fx.experimental.proxy_tensor import make_fx

    inputs = leaves(backend, *SHAPES)
    traced = make_fx(lambda q, k, v: tc.attention(q, k, v))(*(x.detach() for x in inputs))
    check(traced, sdpa, inputs)


def test_per_sample_gradients(backend):
    q, k, v = (x.detach()[:, None] for x in leaves(backend, *SHAPES))
    found = [
        torch.vmap(torch.func.grad(lambda *x, f=f: f(*x).square().sum(), (0, 1, 2)))(q, k, v)
        for f in (tc.attention, lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v)
    ]
    assert_all_near(*found)


def test_pytorchs_deterministic_mode_orders_the_sums(backend):
    *inputs, grad = leaves(backend, *[(2, 2, 200, 64)] * 4, dtype=torch.bfloat16)

    def passes(**options):
        result = tc.attention(*inputs, **options)
        # A trace sees only its own thread's launches.
        with traced() as launches:
            torch.autograd.grad(result, inputs, grad)
        return sum(x.version is not None for x in launches)

    assert passes(deterministic=True) == 2
    assert [passes() for _ in range(5)] == [1] * 5  # by now the launches are replayed
    torch.use_deterministic_algorithms(True)
    try:
        assert passes() == 2
    finally:
        torch.use_deterministic_algorithms(False)


def dropped(q, k, v):
    return tc.attention(q, k, v, dropout=0.5)


def test_dropout_follows_pytorchs_generator(backend):
    inputs = leaves(backend, *SHAPES)
    compiled = torch.compile(dropped, fullgraph=True, backend="aot_eager")
    found = []
    for attend in dropped, compiled, lambda *x: checkpoint(dropped, *x, use_reentrant=False):
        torch.manual_seed(3)
        found.append(gradients(attend, inputs))
    torch.testing.assert_close(found[1:], [found[0]] * 2, rtol=0, atol=0)
    assert not torch.equal(gradients(dropped, inputs)[0], found[0][0])


def test_compiled_with_changing_lengths_and_seeds(backend):
    def attend(q, k, v, seed):
        return tc.attention(q, k, v, causal=True, dropout=0.5, seed=seed)

    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for length in 20, 33:
        inputs = leaves(backend, *[(2, 2, length, 16)] * 3)
        found = [gradients(lambda *x, f=f, n=length: f(*x, n), inputs) for f in (compiled, attend)]
        torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.gpu
def test_a_captured_call_draws_anew(backend):
    inputs = [x.detach() for x in leaves(backend, *SHAPES)]
    dropped(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = dropped(*inputs)
    graph.replay()
    first = result.clone()
    graph.replay()
    assert not torch.equal(first, result)


def models(backend, family, dropout=0.0):
    register_with_transformers()
    if family == "t5":  # its position bias is a mask with a gradient
        sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
        config = transformers.T5Config(vocab_size=50, dropout_rate=0.0, **sizes)
        kind = transformers.T5EncoderModel
    else:
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
        config = transformers.LlamaConfig(
            vocab_size=50, attention_dropout=dropout, **sizes, **heads
        )
        kind = transformers.LlamaModel
    for name in "tensorcraft", "eager":
        torch.manual_seed(0)
        model = kind._from_config(copy.deepcopy(config), attn_implementation=name)
        yield model.to(device_of(backend)).train()


@pytest.mark.parametrize(("family", "padding"), [("llama", 0), ("llama", 2), ("t5", 2)])
def test_a_model_trains_as_with_eager_attention(backend, family, padding):
    tokens = torch.arange(18, device=device_of(backend)).view(2, 9)
    found = []
    for model in models(backend, family):
        with tc.trace() as launches:
            states = model(tokens, attention_mask=(tokens >= padding).long()).last_hidden_state
        assert bool(launches) == (not found)
        loss = states[tokens >= padding][:, ::3].sin().sum()
        found.append(torch.autograd.grad(loss, [*model.parameters()]))
    assert_all_near(*found, 1e-4)


def test_a_model_drops_only_in_training(backend):
    tokens = torch.arange(18, device=device_of(backend)).view(2, 9)
    ours, eager = models(backend, "llama", dropout=0.5)
    assert not torch.equal(ours(tokens)[0], ours(tokens)[0])
    assert_all_near(ours.eval()(tokens)[0], eager.eval()(tokens)[0])


BENT = "gain[head] * sin(score) + table[head, key - query + 4] * table[0, key]"


def bent(q, k, v, gain, table, sinks, **options):
    score, mask = tc.Score(BENT, gain=gain, table=table), tc.Mask("key % n != 1", n=3)
    return tc.attention(q, k, v, score=score, mask=mask, sinks=sinks, softcap=3.0, **options)


def bent_by_torch(q, k, v, gain, table, sinks, kept=1):
    key = torch.arange(k.shape[2], device=q.device)
    bias = table[:, (key - key[:, None] + 4).clamp(0, 8)] * table[0, key.clamp(0, 8)]
    scores = gain[:, None, None] * torch.sin(3 * torch.tanh(q @ k.mT / 4 / 3)) + bias
    scores = scores.masked_fill(key % 3 == 1, -torch.inf)
    scores = torch.cat([scores, sinks[:, None, None].expand(*q.shape[:3], 1)], 3)
    return (scores.softmax(3)[..., :-1] * kept) @ v


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-11), (torch.float16, 1e-2)],
    ids=str,
)
def test_a_scores_arrays_get_gradients_through_dropout(backend, dtype, tolerance):
    inputs = leaves(backend, *SHAPES, (2,), (2, 9), (2,), dtype=dtype)
    zeros, eye = torch.zeros_like(inputs[0]), torch.eye(20, dtype=dtype, device=inputs[0].device)
    kept = tc.attention(zeros, zeros, eye.expand(2, 2, 20, 20), dropout=0.25, seed=3) != 0
    doubles = [x.detach().double().requires_grad_() for x in inputs]
    want = gradients(lambda *x: bent_by_torch(*x, kept.double() / 0.75), doubles)
    for _ in range(3):  # a repeated call takes shorter paths
        assert_all_near(
            gradients(lambda *x: bent(*x, dropout=0.25, seed=3), inputs), want, tolerance
        )
    with pytest.raises(ValueError, match="deterministic"):
        gradients(lambda *x: bent(*x, deterministic=True), inputs)


def test_expressions_compile_into_one_graph(backend):
    inputs = leaves(backend, *SHAPES, (2,), (2, 9), (2,), dtype=torch.float64)
    compiled = torch.compile(bent, backend="aot_eager", fullgraph=True)
    assert_all_near(gradients(compiled, inputs), gradients(bent_by_torch, inputs), 1e-11)
