"""docs/examples/gpt2.py against transformers: a whole model, with the host's time included."""

import copy
import functools
from typing import Any

import torch

from ..cases import CustomCase, Expected, Group
from ..check import check_roughly
from ..timing import time_to_finish
from ._transformers_peers import PEERS

_PROMPT, _STEPS = 128, 64  # of the decode cases
_CHECKS = 3  # torch.compile warms up, records a graph, and only then replays it


@functools.cache
def _models(device: str, **sizes: int) -> tuple[Any, Any]:
    """transformers' model in float32 and in bfloat16, with equal weights."""
    # Imported late, since listing the cases does not need it and it takes seconds.
    import transformers

    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    model = model.eval().requires_grad_(False).to(device, torch.bfloat16)
    return copy.deepcopy(model).float(), model


@functools.cache
def _problem(
    batch: int, prompt: int, steps: int, device: str, **sizes: int
) -> tuple[Any, Any, list[Any]]:
    """Our model, a set of tokens for each check, and their logits. The peers' cases share them."""
    from docs.examples.gpt2 import GPT2

    exact, _ = _models(device, **sizes)
    weights = {name: value.cpu().numpy() for name, value in exact.transformer.state_dict().items()}
    ours = GPT2(exact.config.to_dict(), weights, "bfloat16", batch)
    torch.manual_seed(0)
    tokens = torch.randint(exact.config.vocab_size, (_CHECKS, batch, prompt + steps))
    wanted = [exact(ids, logits_to_keep=steps + 1).logits.double() for ids in tokens.to(device)]
    return ours, tokens, wanted


def checked_models(
    peer: str, batch: int, prompt: int, steps: int, device: str, **sizes: int
) -> dict[str, tuple[Any, Any, list[Any]]]:
    """Each contender's model, prompts and later tokens, once its logits have proved right."""
    ours, tokens, wanted = _problem(batch, prompt, steps, device, **sizes)
    theirs = PEERS[peer](_models(device, **sizes)[1], tokens[0, :, :prompt].to(device), steps)
    contenders = {
        "ours": (ours, ours.xp.asarray(tokens.numpy())),
        peer: (theirs, tokens.to(device)),
    }
    checked = {}
    for name, (model, sets) in contenders.items():
        for ids, want in zip(sets, wanted):
            prompts, later = ids[:, :prompt], [ids[:, prompt + i] for i in range(steps)]
            for i in range(steps + 1):
                logits = model.decode(later[i - 1]) if i else model.prefill(prompts)
                got = torch.from_dlpack(logits).float()
                check_roughly(got, Expected(want[:, i], torch.float32))
        checked[name] = model, prompts, later
    return checked


def _measure(peer: str, batch: int, prompt: int, steps: int) -> tuple[float, dict[str, float]]:
    """The seconds of one decode step or, with no steps, of the prefill."""
    contenders = checked_models(peer, batch, prompt, steps, "cuda")

    def prefill(name: str) -> None:
        model, prompts, _ = contenders[name]
        model.prefill(prompts)

    def decode(name: str) -> None:
        model, _, later = contenders[name]
        for tokens in later:
            model.decode(tokens)

    phases = (decode, prefill) if steps else (prefill,)
    seconds = time_to_finish(list(contenders), *phases)
    return seconds["ours"] / max(steps, 1), {peer: seconds[peer] / max(steps, 1)}


GROUPS = (
    Group(
        name="gpt2",
        description=(
            "The GPT-2 example on CuPy, with 124 million random weights in bfloat16, against "
            "transformers with PyTorch's fused attention: in eager mode, under "
            '`torch.compile(mode="reduce-overhead")`, and with the eager step captured in a CUDA '
            "graph. The last two have a `StaticCache` of just the length needed, and prefill "
            "without a mask, as eager mode does. Times are by the host's clock. All fill a KV "
            "cache, and compute only the last token's logits. Decode is the mean of "
            f"{_STEPS} steps after a prompt of {_PROMPT} tokens. Ours replays a graph to decode, "
            "but not to prefill."
        ),
        cases=[
            CustomCase(
                name=f"{phase} {size}, {peer}",
                measure=functools.partial(_measure, peer, *shape),
                part=f"{phase}, {peer}",
            )
            for phase, size, shape in (
                ("prefill", "8x1024", (8, 1024, 0)),
                ("decode", "at batch 1", (1, _PROMPT, _STEPS)),
            )
            for peer in PEERS
        ],
    ),
)
