"""The attention function, called as transformers calls it."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
import transformers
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


@pytest.mark.parametrize("name", ["dropout", "s_aux"])
def test_what_it_cannot_honour_raises(name):
    q = torch.ones(1, 1, 4, 16)
    with pytest.raises(ValueError, match=name):
        transformers_attention(DECODER, q, q, q, None, **{name: 0.5})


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
