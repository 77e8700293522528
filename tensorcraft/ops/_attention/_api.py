"""The public attention calls. They only sort their arguments; the planner checks them, once."""

import math
from typing import Any

from ...core._bridge import is_traced
from ...core._call import call
from ...core._expression._operands import as_number, as_softcap
from ...core._op import Op
from ...runtime._dlpack import HOST_DEVICES
from ...runtime._libraries import is_array
from .._seeds import add_seed
from ._append import KV_APPEND
from ._check import UNREAD
from ._config import AttentionConfig, AttentionVersion
from ._expressions import Mask, Score, add_operands
from ._op import ATTENTION, PAGED, VARLEN

Window = tuple[int | None, int | None]


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool | str = False,
    mask: Any = None,
    score: Score | None = None,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    deterministic: bool = False,
    return_lse: bool = False,
    version: AttentionVersion | str = "auto",
    config: AttentionConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`softmax(scale * q @ k.T) @ v`, without storing the scores.

    Arrays are (batch, heads, length, head size), with any strides. Query head h reads key head
    `h // (query heads / key heads)`. A row with no key to attend to gives zeros.

    causal: True, or for unequal lengths "top_left" or "bottom_right".
    mask: boolean (True attends) or additive; broadcasts to (batch, heads, queries, keys). Or a
        `tc.Mask`.
    score: a `tc.Score`, which changes the scores after `softcap` and before they are masked.
    scale: by default 1 / sqrt(head size).
    window: (left, right) keys on each side of the diagonal, inclusive; None for no limit.
    softcap: scaled scores become `softcap * tanh(score / softcap)` before they are masked.
    sinks: a logit for each query head, which joins the softmax's sum and has no value.
    dropout: the share of the weights to set to zero. The others are divided by 1 - dropout.
    seed: decides which: an integer, or an array of one int64 that is read on the device. By default
        one is drawn from PyTorch's generator for tensors, and else from NumPy's global one.
    deterministic: the gradients have the same bits every time, and take longer.
    return_lse: return (result, log-sum-exp of each row's scores). `out` may then be a pair.
    version, config: a kernel, and its tiles.
    stream: a CuPy or PyTorch stream, or a handle; by default the library's current one.
    """
    inputs = {"q": q, "k": k, "v": v}
    numbers: dict[str, Any] = {}
    score_text = rule = None
    if isinstance(mask, Mask):
        rule = add_operands(mask, inputs, numbers)
    elif mask is not None:
        if not is_array(mask):
            raise TypeError(f"mask is a {type(mask).__name__}; pass an array or a tc.Mask")
        inputs["mask"] = mask
    if score is not None:
        if not isinstance(score, Score):
            raise TypeError(f"score is a {type(score).__name__}; pass a tc.Score")
        score_text = add_operands(score, inputs, numbers)
    options = (causal, version, config, None, None)
    return _attend(
        ATTENTION,
        inputs,
        options,
        window,
        scale,
        softcap,
        sinks,
        return_lse,
        out,
        stream,
        numbers,
        dropout,
        seed,
        deterministic,
        (score_text, rule),
    )


def attention_varlen(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    *,
    max_seqlen_q: int,
    max_seqlen_k: int,
    causal: bool | str = False,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    dropout: float = 0.0,
    seed: Any = None,
    deterministic: bool = False,
    return_lse: bool = False,
    version: AttentionVersion | str = "auto",
    config: AttentionConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Attention within each of several sequences, packed as (tokens, heads, head size).

    Sequence i has the queries from `cu_seqlens_q[i]` up to `cu_seqlens_q[i + 1]`, and likewise for
    keys. Both arrays are read on the device. The longest lengths only guide the choice of tiles:
    one that is an array on the device is not read, but guessed.
    `causal=True` means bottom right, and the log-sum-exp is (heads, tokens). The other options are
    those of `attention`.
    """
    inputs = {"q": q, "k": k, "v": v, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    if type(max_seqlen_q) is not int or type(max_seqlen_k) is not int:
        max_seqlen_q, max_seqlen_k = _as_hint(max_seqlen_q), _as_hint(max_seqlen_k)
    options = (causal, version, config, max_seqlen_q, max_seqlen_k)
    return _attend(
        VARLEN,
        inputs,
        options,
        window,
        scale,
        softcap,
        sinks,
        return_lse,
        out,
        stream,
        {},
        dropout,
        seed,
        deterministic,
    )


def attention_paged(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    page_table: Any,
    lengths: Any,
    *,
    cu_seqlens_q: Any = None,
    max_seqlen_q: int | None = None,
    k_scale: Any = None,
    v_scale: Any = None,
    causal: bool | str = False,
    scale: float | None = None,
    window: Window | None = None,
    softcap: float | None = None,
    sinks: Any = None,
    return_lse: bool = False,
    version: AttentionVersion | str = "auto",
    config: AttentionConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Attention of q, (batch, heads, new tokens, head size), to a paged cache.

    The caches are (pages, page size, heads, head size). Sequence b has `lengths[b]` keys, the new
    ones included, on the pages `page_table[b]`. Both are read on the device, so a captured call
    follows them as they change. `causal=True` means bottom right. For latent attention, pass a
    view such as `k_cache[..., :512]` as `v_cache`.

    cu_seqlens_q: q is packed as (tokens, heads, head size), and sequence b has the queries from
        `cu_seqlens_q[b]` up to `cu_seqlens_q[b + 1]`. The log-sum-exp is then (heads, tokens).
    max_seqlen_q: the most that one has. It only guides the choice of kernels.
    k_scale, v_scale: for fp8 caches, real value = stored value x scale. Each is a number, or a
        float32 array of one element or of one for each key head. The default is 1.

    The other options are those of `attention`.
    """
    inputs = {
        "q": q,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "page_table": page_table,
        "lengths": lengths,
    }
    if cu_seqlens_q is not None:
        inputs["cu_seqlens_q"] = cu_seqlens_q
    if max_seqlen_q is not None and type(max_seqlen_q) is not int:
        max_seqlen_q = _as_hint(max_seqlen_q)
    options = (causal, version, config, max_seqlen_q, None)
    numbers = _cache_scales(inputs, k_scale, v_scale)
    return _attend(
        PAGED, inputs, options, window, scale, softcap, sinks, return_lse, out, stream, numbers
    )


def kv_append(
    k_cache: Any,
    v_cache: Any,
    k: Any,
    v: Any,
    page_table: Any,
    lengths: Any,
    *,
    cu_seqlens: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    stream: Any = None,
) -> None:
    """Writes k and v, (batch, heads, new tokens, head size), into the caches of `attention_paged`.

    `lengths` already includes the new tokens, which become each sequence's last. A token with no
    place in the page table, or on a page that does not exist, is dropped. For latent attention,
    whose values are part of the keys, pass None for both `v_cache` and `v`.

    cu_seqlens: k and v are packed as (tokens, heads, head size), and sequence b has the tokens from
        `cu_seqlens[b]` up to `cu_seqlens[b + 1]`.
    k_scale, v_scale: those of `attention_paged`. An fp8 cache gets value / scale, rounded to
        nearest and saturated.
    """
    if k_cache is None or (v_cache is None) != (v is None):
        raise TypeError(
            "k_cache, v_cache or v is None; pass the arrays to write into, and their new tokens"
        )
    inputs = {"k": k, "v": v, "page_table": page_table, "lengths": lengths}
    caches: tuple[Any, ...] = k_cache, v_cache
    if v is None:
        if v_scale is not None:
            raise ValueError("v_scale is given, but there is no v to scale; pass only k_scale")
        del inputs["v"]
        caches = (k_cache,)
    if cu_seqlens is not None:
        inputs["cu_seqlens"] = cu_seqlens
    call(KV_APPEND, (), inputs, caches, _cache_scales(inputs, k_scale, v_scale), stream)


def _cache_scales(inputs: dict[str, Any], k_scale: Any, v_scale: Any) -> dict[str, Any]:
    """Adds those that are arrays to `inputs`, and returns those that are numbers."""
    numbers = {}
    for name, scale in ("k_scale", k_scale), ("v_scale", v_scale):
        if scale is None:
            continue
        if is_array(scale):
            inputs[name] = scale
        else:
            numbers[name] = scale = float(as_number(scale, name))
            if not 1e-30 < scale < 1e30:
                raise ValueError(f"{name} is {scale}; pass from 1e-30 to 1e30")
    return numbers


def _as_hint(length: Any) -> Any:
    """An integer array with no axes is read if that needs no wait. The plan checks all else."""
    if not is_array(length) or length.shape != () or "int" not in str(length.dtype):
        return length
    is_on_host = not is_traced(length) and length.__dlpack_device__()[0] in HOST_DEVICES
    return int(length) if is_on_host else UNREAD


def _add_dropout(
    inputs: dict[str, Any], numbers: dict[str, Any], rate: Any, seed: Any, stream: Any
) -> bool:
    """Returns whether there is any."""
    rate = float(as_number(rate, "dropout"))
    if not 0 <= rate <= 1:
        raise ValueError(f"dropout is {rate}; pass from 0 to 1")
    if rate == 0:
        return False
    numbers["dropout"] = rate
    add_seed(inputs, numbers, seed, stream, "an array of one int64")
    return True


def _attend(
    op: Op,
    inputs: dict[str, Any],
    options: tuple[Any, ...],
    window: Any,
    scale: Any,
    softcap: Any,
    sinks: Any,
    return_lse: bool,
    out: Any,
    stream: Any,
    numbers: dict[str, Any],
    dropout: Any = 0.0,
    seed: Any = None,
    deterministic: bool = False,
    expressions: tuple[str | None, str | None] = (None, None),
) -> Any:
    if sinks is not None:
        inputs["sinks"] = sinks
    if scale is not None:
        numbers["scale"] = scale = float(as_number(scale, "scale"))
        if not math.isfinite(scale):
            raise ValueError(f"scale is {scale}; pass a finite number")
    if softcap is not None:
        numbers["softcap"] = as_softcap(softcap)
    if type(window) is list:
        window = tuple(window)
    if not return_lse:
        outs = (out,)
    else:
        outs = out if isinstance(out, tuple) else (out, None)
        if len(outs) != 2:
            raise ValueError(f"out has {len(outs)} items; pass (result, lse), or the result alone")
    drops = (type(dropout) is not float or dropout != 0) and _add_dropout(
        inputs, numbers, dropout, seed, stream
    )
    is_positive = scale is None or bool(scale > 1e-30)
    options = (*options, window, is_positive, drops, deterministic, *expressions)
    results = call(op, options, inputs, outs, numbers, stream)
    return tuple(results) if return_lse else results[0]
