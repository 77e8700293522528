"""Paged attention as a server calls it: prompts, uneven lengths, fp8 caches and latent heads."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

import tensorcraft as tc

from ..cases import Case, Expected, Extra, Group, Work
from ..timing import Inputs
from ._memory_bound import COPY
from .attention import Shape, paged_case, reference

_FP8_SCALE = 2.0**-6
_EIGHT_SPLITS = tc.AttentionConfig(split_kv=8)


def _random(*shape: int, device: str) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def _places(lengths: Sequence[int], page_size: int, device: str) -> tuple[Any, Any]:
    """A table of shuffled pages, and the lengths, which are whole pages."""
    counts = [length // page_size for length in lengths]
    pages = torch.randperm(sum(counts), dtype=torch.int32, device=device).split(counts)
    table = torch.nn.utils.rnn.pad_sequence(list(pages), batch_first=True)
    return table, torch.tensor(lengths, dtype=torch.int32, device=device)


def _cache(shape: Shape, lengths: Sequence[int], page_size: int, device: str) -> Any:
    pages = sum(lengths) // page_size
    return _random(pages, page_size, shape.key_heads, shape.size, device=device)


def _each_sequence(queries: Any, k: Any, v: Any, table: Any, lengths: Any) -> list[Expected]:
    """Each of `queries` is (heads, tokens, size). Several tokens are a whole, causal prompt."""
    parts = []
    for q, pages, length in zip(queries, table.long(), lengths.tolist()):
        own = (x[pages[: length // x.shape[1]]].flatten(0, 1).transpose(0, 1)[None] for x in (k, v))
        parts.append(reference(q[None], *own, causal=q.shape[1] > 1))
    return parts


def _decoded(q: Any, k: Any, v: Any, table: Any, lengths: Any, *_: Any) -> Expected:
    parts = _each_sequence(q, k, v, table, lengths)
    return Expected(
        torch.cat([x.value for x in parts]), q.dtype, torch.cat([x.slack for x in parts])
    )


def uneven_case(shape: Shape, title: str, long: Sequence[int], page_size: int = 16) -> Case:
    """The other sequences share what `long` leaves of the shape's keys."""
    others = shape.batch - len(long)
    short, spare = divmod((shape.batch * shape.keys - sum(long)) // page_size, others)
    lengths = [*long, *((short + (i < spare)) * page_size for i in range(others))]

    def make_inputs(device: str) -> Inputs:
        q = _random(shape.batch, shape.heads, 1, shape.size, device=device)
        caches = (_cache(shape, lengths, page_size, device) for _ in "kv")
        even = _places([shape.keys] * shape.batch, page_size, device)
        return q, *caches, *_places(lengths, page_size, device), *even

    return Case(
        name=f"{shape} {title}",
        make_inputs=make_inputs,
        ours=lambda *inputs, **options: tc.attention_paged(*inputs[:5], **options),
        peers={"8 splits": lambda *inputs: tc.attention_paged(*inputs[:5], config=_EIGHT_SPLITS)},
        extras={"even": Extra(lambda *inputs: tc.attention_paged(*inputs[:3], *inputs[5:]))},
        reference=_decoded,
        work=shape.cache_bytes,
    )


def mixed_case(shape: Shape, prompt: int, page_size: int = 16) -> Case:
    """A prompt, and then a step of each of the shape's sequences."""
    lengths = [prompt, *[shape.keys] * shape.batch]

    def make_inputs(device: str) -> Inputs:
        q = _random(prompt + shape.batch, shape.heads, shape.size, device=device)
        caches = (_cache(shape, lengths, page_size, device) for _ in "kv")
        starts = torch.tensor([0, *range(prompt, len(q) + 1)], dtype=torch.int32, device=device)
        return q, *caches, *_places(lengths, page_size, device), starts

    def together(*inputs: Any, **options: Any) -> Any:
        options |= {"cu_seqlens_q": inputs[5], "max_seqlen_q": prompt, "causal": True}
        return tc.attention_paged(*inputs[:5], **options)

    def apart(q: Any, k: Any, v: Any, table: Any, lengths: Any, _: Any) -> Any:
        out = torch.empty_like(q)
        first, first_out = (x[:prompt].transpose(0, 1)[None] for x in (q, out))
        tc.attention_paged(first, k, v, table[:1], lengths[:1], causal=True, out=first_out)
        steps, steps_out = (x[prompt:, :, None] for x in (q, out))
        tc.attention_paged(steps, k, v, table[1:], lengths[1:], out=steps_out)
        return out

    def expected(q: Any, *rest: Any) -> Expected:
        queries = (x.transpose(0, 1) for x in q.split([prompt, *[1] * shape.batch]))
        parts = _each_sequence(queries, *rest[:4])
        values, slacks = ([getattr(x, name)[0] for x in parts] for name in ("value", "slack"))
        value, slack = (torch.cat(x, 1).transpose(0, 1) for x in (values, slacks))
        return Expected(value, q.dtype, slack)

    prefill = shape._replace(batch=1, queries=prompt, keys=prompt, causal=True)
    return Case(
        name=f"{shape} and a prompt of {prompt}",
        make_inputs=make_inputs,
        ours=together,
        peers={"two calls": apart},
        reference=expected,
        work=Work(shape.flops.amount + prefill.flops.amount, shape.flops.unit),
    )


def fp8_case(shape: Shape, page_size: int = 16) -> Case:
    lengths = [shape.keys] * shape.batch

    def make_inputs(device: str) -> Inputs:
        q = _random(shape.batch, shape.heads, 1, shape.size, device=device)
        caches = (_cache(shape, lengths, page_size, device) / _FP8_SCALE for _ in "kv")
        narrow = [x.clamp(-448, 448).to(torch.float8_e4m3fn) for x in caches]
        wide = (x.bfloat16() * _FP8_SCALE for x in narrow)  # exactly the same values
        return q, *wide, *_places(lengths, page_size, device), *narrow

    attend = functools.partial(tc.attention_paged, k_scale=_FP8_SCALE, v_scale=_FP8_SCALE)
    return Case(
        name=str(shape),
        make_inputs=make_inputs,
        ours=lambda q, *rest, **options: attend(q, *rest[4:], *rest[2:4], **options),
        peers={"bfloat16": lambda *inputs: tc.attention_paged(*inputs[:5])},
        reference=_decoded,
        work=Work(shape.cache_bytes.amount / 2, shape.cache_bytes.unit),
    )


def latent_case(batch: int, heads: int, keys: int, page_size: int = 64) -> Case:
    shape, lengths = Shape(batch, heads, 1, 1, keys, 576), [keys] * batch

    def make_inputs(device: str) -> Inputs:
        q = _random(batch, heads, 1, 576, device=device)
        # Each sequence's pages are shuffled only among themselves, so that the peer needs no copy.
        width = keys // page_size
        table = torch.rand(batch, width, device=device).argsort(1)
        table += width * torch.arange(batch, device=device)[:, None]
        counts = torch.tensor(lengths, dtype=torch.int32, device=device)
        return q, _cache(shape, lengths, page_size, device), table.int(), counts

    def unfused(q: Any, cache: Any, *_: Any) -> Any:
        k = cache.view(batch, keys, 576)
        return ((q[:, :, 0] * 576**-0.5 @ k.mT).softmax(-1) @ k[..., :512])[:, :, None]

    return Case(
        name=str(shape),
        make_inputs=make_inputs,
        ours=lambda q, k, *rest, **options: tc.attention_paged(
            q, k, k[..., :512], *rest, **options
        ),
        peers={"two products": unfused},
        reference=lambda q, k, *places: _decoded(q, k, k[..., :512], *places),
        work=Work.bytes_moved(2 * 576 * batch * keys),
        extras={"copy": COPY},
        part=f"{heads} heads",
    )


_PROMPTS = (
    Shape(4, 32, 8, 4096, 4096, 128, causal=True),
    Shape(8, 32, 8, 512, 8192, 128),
    Shape(3, 20, 20, 1531, 1531, 128, causal=True),
    Shape(16, 12, 12, 1024, 1024, 64, causal=True),
)
_STEP = Shape(64, 32, 8, 1, 4096, 128)

GROUPS = (
    Group(
        name="paged_prefill",
        description="Prompts on shuffled pages, against our call on contiguous arrays.",
        cases=[*(paged_case(shape, 16) for shape in _PROMPTS), paged_case(_PROMPTS[0], 256)],
    ),
    Group(
        name="paged_uneven",
        description=(
            "Paged decoding of unequal lengths, against cutting every sequence in 8. The yardstick "
            "is our call on as many keys in equal lengths."
        ),
        yardstick="even",
        cases=[
            uneven_case(_STEP._replace(keys=1024), "one of 32768", [32768]),
            uneven_case(_STEP._replace(batch=256, keys=512), "one of 32768", [32768]),
            uneven_case(_STEP._replace(batch=16), "halving", [32768 >> i for i in range(4)]),
        ],
    ),
    Group(
        name="paged_mixed",
        description="A prompt and decode steps, packed into one call, against a call for each.",
        cases=[mixed_case(_STEP, 2048), mixed_case(_STEP._replace(batch=16, keys=2048), 512)],
    ),
    Group(
        name="paged_fp8",
        description="Decoding from an e4m3 cache, against bfloat16. The rate counts the fp8 bytes.",
        cases=[
            fp8_case(_STEP),
            fp8_case(_STEP._replace(batch=4, keys=32768)),
            fp8_case(Shape(64, 64, 8, 1, 4096, 64)),
        ],
    ),
    Group(
        name="latent",
        description=(
            "Latent decoding from pages of 64: keys of 576, whose first 512 are the values. The "
            "peer is PyTorch's two products and softmax on contiguous keys."
        ),
        cases=[latent_case(64, 16, 4096), latent_case(8, 16, 32768), latent_case(64, 128, 4096)],
        yardstick="copy",
    ),
)
