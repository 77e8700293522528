"""Samples of the three forms of attention, and of kv_append."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ...core._call import call
from ...core._sample import (
    BFLOAT16,
    E4M3,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    Expected,
    HostArray,
    Sample,
    poisoned,
    random,
    roundoff,
    unit_roundoff,
    wide,
)
from . import _api
from ._config import AttentionConfig
from ._expressions import Mask, Score
from ._gradient import BACKWARD
from ._gradient_tiling import GradientConfig
from ._op import ATTENTION

_PAGE, _PAGES_EACH = 16, 19


def _attended(
    q: HostArray,
    k: HostArray,
    v: HostArray,
    causal: bool | str = False,
    mask: HostArray | None = None,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    return_lse: bool = False,
    sinks: HostArray | None = None,
) -> list[Expected]:
    """Arrays are (..., heads, length, head size), and every query has a key to attend to."""
    dtype, step, group = q.dtype, roundoff(q), q.shape[-3] // k.shape[-3]
    q, k, v = wide(q) / q.shape[-1] ** 0.5, wide(k).repeat(group, -3), wide(v).repeat(group, -3)
    queries, keys = q.shape[-2], k.shape[-2]
    ahead = np.arange(keys) - np.arange(keys - queries, keys)[:, None]
    left, right = window or (keys, queries + keys)
    scores = softcap * np.tanh(q @ k.mT / softcap) if softcap else q @ k.mT
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else wide(mask))
    scores = np.where((-left <= ahead) & (ahead <= (0 if causal else right)), scores, -np.inf)
    lse = np.logaddexp.reduce(scores, -1, keepdims=True)
    if sinks is not None:
        lse = np.logaddexp(lse, wide(sinks)[:, None, None])
    weights = np.exp(scores - lse)

    # A score errs with the size of its terms.
    error = step * (32 + 4 * (np.abs(q) @ np.abs(k).mT).max(-1, keepdims=True))
    sizes = weights @ np.abs(v)
    slack = error * sizes
    if dtype.itemsize == 2:  # tensor cores round each weight on its own; this is nine deviations
        slack += unit_roundoff(dtype) * np.minimum(sizes, 4 * np.sqrt(weights**2 @ v**2))
    sums = Expected(lse[..., 0], FLOAT64 if dtype == FLOAT64 else FLOAT32, 2 * error[..., 0])
    return [Expected(weights @ v, dtype, slack), *[sums] * return_lse]


def _operands(queries: int, keys: int, dtype: Any, size: int = 64) -> list[HostArray]:
    return [random((1, 2, queries, size), dtype, 1), *random((2, 1, 1, keys, size), dtype, 2)]


def attention() -> Iterator[Sample]:
    def sample(title: str, arrays: list[HostArray], **options: Any) -> Sample:
        return Sample(f"attention, {title}", _api.attention, arrays, _attended, options)

    for dtype in FLOATS:
        arrays, options = _operands(150, 150, dtype), {"causal": True, "return_lse": True}
        yield Sample("attention", _api.attention, arrays, _attended, options, in_table=True)
    for variant in ATTENTION.variants:
        arrays = _operands(5 if variant.name == "decode" else 131, 277, BFLOAT16, 128)
        yield sample(variant.name, arrays, version=variant.name)
    arrays = _operands(131, 277, FLOAT16)
    yield sample("boolean mask", arrays, mask=random((131, 277), bool))
    yield sample("additive mask", arrays, mask=random((2, 131, 277), FLOAT16))
    yield sample("window, softcap", arrays, causal="bottom_right", window=(40, 0), softcap=5.0)
    yield sample("sinks", arrays, sinks=np.array([4, 7], FLOAT32))
    yield sample("head size 256", _operands(70, 150, BFLOAT16, 256))
    yield sample("head size 512", _operands(70, 50, BFLOAT16, 512))
    yield sample("split keys", _operands(1, 700, BFLOAT16), config=AttentionConfig(split_kv=3))
    arrays = [*arrays, np.array([0.02, 0.05], FLOAT32), np.arange(277, dtype=np.int32) // 140]
    yield Sample("attention, score and mask", _in_documents, arrays, _attended_in_documents)


def _in_documents(q: Any, k: Any, v: Any, slopes: Any, doc: Any, **options: Any) -> Any:
    score = Score("score + slopes[head] * (key - query)", slopes=slopes)
    mask = Mask("doc[query] == doc[key]", doc=doc)
    return _api.attention(q, k, v, score=score, mask=mask, **options)


def _attended_in_documents(
    q: HostArray, k: HostArray, v: HostArray, slopes: HostArray, doc: HostArray
) -> list[Expected]:
    query, key = np.ogrid[: q.shape[2], : k.shape[2]]
    bias = wide(slopes)[:, None, None] * (key - query)
    return _attended(q, k, v, mask=np.where(doc[query] == doc[key], bias, -np.inf))


def _gradients(
    *arrays: Any,
    causal: bool,
    version: str = "auto",
    config: GradientConfig | None = None,
    deterministic: bool = False,
    out: Any = None,
    stream: Any = None,
) -> tuple[Any, ...]:
    inputs = dict(zip(("q", "k", "v", "result", "lse", "grad"), arrays))
    options = (
        causal,
        version,
        config,
        None,
        None,
        None,
        True,
        False,
        deterministic,
        None,
        None,
        "",
    )
    return tuple(call(BACKWARD, options, inputs, out or (None,) * 3, stream=stream))


def _differentiated(
    *arrays: HostArray, causal: bool, deterministic: bool = False
) -> list[Expected]:
    """For one key head."""
    dtype, (q, k, v, result, lse, grad) = arrays[0].dtype, map(wide, arrays)
    scale = q.shape[-1] ** -0.5
    weights = np.exp(scale * q @ k.mT - lse[..., None])
    weights = np.tril(weights) if causal else weights
    slopes = scale * weights * (grad @ v.mT - (grad * result).sum(-1, keepdims=True))
    sizes = (
        scale * weights * (np.abs(grad) @ np.abs(v).mT + np.abs(grad * result).sum(-1)[..., None])
    )

    def product(x: HostArray, x_sizes: HostArray, y: HostArray, axes: tuple[int, ...]) -> Expected:
        slack = 64 * roundoff(arrays[0]) * x_sizes @ np.abs(y)
        if dtype.itemsize == 2:  # tensor cores round each of x on its own; this is nine deviations
            slack += 4 * unit_roundoff(dtype) * np.sqrt(x**2 @ y**2) + 2**-20
        return Expected((x @ y).sum(axes, keepdims=True), dtype, slack.sum(axes, keepdims=True))

    return [
        product(slopes, sizes, k, ()),
        product(slopes.mT, sizes.mT, q, (1,)),
        product(weights.mT, weights.mT, grad, (1,)),
    ]


def attention_backward() -> Iterator[Sample]:
    def sample(title: str, dtype: Any, size: int, **options: Any) -> Sample:
        q, k, v = _operands(150, 150, dtype, size)
        results = [x.values.astype(x.dtype) for x in _attended(q, k, v, True, return_lse=True)]
        arrays = [q, k, v, *results, random(results[0].shape, dtype, 3)]
        name = ", ".join(filter(None, ("attention_backward", title)))
        return Sample(name, _gradients, arrays, _differentiated, {"causal": True, **options})

    for dtype in FLOATS:
        yield sample("", dtype, 64, deterministic=True)
    whole = GradientConfig(head_splits=1, adds_by_tma=False, overlaps_steps=False)
    for version in "wgmma", "mma":
        for size in 64, 128:
            yield sample(f"{version}, head size {size}", BFLOAT16, size, version=version)
        yield sample(f"{version}, whole groups", FLOAT16, 128, version=version, config=whole)


def _joined(parts: list[Expected]) -> Expected:
    values, dtypes, slacks = zip(*parts)
    return Expected(np.concatenate(values), dtypes[0], np.concatenate(slacks))


def _attended_packed(
    q: HostArray,
    k: HostArray,
    v: HostArray,
    q_starts: HostArray,
    k_starts: HostArray,
    **options: Any,
) -> Expected:
    parts = []
    q, k, v = (x.swapaxes(0, 1) for x in (q, k, v))
    for rows, keys in zip(itertools.pairwise(q_starts), itertools.pairwise(k_starts)):
        own = q[:, slice(*rows)], k[:, slice(*keys)], v[:, slice(*keys)]
        ((values, dtype, slack),) = _attended(*own, options["causal"])
        parts.append(Expected(values.swapaxes(0, 1).copy(), dtype, np.swapaxes(slack, 0, 1)))
    return _joined(parts)


def attention_varlen() -> Iterator[Sample]:
    sample = partial(Sample, function=_api.attention_varlen, reference=_attended_packed)
    starts = np.array([[0, 130, 137], [0, 140, 173]], np.int32)
    options = {"max_seqlen_q": 130, "max_seqlen_k": 140, "causal": True}

    def operands(dtype: Any) -> list[HostArray]:
        return [random((137, 4, 64), dtype), *random((2, 173, 2, 64), dtype, 1), *starts]

    for dtype in FLOATS:
        yield sample("attention_varlen", args=operands(dtype), options=options, in_table=True)
    for version in "wgmma", "mma", "decode", "simple":
        named = {**options, "version": version}
        yield sample(f"attention_varlen, {version}", args=operands(FLOAT16), options=named)


def _page_table() -> HostArray:
    pages = np.random.default_rng(0).permutation(2 * _PAGES_EACH)
    return pages.reshape(2, _PAGES_EACH).astype(np.int32)


def _cached(x: HostArray, table: HostArray, lengths: HostArray) -> HostArray:
    """A cache with each sequence's last tokens from `x`, and NaN in every other place."""
    cache = poisoned(np.empty((table.size, _PAGE, x.shape[1], x.shape[3])), x.dtype)
    for tokens, pages, length in zip(x.swapaxes(1, 2), table, lengths):
        places = np.arange(length)[-len(tokens) :]
        cache[pages[places // _PAGE], places % _PAGE] = tokens[-len(places) :]
    return cache


def _attended_paged(
    q: HostArray,
    k: HostArray,
    v: HostArray,
    table: HostArray,
    lengths: HostArray,
    causal: bool,
    cu_seqlens_q: HostArray | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
) -> Expected:
    k, v = wide(k) * k_scale, wide(v) * v_scale
    keys, values = (
        [np.concatenate(x[pages])[:length] for pages, length in zip(table, lengths)] for x in (k, v)
    )
    if cu_seqlens_q is not None:
        packed = np.concatenate(keys), np.concatenate(values)
        return _attended_packed(q, *packed, cu_seqlens_q, np.cumsum([0, *lengths]), causal=causal)
    parts = []
    for rows, *own in zip(q, keys, values):
        k, v = (x.swapaxes(0, 1)[None] for x in own)
        parts += _attended(rows[None], k, v, causal)
    return _joined(parts)


def attention_paged() -> Iterator[Sample]:
    sample = partial(Sample, function=_api.attention_paged, reference=_attended_paged)
    table, lengths = _page_table(), np.array([300, 90], np.int32)

    def operands(new: int, dtype: Any) -> list[HostArray]:
        caches = (_cached(x, table, lengths) for x in random((2, 2, 2, 300, 64), dtype, 1))
        return [random((2, 6, new, 64), dtype), *caches, table, lengths]

    for dtype in FLOATS:
        options: dict[str, Any] = {"causal": False}
        yield sample("attention_paged", args=operands(1, dtype), options=options, in_table=True)
    for version in "wgmma", "mma", "decode", "simple":
        options = {"causal": True, "version": version}
        yield sample(f"attention_paged, {version}", args=operands(5, BFLOAT16), options=options)
    options = {"causal": False, "config": AttentionConfig(shares=5)}
    yield sample("attention_paged, shares", args=operands(1, BFLOAT16), options=options)
    options = {"causal": True, "cu_seqlens_q": np.array([0, 1, 71], np.int32)}
    arrays = [random((71, 6, 64), BFLOAT16), *operands(1, BFLOAT16)[1:]]
    yield sample("attention_paged, a step and a prompt", args=arrays, options=options)
    q, k, v, *places = operands(1, BFLOAT16)
    arrays = [q, k.astype(E4M3), v.astype(E4M3), *places]
    options = {"causal": False, "k_scale": 0.5, "v_scale": 3.0}
    yield sample("attention_paged, fp8 cache", args=arrays, options=options)

    def latent(q: Any, cache: Any, *places: Any, **options: Any) -> Any:
        return _api.attention_paged(q, cache, cache[..., :512], *places, **options)

    def attended_latent(q: HostArray, cache: HostArray, *places: HostArray) -> Expected:
        return _attended_paged(q, cache, cache[..., :512], places[0], places[1], False)

    cache = _cached(random((2, 1, 300, 576), BFLOAT16, 1), table, lengths)
    arrays = [random((2, 16, 1, 576), BFLOAT16), cache, table, lengths]
    yield Sample("attention_paged, latent", latent, arrays, attended_latent)


def kv_append() -> Iterator[Sample]:
    def function(*arrays: Any, out: tuple[Any, Any], **options: Any) -> tuple[Any, Any]:
        _api.kv_append(*out, *arrays, **options)
        return out

    def reference(k: HostArray, v: HostArray, *places: HostArray) -> list[Expected]:
        return [Expected(_cached(wide(x), *places), x.dtype) for x in (k, v)]

    for dtype in FLOATS:
        arrays = *random((2, 2, 2, 19, 64), dtype), _page_table(), np.array([19, 45], np.int32)
        yield Sample("kv_append", function, arrays, reference, in_table=True, needs_out=True)

    def quantized(
        k: HostArray, v: HostArray, table: HostArray, lengths: HostArray, **options: Any
    ) -> list[Expected]:
        """For two sequences with as many new tokens each."""
        pairs = (k, options["k_scale"]), (v, options["v_scale"])
        new = (np.stack(np.split(wide(x) / scale, 2)).swapaxes(1, 2) for x, scale in pairs)
        return [Expected(_cached(x, table, lengths), E4M3) for x in new]

    packed = [*random((2, 38, 2, 64), BFLOAT16), *arrays[2:]]
    options = {"cu_seqlens": np.array([0, 19, 38], np.int32), "k_scale": 0.25, "v_scale": 2.0}
    yield Sample("kv_append, packed, to fp8", function, packed, quantized, options, needs_out=True)
