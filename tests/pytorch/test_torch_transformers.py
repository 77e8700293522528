"""transformers' models, and the attention function called as they call it."""

from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import transformers
from model_cases import compare, working_model
from small_models import build
from torch_support import assert_near, device_of, leaves

import tensorcraft as tc
from tensorcraft.torch import register_with_transformers, transformers_attention

pytestmark = pytest.mark.archs("sm_90")
DECODER = SimpleNamespace(is_causal=True)


@pytest.mark.parametrize(("queries", "padded"), [(4, False), (1, False), (4, True)])
def test_it_matches_sdpa(backend, queries, padded):
    q, k, v = (x.detach() for x in leaves(backend, (1, 4, queries, 16), *[(1, 2, 6, 16)] * 2))
    mask = (torch.arange(6, device=q.device) > 1).expand(1, 1, queries, 6) if padded else None
    got, _ = transformers_attention(DECODER, q, k, v, mask, scaling=0.3)
    q, k, v = q.double(), k.double(), v.double()
    want = F.scaled_dot_product_attention(
        q, k, v, mask, is_causal=queries > 1 and not padded, scale=0.3, enable_gqa=True
    )
    assert_near(got, want.transpose(1, 2), 1e-5)


@pytest.mark.parametrize("name", ["s_aux", "output_attentions", "indices", "novel"])
def test_what_it_cannot_honour_raises(name):
    q = torch.ones(1, 1, 4, 16)
    with pytest.raises(ValueError, match=name):
        transformers_attention(DECODER, q, q, q, None, **{name: 0.5})


def test_an_integer_mask_is_refused():
    q = torch.ones(1, 1, 4, 16)
    with pytest.raises(ValueError, match=r"mask of torch\.int64"):
        transformers_attention(DECODER, q, q, q, torch.ones(1, 1, 4, 4, dtype=torch.long))


def test_what_cannot_change_the_result_is_accepted(backend):
    q = leaves(backend, (1, 2, 4, 32))[0].detach()
    evaluated = SimpleNamespace(is_causal=True, training=False)
    got, _ = transformers_attention(evaluated, q, q, q, None, 0.5, use_cache=True, novel=None)
    want = F.scaled_dot_product_attention(*[q.double()] * 3, is_causal=True)
    assert_near(got, want.transpose(1, 2), 1e-5)


@pytest.mark.parametrize("shape", [(2,), (1, 2, 4, 1)], ids=["by head", "by query"])
def test_sinks_train(backend, shape):
    q, sinks = inputs = leaves(backend, (1, 2, 4, 16), shape)
    got, _ = transformers_attention(DECODER, q, q, q, None, is_causal=False, sinks=sinks)
    scores = torch.cat([q @ q.mT / 4, sinks.view(1, 2, -1, 1).expand(1, 2, 4, 1)], 3)
    want = (scores.softmax(3)[..., :-1] @ q).transpose(1, 2)
    assert_near(got, want, 1e-5)
    for pair in zip(*(torch.autograd.grad(x.square().sum(), inputs) for x in (got, want))):
        assert_near(*pair, 1e-4)


def test_only_the_listed_keys_are_attended_to(backend):
    v = torch.tensor([1.0, 2, 4], device=device_of(backend)).view(1, 1, 3, 1).repeat(1, 1, 1, 32)
    indices = torch.tensor([[[0, 2], [1, -1], [0, 2]]], device=v.device)
    got, _ = transformers_attention(DECODER, 0 * v, v, v, None, indices=indices)
    assert got[0, :, 0, 0].tolist() == [1, 2, 2.5]


def small_config(family):
    if family == "gpt2":
        return transformers.GPT2Config(
            vocab_size=50, n_embd=32, n_head=2, n_layer=1, bos_token_id=0, eos_token_id=0
        )
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    return transformers.MistralConfig(vocab_size=50, sliding_window=4, **sizes, **heads)


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
@pytest.mark.parametrize("padding", [0, 2])
@torch.no_grad()
def test_a_model_can_select_it(backend, family, padding):
    register_with_transformers()
    device = device_of(backend)
    tokens = torch.arange(14, device=device).view(2, 7)
    mask = torch.ones_like(tokens)
    mask[0, :padding] = 0

    def logits(implementation):
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(
            small_config(family), attn_implementation=implementation
        )
        for parameter in model.parameters():  # or attention would be almost uniform
            parameter += 0.2 * torch.randn_like(parameter)
        model.to(device).eval()
        prompt = model(tokens, attention_mask=mask).logits[mask.bool()]
        options = {"min_new_tokens": 3, "max_new_tokens": 3, "pad_token_id": 0}
        steps = model.generate(
            tokens, attention_mask=mask, return_dict_in_generate=True, output_logits=True, **options
        )
        return torch.cat([prompt, *steps.logits])

    with tc.trace() as launches:
        got = logits("tensorcraft")
    assert len(launches) >= 4
    assert_near(got, logits("eager"), 1e-5)


@pytest.mark.parametrize(
    ("model_type", "outcome", "cause"),
    [
        ("bloom", "own attention", ""),  # needs the causal mask to be there
        ("mpnet", "own attention", ""),  # adds the padding mask to its scores
        ("bigbird_pegasus", "same", ""),  # its decoder's is_causal is False
        ("splinter", "same", ""),  # an encoder with no is_causal
        ("deepseek_v32", "same", ""),  # passes indices
        ("gemma4_text", "same", ""),  # slices the mask, unless the backend is "sdpa"
        ("t5", "same", ""),  # passes position_bias
        ("minimax_m3_vl_text", "refused", "block_indices"),
        ("gpt_oss", "same", ""),
    ],
)
def test_a_model_gives_eagers_output_or_names_the_cause(backend, model_type, outcome, cause):
    register_with_transformers()
    outcomes = compare(model_type, device_of(backend))
    assert {"plain", "padded"} <= set(outcomes)
    assert all(got == outcome and cause in detail for got, detail in outcomes.values()), outcomes


def eager_and_ours(backend, model_type):
    register_with_transformers()
    eager, config, inputs = working_model(model_type, device_of(backend))
    ours = build(type(eager), config, "tensorcraft", like=eager).to(eager.device)
    return eager, ours, inputs["input_ids"]


def padding_mask(tokens, count):
    mask = torch.ones_like(tokens)
    mask[0, :count] = 0
    return mask


@pytest.fixture
def spy(monkeypatch):
    spy = mock.Mock(wraps=tc.attention)
    monkeypatch.setattr("tensorcraft.torch._transformers.attention", spy)
    return spy


def masks_in(spy):
    """The dtype of each call's mask, or its type if it is no tensor."""
    masks = (call.kwargs["mask"] for call in spy.call_args_list)
    return [x.dtype if torch.is_tensor(x) else x and type(x) for x in masks]


@pytest.mark.parametrize("padding", [0, 3])
@torch.no_grad()
def test_attention_gets_the_cheapest_mask(backend, spy, padding):
    _, ours, tokens = eager_and_ours(backend, "llama")
    ours(tokens, attention_mask=padding_mask(tokens, padding))
    mask, causal = (spy.call_args.kwargs[name] for name in ("mask", "causal"))
    assert mask.dtype == torch.bool if padding else (mask is None and causal)


def mistral_pair(backend, window):
    register_with_transformers()
    config = small_config("mistral")
    config.sliding_window = window
    eager = build(transformers.MistralForCausalLM, config, "eager")
    ours = build(type(eager), config, "tensorcraft", like=eager)
    return eager.to(device_of(backend)), ours.to(device_of(backend))


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("is_static", [False, True])
@torch.no_grad()
def test_a_window_and_a_cache_need_no_dense_mask(backend, spy, window, is_static):
    def logits(model):
        tokens = torch.arange(26, device=model.device).view(2, 13)
        cache = transformers.DynamicCache(config=model.config)
        if is_static:
            cache = transformers.StaticCache(model.config, 40)
        parts = tokens.split([2, 1, 5, 3, 1, 1], 1)
        return torch.cat([model(x, past_key_values=cache).logits for x in parts], 1)

    want, got = map(logits, mistral_pair(backend, window))
    assert_near(got, want, 1e-5)
    assert spy.call_count == 6
    assert not any(torch.is_tensor(call.kwargs["mask"]) for call in spy.call_args_list)


@torch.no_grad()
def generated(model, padding, steps=3, **options):
    """The logits of a prompt of 7 and its next tokens, in a long static cache."""
    tokens = torch.arange(1, 15, device=model.device).view(2, 7)
    options |= {"min_new_tokens": steps, "max_new_tokens": steps, "pad_token_id": 0}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    cache, mask = transformers.StaticCache(model.config, 1100), padding_mask(tokens, padding)
    found = model.generate(tokens, attention_mask=mask, past_key_values=cache, **options)
    return torch.cat(found.logits)


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize(("window", "padding"), [(None, 0), (None, 2), (1050, 0), (1050, 2)])
def test_generation_skips_the_rest_of_a_static_cache(backend, spy, window, padding):
    eager, ours = mistral_pair(backend, window)
    assert_near(*(generated(x, padding, disable_compile=True) for x in (ours, eager)), 1e-5)
    assert masks_in(spy) == [torch.bool if padding else None, tc.Mask, tc.Mask]


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize(("window", "padding"), [(None, 0), (None, 2), (1050, 0)])
def test_a_compiled_step_keeps_its_rule_and_compiles_no_more_often(backend, window, padding):
    def compiled(model):
        graphs = []

        def note(module, _):
            graphs.append(module.code)
            return module

        torch.compiler.reset()
        config = transformers.CompileConfig(fullgraph=True, backend=note, mode=None)
        config._compile_all_devices = True
        return generated(model, padding, steps=5, compile_config=config), graphs

    (want, theirs), (got, ours) = map(compiled, mistral_pair(backend, window))
    assert_near(got, want, 1e-5)
    assert len(ours) == len(theirs) > 0
    assert all("mask.shown" in code or "mask.shift" in code for code in ours)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
@pytest.mark.parametrize("padding", [0, 2])
def test_generation_in_cuda_graphs_follows_the_cache(backend, padding):
    eager, ours = mistral_pair(backend, None)
    torch.compiler.reset()
    want = generated(eager, padding, steps=6, disable_compile=True)
    assert_near(generated(ours, padding, steps=6), want, 1e-4)


@pytest.mark.parametrize("padding", [0, 3])
@torch.no_grad()
def test_a_window_on_both_sides_needs_no_dense_mask(backend, spy, padding):
    register_with_transformers()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    ids = dict.fromkeys((f"{x}_token_id" for x in ("pad", "bos", "eos", "cls", "sep")), 0)
    config = transformers.ModernBertConfig(
        vocab_size=50, num_hidden_layers=2, local_attention=4, **sizes, **ids
    )
    eager = build(transformers.ModernBertModel, config, "eager").to(device_of(backend))
    ours = build(type(eager), config, "tensorcraft", like=eager).to(eager.device)
    tokens = torch.arange(26, device=eager.device).view(2, 13)
    mask = padding_mask(tokens, padding)
    assert_near(ours(tokens, mask)[0], eager(tokens, mask)[0], 1e-5)
    assert masks_in(spy) == [torch.bool if padding else None] * 2
    assert spy.call_args.kwargs["window"] == (None if padding else (2, 2))


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_converting_a_mask_leaves_it_lazy(backend, spy, dtype):
    """As the layers of a model on several devices do."""
    eager, ours, tokens = eager_and_ours(backend, "llama")

    def convert(module, arguments, keywords):
        keywords["attention_mask"] = keywords["attention_mask"].to(tokens.device, dtype)

    ours.model.layers[1].register_forward_pre_hook(convert, with_kwargs=True)
    ours.gradient_checkpointing_enable({"use_reentrant": False})
    found = []
    for model in ours, eager:
        loss = model.train()(tokens, use_cache=False).logits.sin().sum()
        found.append(torch.autograd.grad(loss, model.model.embed_tokens.weight)[0])
    assert_near(*found, 1e-4)
    converted = None if dtype == torch.float32 else dtype
    assert masks_in(spy) == [None, converted, converted, None]


@pytest.mark.parametrize("padding", [0, 3])
@torch.no_grad()
def test_a_mask_that_is_changed_in_place_counts(backend, padding):
    eager, ours, tokens = eager_and_ours(backend, "llama")

    def hide_a_key(module, arguments, keywords):
        keywords["attention_mask"][..., 5] = torch.finfo(torch.float32).min

    for model in eager, ours:
        model.model.layers[1].register_forward_pre_hook(hide_a_key, with_kwargs=True)
    mask = padding_mask(tokens, padding)
    assert_near(ours(tokens, mask).logits, eager(tokens, mask).logits, 1e-5)


@pytest.mark.parametrize("part", ["model", "layer"])
@torch.no_grad()
def test_a_compiled_model_keeps_its_masks(backend, part):
    eager, ours, tokens = eager_and_ours(backend, "llama")
    torch.compiler.reset()
    (ours if part == "model" else ours.model.layers[0]).compile(backend="aot_eager", fullgraph=True)
    for padding in 0, 3:
        mask = padding_mask(tokens, padding)
        assert_near(ours(tokens, mask).logits, eager(tokens, mask).logits, 1e-5)


@torch.no_grad()
def test_a_padded_batch_runs_under_autocast(backend):
    eager, ours, tokens = eager_and_ours(backend, "llama")
    want = eager(tokens, padding_mask(tokens, 3)).logits
    with torch.autocast(tokens.device.type, torch.bfloat16):
        assert_near(ours(tokens, padding_mask(tokens, 3)).logits, want, 3e-2)
