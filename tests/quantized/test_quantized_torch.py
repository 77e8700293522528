"""Quantized weights under autograd, autocast, torch.compile, torch.vmap and CUDA graphs."""

import io

import pytest
import torch

import tensorcraft as tc

pytestmark = [pytest.mark.archs("sm_90"), pytest.mark.long]


@pytest.fixture
def layer(backend):
    """x, the weight, its values, and a bias."""
    torch.manual_seed(0)
    device = "cpu" if backend.simulated else "cuda"
    x, dense, bias = (
        torch.randn(s, device=device).bfloat16() for s in ((2, 3, 256), (72, 256), 72)
    )
    weight = tc.quantize_weight(dense / 16, "int4")
    return x.requires_grad_(), weight, weight.dequantize().double(), bias.requires_grad_()


def assert_near(got, want):
    """Within two roundings to bfloat16 of values of a typical size."""
    torch.testing.assert_close(got.double(), want.double(), rtol=2**-7, atol=want.std().item() / 64)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_gradients(layer, is_compiled):
    x, weight, values, bias = layer

    def function(x, bias):
        return tc.linear(x, weight, bias, activation="silu", alpha=0.5)

    if is_compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=True)
    want = torch.nn.functional.silu(0.5 * x.double() @ values.T + bias.double())
    grad = torch.randn_like(want).bfloat16()
    wanted = torch.autograd.grad(want, (x, bias), grad.double())
    for _ in range(3):  # the third replays what the second recorded
        got = function(x, bias)
        assert_near(got, want)
        for pair in zip(torch.autograd.grad(got, (x, bias), grad), wanted):
            assert_near(*pair)


def test_an_expert_is_chosen_in_a_compiled_graph(layer):
    x, weight, values, _ = layer
    experts = tc.quantize_weight(torch.stack([0 * values, values]).bfloat16(), weight.kind)

    def function(x):
        return tc.linear(x, experts[-1]).view(-1, experts.shape[1])

    torch.compiler.reset()
    got = torch.compile(function, fullgraph=True, backend="aot_eager")(x)
    assert_near(got, x.double().flatten(0, 1) @ experts[1].dequantize().double().T)


def test_autocast_and_vmap(layer):
    x, weight, values, _ = layer
    x = x.detach()
    with torch.autocast(x.device.type, torch.bfloat16):
        got = tc.linear(x.float(), weight)
    assert got.dtype == torch.bfloat16
    assert_near(got, x.double() @ values.T)
    assert torch.equal(torch.vmap(lambda x: tc.linear(x, weight))(x), got)


def test_torch_save(layer):
    _, weight, values, _ = layer
    for saved, restored in (weight, lambda x: x), (weight.to_dict(), tc.QuantizedWeight.from_dict):
        file = io.BytesIO()
        torch.save(saved, file)
        file.seek(0)
        loaded = restored(torch.load(file, "cpu", weights_only=saved is not weight))
        assert torch.equal(
            loaded.moved(lambda x: x.to(values.device)).dequantize().double(), values
        )


def test_the_legacy_format_is_refused_rather_than_misread(layer):
    file = io.BytesIO()
    torch.save(layer[1], file, _use_new_zipfile_serialization=False)
    file.seek(0)
    with pytest.raises(ValueError, match="default format"):
        torch.load(file, "cpu", weights_only=False)


@pytest.mark.gpu
@pytest.mark.parametrize("tokens", [1, 16, 64, 1000])
def test_a_captured_chain_of_large_layers(tokens):
    """Each kernel starts while the one before it still writes its input."""
    torch.manual_seed(0)
    shapes = (14336, 4096), (4096, 14336), (4096, 4096)
    dense = (torch.randn(n, k, device="cuda").div(k**0.5).bfloat16() for n, k in shapes)
    weights = [tc.quantize_weight(x, "int4") for x in dense]
    x = torch.zeros(tokens, 4096, device="cuda", dtype=torch.bfloat16)

    def chain():
        results = [x]
        for weight in weights:
            results.append(tc.linear(results[-1], weight))
        return results

    chain()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = chain()
    x.normal_()
    graph.replay()
    for weight, before, after in zip(weights, results, results[1:]):
        want = before.double() @ weight.dequantize().double().T
        torch.testing.assert_close(after.double(), want, rtol=2**-8, atol=2**-10)
