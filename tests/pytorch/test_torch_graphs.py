"""CUDA graphs: captured by hand, and by torch.compile with its own code generator."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_support import assert_near, check

import tensorcraft as tc
from tensorcraft.torch import LayerNorm, Linear, RMSNorm

pytestmark = pytest.mark.gpu
DEVICE = "cuda"

# Both need workspace.
SPLIT_K = tc.GemmConfig(split_k=2, block_m=64, block_n=64, block_k=64)
SPLIT_KV = tc.AttentionConfig(split_kv=4)


def random(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, device=DEVICE) for shape in shapes]


def capture(function):
    """The graph of a warmed-up call, the call's results, and the stream that it was made on."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        results = function()
    return graph, results, stream


def test_inference_replays_on_new_inputs():
    def ours(x, w, b, q, k, v):
        y = tc.layer_norm(tc.linear(x, w, b, activation="gelu"), b, b)
        return (
            tc.softmax(tc.multiply(y, 0.25)),
            tc.gemm(x, w, config=SPLIT_K),
            tc.attention(k, k, v, causal=True),
            tc.attention(q, k, v, config=SPLIT_KV),
        )

    def theirs(x, w, b, q, k, v):
        y = F.layer_norm(F.gelu(F.linear(x, w, b)), b.shape, b, b)
        return (
            F.softmax(y * 0.25, -1),
            x @ w,
            F.scaled_dot_product_attention(k, k, v, is_causal=True),
            F.scaled_dot_product_attention(q, k, v),
        )

    torch.manual_seed(0)
    shapes = (70, 256), (256, 256), (256,), (1, 2, 1, 64), (1, 2, 600, 64), (1, 2, 600, 64)
    inputs = random(*shapes, dtype=torch.float16)
    with tc.trace() as launches:
        graph, results, stream = capture(lambda: ours(*inputs))
    for field in ("split_k", "split_kv"):
        assert any(getattr(launch.config, field, 1) > 1 for launch in launches)

    for _ in range(3):
        # On the capture's stream, these would get any workspace that the graph had let go of.
        with torch.cuda.stream(stream):
            later = [torch.full((2**n,), 7, device=DEVICE) for n in range(6, 18) for _ in range(4)]
        torch.cuda.synchronize()
        for x in inputs:
            x.normal_()
        graph.replay()
        for got, want in zip(results, theirs(*(x.double() for x in inputs)), strict=True):
            assert_near(got, want, 1e-2)
        assert all(bool((x == 7).all()) for x in later)


def test_a_training_step_replays():
    def step(model, x, target):
        model.zero_grad()
        loss = F.mse_loss(model(x), target)
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        return loss.detach()

    torch.manual_seed(0)
    ours = nn.Sequential(
        Linear(7, 7, activation="silu"), nn.Identity(), LayerNorm(7), Linear(7, 7), RMSNorm(7, 1e-6)
    ).to(DEVICE)
    theirs = nn.Sequential(
        nn.Linear(7, 7), nn.SiLU(), nn.LayerNorm(7), nn.Linear(7, 7), nn.RMSNorm(7, 1e-6)
    ).to(DEVICE, torch.float64)
    batch = random((9, 7), (9, 7))
    graph, loss, _ = capture(lambda: step(ours, *batch))

    theirs.load_state_dict(ours.state_dict())
    for _ in range(4):
        for x in batch:
            x.normal_()
        graph.replay()
        assert_near(loss, step(theirs, *(x.double() for x in batch)), 1e-4)
        for got, want in zip(ours.parameters(), theirs.parameters(), strict=True):
            assert_near(got.grad, want.grad, 1e-4)
            assert_near(got, want, 1e-4)


def test_compiled_training_replays():
    def ours(x, w, b):
        # PyTorch's cos puts a generated kernel between two of ours.
        return tc.softmax(tc.layer_norm(tc.linear(x, w, b, activation="silu").cos(), b, b))

    def theirs(x, w, b):
        return F.softmax(F.layer_norm(F.silu(F.linear(x, w, b)).cos(), b.shape, b, b), -1)

    torch.manual_seed(0)
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    counts = []
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = [x.requires_grad_() for x in random((9, 7), (7, 7), (7,))]
        with tc.trace() as launches:
            check(compiled, theirs, inputs)
        counts.append(len(launches))
    assert counts[0] > counts[-1] == 0  # a replay does not pass through Python


def test_compiled_inference_replays():
    def block(attention, linear, x, w):
        q, k, v = linear(x, w).view(2, 130, 3, 2, 64).permute(2, 0, 3, 1, 4).unbind()
        return attention(q, k, v).transpose(1, 2).flatten(2) + x

    def ours(x, w):
        return block(tc.attention, tc.linear, x, w)

    torch.manual_seed(0)
    compiled = torch.compile(ours, mode="reduce-overhead", fullgraph=True)
    counts = []
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x, w = random((2, 130, 128), (384, 128), dtype=torch.float16)
        w /= 8
        with tc.trace() as launches:
            got = compiled(x, w)
        want = block(F.scaled_dot_product_attention, F.linear, x.double(), w.double())
        assert_near(got, want, 5e-3)
        counts.append(len(launches))
    assert counts[0] > counts[-1] == 0


def test_a_compiled_decode_step_replays_and_fills_its_caches():
    def step(x, w, caches, table, lengths):
        qkv = tc.linear(x, w, epilogue=tc.Epilogue("acc * s", s=0.125))
        q, k, v = qkv.view(1, 3, 2, 1, 64).unbind(1)
        tc.kv_append(*caches, k, v, table, lengths)
        return tc.attention_paged(q, *caches, table, lengths)

    torch.manual_seed(0)
    caches = random((1, 16, 2, 64), (1, 16, 2, 64), dtype=torch.float16)
    for cache in caches:
        torch._dynamo.mark_static_address(cache)  # or a graph may not write it
    table, lengths = (torch.zeros(shape, dtype=torch.int32, device=DEVICE) for shape in ((1, 1), 1))
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True)
    counts, history = [], []
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x, w = random((1, 128), (384, 128), dtype=torch.float16)
        lengths += 1
        with tc.trace() as launches:
            got = compiled(x, w, caches, table, lengths)
        history.append((F.linear(x.double(), w.double()) / 8).view(1, 3, 2, 1, 64))
        q, k, v = torch.cat(history, 3).unbind(1)
        assert_near(got, F.scaled_dot_product_attention(q[:, :, -1:], k, v), 5e-3)
        counts.append(len(launches))
    assert counts[0] > counts[-1] == 0
