"""docs/examples/generate.py against transformers: decoding, with the host's time included."""

import functools
import importlib
import math
from typing import Any, NamedTuple

import torch

from ..cases import CustomCase, Expected, Group
from ..check import check_roughly
from ..timing import time_to_finish
from ._transformers_peers import PEERS

LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
_PROMPT, _STEPS = 128, 64
_PEER = "torch.compile"


class Problem(NamedTuple):
    model: Any  # transformers', in bfloat16
    tokens: Any  # (1, prompt + steps)
    logits: Any  # from the prompt's last token on


def _fill_with_codes(weight: Any) -> None:
    """Values that int4 holds exactly, so that one reference serves every contender."""
    weight.random_(-7, 8)
    weight[:, 0::128], weight[:, 1::128] = -7, 8  # each group spans the 16 codes
    weight *= 2.0 ** -round(math.log2(8 * weight.shape[1] ** 0.5))


def _exact_logits(model: Any, tokens: Any, count: int) -> Any:
    """In float32. Only one layer at a time is widened, to save memory."""

    def widen(module: Any, inputs: Any) -> Any:
        module.float()
        return tuple(x.float() for x in inputs)

    def narrow(module: Any, *_: Any) -> None:
        module.bfloat16()

    parts = (*model.model.layers, model.model.norm, model.lm_head)
    hooks = [part.register_forward_pre_hook(widen) for part in parts]
    hooks += [part.register_forward_hook(narrow) for part in parts]
    embedded = model.model.embed_tokens(tokens).float()
    logits = model(inputs_embeds=embedded, use_cache=False, logits_to_keep=count).logits
    for hook in hooks:
        hook.remove()
    return logits.double()


@functools.cache
def _problem(prompt: int, steps: int, device: str, **sizes: int) -> Problem:
    # Imported late, since listing the cases does not need it and it takes seconds.
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(architectures=["LlamaForCausalLM"], **sizes)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.eval().requires_grad_(False).model.embed_tokens.weight.normal_(std=0.25)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            _fill_with_codes(module.weight)
    tokens = torch.randint(config.vocab_size, (1, prompt + steps), device=device)
    return Problem(model, tokens, _exact_logits(model, tokens, steps + 1))


def _check(problem: Problem, step: int, logits: Any) -> None:
    got = torch.from_dlpack(logits).float()
    check_roughly(got, Expected(problem.logits[:, step], torch.float32))


@functools.cache
def checked_peer(prompt: int, steps: int, device: str, **sizes: int) -> Any:
    """The cases share it, since it takes long to compile."""
    model, tokens, _ = problem = _problem(prompt, steps, device, **sizes)
    peer = PEERS[_PEER](model, tokens[:, :prompt], steps)
    _check(problem, 0, peer.prefill(tokens[:, :prompt]))
    for step in range(steps):
        _check(problem, step + 1, peer.decode(tokens[:, prompt + step]))
    return peer


def checked_batch(kind: str | None, prompt: int, steps: int, device: str, **sizes: int) -> Any:
    from docs.examples.generate import Batch, Model

    xp = importlib.import_module("numpy" if device == "cpu" else "cupy")

    def read(weight: Any) -> Any:
        return xp.from_dlpack(weight.view(torch.int16)).view("bfloat16")

    model, tokens, _ = problem = _problem(prompt, steps, device, **sizes)
    tensors = {name: functools.partial(read, x) for name, x in model.state_dict().items()}
    ours = Model(model.config.to_dict(), tensors, "bfloat16", kind)
    batch = Batch(ours, [prompt + steps], temperature=0)
    _check(problem, 0, batch.prefill(tokens[:, :prompt].tolist()))
    for step, token in enumerate(tokens[0, prompt:].tolist()):
        batch.tokens.fill(token)
        _check(problem, step + 1, batch.decode())
    return batch


def _measure(kind: str | None) -> tuple[float, dict[str, float]]:
    """The seconds of one step."""
    ours = checked_batch(kind, _PROMPT, _STEPS, "cuda", **LLAMA_3_8B)
    peer = checked_peer(_PROMPT, _STEPS, "cuda", **LLAMA_3_8B)
    tokens = _problem(_PROMPT, _STEPS, "cuda", **LLAMA_3_8B).tokens
    prompts, token = tokens[:, :_PROMPT], tokens[:, _PROMPT]
    prefills = {
        "ours": lambda: ours.prefill(prompts.tolist()),
        _PEER: lambda: peer.prefill(prompts),
    }
    steps = {"ours": ours.decode, _PEER: functools.partial(peer.decode, token)}

    def decode(name: str) -> None:
        for _ in range(_STEPS):
            steps[name]()

    seconds = time_to_finish(list(steps), decode, lambda name: prefills[name]())
    return seconds["ours"] / _STEPS, {_PEER: seconds[_PEER] / _STEPS}


GROUPS = (
    Group(
        name="generate",
        description=(
            "A decode step of the Llama example on CuPy, at Llama-3-8B's shape with random weights "
            "and a batch of 1. The peer is transformers in bfloat16 in both cases, with a "
            '`StaticCache` of just the length needed, under `torch.compile(mode="reduce-overhead")`'
            ", which replays a CUDA graph. Ours also picks the likeliest token, and with int4 "
            f"layers its head is int8. Times are the mean of {_STEPS} steps after a prompt of "
            f"{_PROMPT} tokens, by the host's clock, and neither waits for the GPU between steps."
        ),
        cases=[
            CustomCase(name=f"decode, {name}", measure=functools.partial(_measure, kind), part=name)
            for name, kind in (("bf16", None), ("int4", "int4"))
        ],
    ),
)
