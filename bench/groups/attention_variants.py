"""Attention with a score, a mask or sinks, and as a transformers model calls it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tensorcraft as tc
from tensorcraft.torch import transformers_attention
from tensorcraft.torch._transformers_masks import make_mask

from ..cases import Case, Expected, Extra, Group, Work
from ..timing import Call, Inputs
from .attention import Shape, _operands, reference
from .attention_trained import _reference as gradient_reference
from .attention_trained import _trained

_DOCUMENT_SHARES = (0.21, 0.04, 0.33, 0.1, 0.07, 0.25)


class Variant(NamedTuple):
    """Causal attention, changed. The functions are FlexAttention's."""

    options: dict[str, Any]  # of tc.attention
    shows: Callable[..., Any]
    score: Callable[..., Any] | None = None


@functools.cache
def alibi(shape: Shape, device: Any) -> Variant:
    slopes = torch.exp2(-8 / shape.heads * torch.arange(1, shape.heads + 1, device=device))
    return Variant(
        {"score": tc.Score("score + slopes[head] * (key - query)", slopes=slopes)},
        lambda batch, head, query, key: key <= query,
        lambda score, batch, head, query, key: score + slopes[head] * (key - query),
    )


def _document_lengths(shape: Shape) -> Any:
    ends = (torch.tensor(_DOCUMENT_SHARES).cumsum(0) * shape.keys).round().long()
    return ends.diff(prepend=ends.new_zeros(1))


@functools.cache
def documents(shape: Shape, device: Any) -> Variant:
    lengths = _document_lengths(shape)
    rows = [torch.repeat_interleave(lengths.roll(row)) for row in range(shape.batch)]
    doc = torch.stack(rows).to(device, torch.int32)
    return Variant(
        {"mask": tc.Mask("doc[batch, query] == doc[batch, key]", doc=doc)},
        lambda batch, head, query, key: (key <= query) & (doc[batch, query] == doc[batch, key]),
    )


Make = Callable[[Shape, Any], Variant]


def _ours(make: Make, shape: Shape) -> Call:
    return lambda q, k, v: tc.attention(q, k, v, causal=True, **make(shape, q.device).options)


def _compiled() -> Any:
    torch.compiler.reset()  # past its limit of recompilations, it would run uncompiled
    return torch.compile(flex_attention, dynamic=False)


def _flex(make: Make, shape: Shape) -> Call:
    @functools.cache
    def prepared(device: Any) -> Call:
        _, shows, score = make(shape, device)
        blocks = create_block_mask(shows, shape.batch, None, shape.queries, shape.keys, device)
        is_grouped = shape.heads != shape.key_heads
        return functools.partial(
            _compiled(), score_mod=score, block_mask=blocks, enable_gqa=is_grouped
        )

    return lambda q, k, v: prepared(q.device)(q, k, v)


def _bias(make: Make, shape: Shape, device: Any, index: int) -> Any:
    """What is added to the scores of one head, counted through the batch."""
    _, shows, score = make(shape, device)
    key = torch.arange(shape.keys, device=device)
    at = *divmod(index, shape.heads), key[:, None], key
    zero = torch.zeros((), dtype=torch.float64, device=device)
    return torch.where(shows(*at), score(zero, *at) if score else zero, -torch.inf)


def _work(make: Make, shape: Shape, factor: float) -> Work:
    share = (
        float(_document_lengths(shape).square().sum()) / shape.keys**2 if make is documents else 1
    )
    return Work(factor * share * shape.flops.amount, shape.flops.unit)


def forward_case(make: Make, shape: Shape) -> Case:
    def expected(*inputs: Any) -> Expected:
        q, k, v = (x.flatten(0, 1)[:, None, None] for x in inputs)
        group = len(q) // len(k)
        parts = [
            reference(q[i], k[i // group], v[i // group], _bias(make, shape, q.device, i))
            for i in range(len(q))
        ]
        value = torch.cat([x.value for x in parts]).view(inputs[0].shape)
        return Expected(value, q.dtype, torch.cat([x.slack for x in parts]).view(value.shape))

    return Case(
        name=f"{make.__name__} {shape}",
        make_inputs=functools.partial(_operands, shape),
        ours=_ours(make, shape),
        peers={"FlexAttention": _flex(make, shape)},
        reference=expected,
        work=_work(make, shape, 1),
    )


def trained_case(make: Make, shape: Shape) -> Case:
    def make_inputs(device: str) -> Inputs:
        q, k, v = _operands(shape, device)
        return q, k, v, torch.randn_like(q)

    def expected(*inputs: Any) -> tuple[Expected, ...]:
        bias = functools.partial(_bias, make, shape, inputs[0].device)
        return gradient_reference(*inputs, causal=True, bias=bias)

    return Case(
        name=f"{make.__name__} {shape}",
        make_inputs=make_inputs,
        ours=_trained(_ours(make, shape)),
        peers={"FlexAttention": _trained(_flex(make, shape))},
        reference=expected,
        work=_work(make, shape, 3.5),
    )


def sinks_case(shape: Shape) -> Case:
    def make_inputs(device: str) -> Inputs:
        return *_operands(shape, device), torch.randn(shape.heads, device=device) + 4

    def expected(q: Any, k: Any, v: Any, sinks: Any) -> Expected:
        """A sink is one more key, of zeros and with a value of zeros, whose bias is the logit."""
        k, v = (torch.nn.functional.pad(x, (0, 0, 0, 1)) for x in (k, v))
        bias = torch.nn.functional.pad(sinks.double()[:, None, None], (shape.keys, 0))
        return reference(q, k, v, bias.expand(-1, shape.queries, -1))

    def eager(q: Any, k: Any, v: Any, sinks: Any) -> Any:
        rows = q.reshape(*k.shape[:2], -1, shape.size)  # heads that share their keys, together
        scores = (rows * shape.size**-0.5 @ k.mT).view(*q.shape[:3], -1)
        column = sinks.to(q.dtype)[:, None, None].expand(*q.shape[:3], 1)
        weights = torch.cat([scores, column], -1).softmax(-1)[..., :-1]
        return (weights.reshape(*rows.shape[:3], -1) @ v).view(q.shape)

    return Case(
        name=str(shape),
        make_inputs=make_inputs,
        ours=lambda q, k, v, sinks: tc.attention(q, k, v, sinks=sinks),
        peers={"eager": eager},
        extras={"no sinks": Extra(lambda q, k, v, _: tc.attention(q, k, v))},
        reference=expected,
        work=shape.cache_bytes if shape.queries == 1 else shape.flops,
    )


def adapter_case(shape: Shape, used: int, window: int | None = None) -> Case:
    """Of the keys, the first `used` are filled. If that is not all, the cache is static."""
    shift, reach = used - shape.queries, None if window is None else (window - 1, 0)

    @functools.cache
    def mask_on(device: Any) -> Any:
        from transformers import masking_utils

        function = masking_utils.causal_mask_function
        if window is not None:
            function = masking_utils.sliding_window_causal_mask_function(window)
        is_static = used < shape.keys
        return make_mask(
            batch_size=shape.batch,
            q_length=shape.queries,
            kv_length=shape.keys,
            q_offset=torch.tensor(shift, device=device) if is_static else shift,
            mask_function=function,
            local_size=window,
            allow_is_causal_skip=not is_static or shape.queries > 1,
            device=device,
        )

    def direct(q: Any, k: Any, v: Any) -> Any:
        k, v = k[:, :, :used], v[:, :, :used]
        return tc.attention(q, k, v, causal="bottom_right", window=reach).transpose(1, 2)

    def expected(q: Any, k: Any, v: Any) -> Expected:
        key = torch.arange(shape.keys, device=q.device)
        behind = key[shift:used, None] - key
        found = reference(q, k, v, (behind >= 0) & (behind < (window or used)))
        return Expected(found.value.transpose(1, 2), q.dtype, found.slack.transpose(1, 2))

    def make_inputs(device: str) -> Inputs:
        q, k, v = _operands(shape, device)
        return q.transpose(1, 2).contiguous().transpose(1, 2), k, v  # as a projection leaves it

    seen = sum(min(shift + i + 1, window or used) for i in range(shape.queries))
    return Case(
        name=f"{shape} window {window}" if window else f"{shape} static, {used} used",
        make_inputs=make_inputs,
        ours=lambda q, k, v: transformers_attention(None, q, k, v, mask_on(q.device))[0],
        peers={"direct": direct},
        reference=expected,
        work=Work.flops(4 * shape.batch * shape.heads * seen * shape.size),
    )


_SHAPES = (
    Shape(4, 16, 16, 4096, 4096, 128, causal=True),
    Shape(1, 32, 8, 8192, 8192, 128, causal=True),
    Shape(4, 16, 16, 4096, 4096, 64, causal=True),
)
_FLEX_NOTE = "FlexAttention's block mask is made ahead, and our time includes finding the tiles."

GROUPS = (
    Group(
        name="attention_flex",
        description=(
            "Causal attention in bfloat16 with ALiBi, or within six documents, against compiled "
            f"FlexAttention. {_FLEX_NOTE}"
        ),
        cases=[forward_case(make, shape) for make in (alibi, documents) for shape in _SHAPES],
    ),
    Group(
        name="attention_flex_trained",
        description=f"The same calls and their three gradients. {_FLEX_NOTE}",
        cases=[trained_case(make, shape) for make in (alibi, documents) for shape in _SHAPES],
    ),
    Group(
        name="attention_sinks",
        description=(
            "Attention with sinks, against two products and a softmax in PyTorch. The yardstick is "
            "our call without sinks."
        ),
        yardstick="no sinks",
        cases=[
            sinks_case(Shape(2, 64, 8, 2048, 2048, 64)),
            sinks_case(Shape(32, 64, 8, 1, 4096, 64)),
        ],
    ),
    Group(
        name="attention_adapter",
        description=(
            "One layer's attention as a transformers model calls it, with a sliding window or a "
            "static cache, against `tc.attention` told the same directly."
        ),
        cases=[
            adapter_case(Shape(1, 32, 8, 8192, 8192, 128), 8192, 1024),
            adapter_case(Shape(1, 32, 8, 1024, 8192, 128), 2048),
            adapter_case(Shape(16, 32, 8, 1, 16384, 128), 2048),
            adapter_case(Shape(1, 32, 8, 1, 16384, 128), 4096),
        ],
    ),
)
