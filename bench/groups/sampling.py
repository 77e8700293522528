"""Sampling, against PyTorch's sort. A token is right if the filters keep it."""

import functools
from typing import Any

import torch

import tensorcraft as tc

from .. import timing
from ..cases import CustomCase, Group
from ..check import WrongResultError

_DTYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}
_TEMPERATURE = 0.8
_SHARE_SLACK = 1e-3  # for the peer, whose running sum is in float32


def _draw(probabilities: Any) -> Any:
    """What torch.multinomial does for one draw, without its checks."""
    return (probabilities / torch.empty_like(probabilities).exponential_()).argmax(-1, keepdim=True)


def _draw_from_sorted(values: Any, order: Any, top_p: float | None) -> Any:
    probabilities = (values.float() / _TEMPERATURE).softmax(-1)
    if top_p is not None:
        probabilities.masked_fill_(probabilities.cumsum(-1) - probabilities >= top_p, 0)
    return order.gather(-1, _draw(probabilities))[:, 0]


def _by_sort(logits: Any, top_k: int | None, top_p: float | None) -> Any:
    values, order = logits.sort(descending=True)
    return _draw_from_sorted(values[:, :top_k], order, top_p)


def _by_topk(logits: Any, top_k: int, top_p: float | None) -> Any:
    values, order = logits.topk(top_k)
    return _draw_from_sorted(values, order, top_p)


def _by_softmax(logits: Any) -> Any:
    return _draw((logits.float() / _TEMPERATURE).softmax(-1))[:, 0]


def contenders(top_k: int | None, top_p: float | None) -> dict[str, timing.Call]:
    ours = functools.partial(tc.sample, temperature=_TEMPERATURE, top_k=top_k, top_p=top_p, seed=1)
    if top_k is None and top_p is None:
        return {"ours": ours, "softmax": _by_softmax}
    calls: dict[str, timing.Call] = {"ours": ours, "sort": lambda x: _by_sort(x, top_k, top_p)}
    if top_k is not None:
        calls["topk"] = lambda x: _by_topk(x, top_k, top_p)
    return calls


def check_kept(name: str, tokens: Any, logits: Any, top_k: int | None, top_p: float | None) -> None:
    logits = logits.double()
    if not ((tokens >= 0) & (tokens < logits.shape[1])).all():
        raise WrongResultError(f"{name} gave a token outside the vocabulary")
    drawn = logits.gather(1, tokens[:, None])
    floor = logits.topk(top_k).values[:, -1:] if top_k else -torch.inf
    probabilities = (logits / _TEMPERATURE).masked_fill(logits < floor, -torch.inf).softmax(-1)
    likelier = (probabilities * (logits > drawn)).sum(1)
    if (drawn < floor).any() or (likelier >= (top_p or 1) + _SHARE_SLACK).any():
        raise WrongResultError(f"{name} gave a token that the filters remove")


def case(
    rows: int, tokens: int, kind: str, top_k: int | None, top_p: float | None, spread: int = 1
) -> CustomCase:
    def measure() -> tuple[float, dict[str, float]]:
        torch.manual_seed(0)
        sets = timing.input_sets(
            lambda: ((spread * torch.randn(rows, tokens, device="cuda")).to(_DTYPES[kind]),)
        )
        calls = contenders(top_k, top_p)
        for name, call in calls.items():
            check_kept(name, call(*sets[0]), sets[0][0], top_k, top_p)
        seconds = timing.time_on_gpu(calls, sets)
        return seconds.pop("ours"), seconds

    words = [f"{rows}x{tokens} {kind}", top_k and f"top_k {top_k}", top_p and f"top_p {top_p}"]
    name = ", ".join(word for word in [*words, spread > 1 and "peaked"] if word)
    return CustomCase(name=name, measure=measure, part="one row" if rows == 1 else "a batch")


GROUPS = (
    Group(
        name="sampling",
        description=(
            "`tc.sample` at temperature 0.8, against PyTorch's `sort` or `topk` followed by "
            "`softmax`, `cumsum` and a draw. Logits are normal with deviation 1, which spreads "
            "the probability over most of a row, or 4 where a case says peaked."
        ),
        cases=[
            *(
                case(rows, 128_256, kind, *options)
                for rows in (64, 1)
                for kind, *options in (
                    ("fp32", 50, 0.9),
                    ("fp32", None, 0.9),
                    ("bf16", 50, 0.9),
                    ("bf16", None, 0.9),
                    ("bf16", None, 0.9, 4),
                    ("bf16", None, None),
                )
            ),
            case(64, 128_256, "fp32", 1000, None),
            case(64, 128_256, "fp32", None, 0.3),
            case(64, 50_257, "bf16", 40, 0.95),
            case(512, 32_000, "bf16", 50, 0.9),
        ],
    ),
)
