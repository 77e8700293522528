"""Tiny transformers models, and what one training step gives."""

import copy

import torch
import transformers
from torch_support import assert_near

from tensorcraft.torch import patch

VOCABULARY = 96
# One set of sizes for all, so that they share their kernels.
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "initializer_range": 0.2,
    "attn_implementation": "eager",
}
CAPS = {"final_logit_softcapping": 2.0, "query_pre_attn_scalar": 20, "sliding_window": 5}
FAMILIES = {
    "llama": {},
    "mistral": {"sliding_window": 5},
    "ministral": {"sliding_window": 5},
    "ministral3": {},
    "qwen2": {},
    "qwen3": {"tie_word_embeddings": True},
    "gemma": {},
    "gemma2": {**CAPS, "attn_logit_softcapping": 1.5},
    "gemma3_text": CAPS,
}


def model_of(family, device, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.ndim == 1:  # norms and biases start as constants
            parameter.data += 0.3 * torch.randn_like(parameter)
    return model.to(device).train()


def pair_of(family, device, **changes):
    """Ours and theirs."""
    theirs = model_of(family, device, **changes)
    ours = copy.deepcopy(theirs)
    patch(ours)
    return ours, theirs


def batch_of(device, seed=0):
    ids = torch.randint(3, VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(seed))
    labels = ids.clone()
    labels[:, 2] = -100
    return {"input_ids": ids.to(device), "labels": labels.to(device)}


def step(model, batch):
    model.zero_grad()
    loss = model(**batch).loss
    loss.backward()
    return [loss.detach(), *(x.grad for x in model.parameters() if x.requires_grad)]


def assert_same_step(ours, theirs, batch, tolerance=1e-4):
    for got, want in zip(step(ours, batch), step(theirs, batch), strict=True):
        assert_near(got, want, tolerance)
