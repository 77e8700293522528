"""Checks the arguments of attention, and turns them into a Problem."""

import struct
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...core._op import Request, Result
from ...core._require import require_axes, require_indices, require_one_float
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Scalar, Word
from ...runtime._sizes import apply
from ._config import AttentionConfig
from ._expressions import Mask, Score
from ._formula import formula_of
from ._problem import MAX_LENGTH, NARROW_SIZE, UNLIMITED, CacheScale, Dropout, Form, Problem

MAX_SIZE, MAX_VALUE_SIZE = 576, 512
UNREAD = "on the device"  # stands for a longest length that could not be read without a wait
BATCHED = ("batch", "heads", "length", "head size")
PACKED = ("tokens", "heads", "head size")
PAGED = ("pages", "page size", "heads", "head size")
_KEY_AXES = {"dense": BATCHED, "varlen": PACKED, "paged": PAGED}


class Options(NamedTuple):
    causal: bool | str
    version: str
    config: AttentionConfig | None
    max_seqlen_q: int | str | None
    max_seqlen_k: int | str | None
    window: tuple[int | None, ...] | None
    has_positive_scale: bool
    drops: bool
    deterministic: bool
    score: str | None  # the expressions of a tc.Score and a tc.Mask
    rule: str | None


def infer_results(form: Form, request: Request) -> list[Result]:
    q, v_name = request.arrays["q"], "v_cache" if form == "paged" else "v"
    is_packed = "cu_seqlens_q" in request.arrays
    require_axes(q, "q", PACKED if is_packed else BATCHED)
    require_axes(request.arrays[v_name], v_name, _KEY_AXES[form])
    shape = (*q.shape[:-1], request.arrays[v_name].shape[-1])
    if is_packed:
        results = [Result(shape, q.dtype), Result((shape[1], shape[0]), dt.real_of(q.dtype))]
    else:
        results = [Result(shape, q.dtype, order_of(q)), Result(shape[:-1], dt.real_of(q.dtype))]
    return results[: len(request.outs)]


def order_of(x: Operand) -> tuple[int, ...] | None:
    """An array that is stored token by token gets such a result, whose heads merge with no copy."""
    return (0, 2, 1, 3) if x.ndim == 4 and x.strides[2] > x.strides[1] > 0 else None


def check_problem(
    form: Form, request: Request, results: Sequence[Operand], wanted: Collection[str] = ()
) -> Problem:
    """`wanted` are the inputs whose gradients are."""
    arrays, options = request.arrays, request.options
    k_name, v_name = ("k_cache", "v_cache") if form == "paged" else ("k", "v")
    is_packed = "cu_seqlens_q" in arrays
    q = standard_view(arrays["q"], "q", PACKED if is_packed else BATCHED)
    k, v = (standard_view(arrays[name], name, _KEY_AXES[form]) for name in (k_name, v_name))
    if form == "paged":
        require_cache_dtypes({"q": q}, k, v)
    else:
        require_one_float({"q": q, "k": k, "v": v})
    if k.shape[:3] != v.shape[:3]:
        raise ValueError(
            f"{k_name} has shape {arrays[k_name].shape} and {v_name} {arrays[v_name].shape}; they "
            "may differ only in the head size"
        )
    _check_heads(q, k, v, k_name, v_name)
    if "grad" in arrays and (k.shape[3] > NARROW_SIZE or v.shape[3] > NARROW_SIZE):
        raise ValueError(
            f"q has head size {q.shape[3]} and v {v.shape[3]}, but the gradient of attention takes "
            f"head sizes up to {NARROW_SIZE}; use smaller heads, or only the forward call"
        )

    fields = {"dense": _dense, "varlen": _varlen, "paged": _paged}[form](arrays, q, k, options)
    rows = q.shape[2] * (q.shape[1] // k.shape[1])
    if rows > MAX_LENGTH or fields["keys"] > MAX_LENGTH:
        raise ValueError(
            f"a key head has {rows} queries and {fields['keys']} keys, and the limit for each is "
            f"{MAX_LENGTH}; split the call"
        )
    left, right, bottom_right = _band(form, options, q.shape[2], fields["keys"])
    shift = fields["keys"] - q.shape[2] if options.causal and bottom_right else 0
    for name, kind, text in ("score", Score, options.score), ("rule", Mask, options.rule):
        if text is not None:
            fields[name] = formula_of(kind, text, request, shift, wanted)
    real = dt.real_of(q.dtype)
    scalars = {name: Scalar(index, real) for index, name in enumerate(request.numbers)}
    out, lse = results[0], results[1].with_axis(-1) if len(results) > 1 else None
    if is_packed:
        out, lse = standard_view(out, "out", PACKED), lse and lse.with_axis(0)
    problem = Problem(
        form=form,
        q=q,
        k=k,
        v=v,
        out=out,
        is_packed=is_packed,
        lse=lse,
        left=left,
        right=right,
        bottom_right=bottom_right,
        scale=scalars.get("scale") or _constant(q.shape[3] ** -0.5, real),
        scale_is_positive=options.has_positive_scale,
        softcap=scalars.get("softcap"),
        dropout=_dropout(request, scalars["dropout"]) if options.drops else None,
        cache_scales=cache_scales(request, k),
        sinks=_sinks(arrays.get("sinks"), q),
        **fields,
    )
    if k.shape[3] > NARROW_SIZE and v.shape[3] < k.shape[3] and _step_alike(k, v):
        size, value_size = problem.padded_sizes
        return replace(problem, looks_latent=bool(value_size <= size))
    return problem


def _sinks(sinks: Operand | None, q: Operand) -> Operand | None:
    if sinks is not None and sinks.dtype not in dt.FLOATS:
        raise TypeError(f"sinks is {sinks.dtype}; use one of {dt.names(dt.FLOATS)}")
    if sinks is not None and sinks.shape != (q.shape[1],):
        raise ValueError(
            f"sinks has shape {sinks.shape}; pass one logit for each of q's {q.shape[1]} heads"
        )
    return sinks


def _step_alike(k: Operand, v: Operand) -> bool:
    return all(n == 1 or a == b for n, a, b in zip(v.shape, k.strides, v.strides))


def standard_view(x: Operand, name: str, axes: tuple[str, ...]) -> Operand:
    """An array with these axes, as (batch, heads, length, size)."""
    require_axes(x, name, axes)
    if axes == BATCHED:
        return x
    return (x.with_axis(0) if axes == PACKED else x).permuted([0, 2, 1, 3])


def require_cache_dtypes(others: Mapping[str, Operand], k: Operand, v: Operand) -> None:
    """Caches have the dtype of the other arrays, or both the same 8-bit one."""
    if k.dtype not in dt.FP8:
        require_one_float({**others, "k_cache": k, "v_cache": v})
        return
    require_one_float(others)
    if k.dtype != v.dtype:
        raise TypeError(f"k_cache is {k.dtype}, but v_cache is {v.dtype}; convert one")


def cache_scales(request: Request, cache: Operand) -> tuple[CacheScale, CacheScale]:
    return _cache_scale(request, "k_scale", cache), _cache_scale(request, "v_scale", cache)


def _cache_scale(request: Request, name: str, cache: Operand) -> CacheScale:
    array, heads = request.arrays.get(name), cache.shape[1]
    if array is None and name not in request.numbers:
        return CacheScale(_constant(1, dt.FLOAT32))
    if cache.dtype not in dt.FP8:
        raise ValueError(
            f"{name} is given, but the cache is {cache.dtype}; leave it out, or use a cache of "
            f"{' or '.join(map(str, dt.FP8))}"
        )
    if array is None:
        return CacheScale(Scalar([*request.numbers].index(name), dt.FLOAT32))
    if array.dtype != dt.FLOAT32:
        raise TypeError(f"{name} is {array.dtype}; pass a number, or a float32 array")
    if array.size == 1:
        return CacheScale(array=array.view((heads,), (0,)))
    if array.shape != (heads,):
        raise ValueError(
            f"{name} has shape {array.shape}; pass one element, or one for each of the cache's "
            f"{heads} heads"
        )
    return CacheScale(array=array)


def check_pages(arrays: Mapping[str, Operand], batch: int, cache: Operand) -> int:
    """Checks the page table and the lengths. Returns the most keys that a sequence can have."""
    table = _indices(arrays, "page_table", ("batch", "pages of a sequence"))
    lengths = _indices(arrays, "lengths", ("batch",))
    if not table.shape[0] == lengths.shape[0] == batch:
        raise ValueError(
            f"page_table has shape {table.shape} and lengths {lengths.shape}, but the batch is "
            f"{batch}; give each one row for every sequence"
        )
    capacity = table.shape[1] * cache.shape[2]
    if capacity > MAX_LENGTH or cache.shape[0] >= 2**31:
        raise ValueError(
            f"the cache has {cache.shape[0]} pages and page_table room for {capacity} keys; the "
            f"limits are {2**31 - 1} and {MAX_LENGTH}"
        )
    return capacity


def check_starts(arrays: Mapping[str, Operand], name: str) -> Operand:
    starts = _indices(arrays, name, ("sequences + 1",))
    if not 1 <= starts.size <= MAX_LENGTH:
        raise ValueError(
            f"{name} has {starts.size} entries; it needs the start of every sequence and the end "
            f"of the last, {MAX_LENGTH} at most"
        )
    return starts


def _indices(arrays: Mapping[str, Operand], name: str, axes: tuple[str, ...]) -> Operand:
    x = arrays[name]
    require_indices(x, name)
    require_axes(x, name, axes)
    return x


def _check_heads(q: Operand, k: Operand, v: Operand, k_name: str, v_name: str) -> None:
    if q.shape[3] != k.shape[3]:
        raise ValueError(
            f"q has head size {q.shape[3]}, but {k_name} has {k.shape[3]}; they must be equal"
        )
    for name, x, limit in ("q", q, MAX_SIZE), (v_name, v, MAX_VALUE_SIZE):
        if not 1 <= x.shape[3] <= limit:
            raise ValueError(
                f"{name} has head size {x.shape[3]}, and it must be from 1 to {limit}; "
                "the head size is the last axis"
            )
    if k.shape[1] == 0 or q.shape[1] % k.shape[1]:
        raise ValueError(
            f"q has {q.shape[1]} heads and {k_name} has {k.shape[1]}; the second must divide the "
            "first (check the order of the axes)"
        )


def _dense(arrays: Mapping[str, Operand], q: Operand, k: Operand, _: Options) -> dict[str, Any]:
    if q.shape[0] != k.shape[0]:
        raise ValueError(
            f"q has a batch of {q.shape[0]}, but k has {k.shape[0]}; to share keys, broadcast them"
        )
    keys, mask = k.shape[2], arrays.get("mask")
    if mask is not None:
        if mask.dtype not in (dt.BOOL, *dt.FLOATS):
            raise TypeError(
                f"mask is {mask.dtype}; use bool (True attends), or one of {dt.names(dt.FLOATS)} "
                "to add to the scores"
            )
        mask = mask.broadcast_to((*q.shape[:3], keys), "mask")
    return {"sequences": q.shape[0], "keys": keys, "longest": (q.shape[2], keys), "mask": mask}


def _varlen(
    arrays: Mapping[str, Operand], q: Operand, k: Operand, options: Options
) -> dict[str, Any]:
    starts, key_starts = (check_starts(arrays, f"cu_seqlens_{x}") for x in "qk")
    if starts.dtype != key_starts.dtype:
        raise TypeError(
            f"cu_seqlens_q is {starts.dtype}, but cu_seqlens_k is {key_starts.dtype}; convert one"
        )
    if starts.shape != key_starts.shape:
        raise ValueError(
            f"cu_seqlens_q has {starts.size} entries and cu_seqlens_k {key_starts.size}; each "
            "needs the start of every sequence and the end of the last"
        )
    return {
        "sequences": starts.size - 1,
        "keys": k.shape[2],
        "longest": (
            _longest("max_seqlen_q", options.max_seqlen_q, q, starts),
            _longest("max_seqlen_k", options.max_seqlen_k, k, starts),
        ),
        "query_starts": starts,
        "key_counts": key_starts,
    }


def _paged(
    arrays: Mapping[str, Operand], q: Operand, k: Operand, options: Options
) -> dict[str, Any]:
    starts, hint = None, options.max_seqlen_q
    sequences, _, queries, _ = q.shape
    if "cu_seqlens_q" in arrays:
        starts = check_starts(arrays, "cu_seqlens_q")
        sequences = starts.size - 1
        if hint is None or (
            isinstance(hint, str) and hint == UNREAD
        ):  # all but one may be decoding
            hint = apply(max, queries - sequences + 1, 1)
        queries = _longest("max_seqlen_q", hint, q, starts)
    elif hint is not None:
        raise ValueError(f"max_seqlen_q is {hint!r} without cu_seqlens_q; pass both, or neither")
    keys = check_pages(arrays, sequences, k)
    return {
        "sequences": sequences,
        "keys": keys,
        "longest": (queries, keys),
        "query_starts": starts,
        "key_counts": arrays["lengths"],
        "page_table": arrays["page_table"],
    }


def _longest(name: str, hint: Any, x: Operand, starts: Operand) -> int:
    if isinstance(hint, str) and hint == UNREAD:  # twice the mean is as good a guess as any
        hint = 2 * x.shape[2] // max(starts.size - 1, 1)
    elif not _is_count(hint):
        raise ValueError(f"{name} is {hint!r}; pass an integer, 0 or more")
    longest: int = apply(_within, hint, x.shape[2])
    return longest


def _band(form: Form, options: Options, queries: int, keys: int) -> tuple[int, int, bool]:
    """How far a query sees on each side of the diagonal, and whether that is the bottom right."""
    causal, window = options.causal, (None, None) if options.window is None else options.window
    if causal not in (False, True, "top_left", "bottom_right"):
        raise ValueError(f'causal is {causal!r}; use False, True, "top_left" or "bottom_right"')
    if causal and not isinstance(causal, str) and form == "dense" and queries != keys:
        raise ValueError(
            f"causal=True is ambiguous with {queries} queries and {keys} keys; use "
            '"bottom_right" if the queries are the last tokens, or "top_left" if the first'
        )
    is_pair = isinstance(window, tuple) and len(window) == 2
    if not is_pair or not all(side is None or _is_count(side) for side in window):
        raise ValueError(
            f"window is {window!r}; pass (left, right), each 0 or more, or None for no limit"
        )
    left, right = (UNLIMITED if side is None else min(int(side), UNLIMITED) for side in window)
    return left, 0 if causal else right, causal != "top_left"


def _dropout(request: Request, rate: Word) -> Dropout:
    array = request.arrays.get("seed")
    if array is None:
        return Dropout(rate, Scalar([*request.numbers].index("seed"), dt.INT64), None)
    if array.dtype != dt.INT64:
        raise TypeError(f"seed is {array.dtype}; pass an integer, or an array of one int64")
    if array.size != 1:
        raise ValueError(f"seed has shape {array.shape}; pass an integer, or an array of one int64")
    return Dropout(rate, 0, array)


def _within(length: int, tokens: int) -> int:
    return max(1, min(int(length), tokens))


def _is_count(value: Any) -> bool:
    # An array has __index__ too, but reading one would wait for the device.
    is_integer = hasattr(value, "__index__") and not hasattr(type(value), "__len__")
    return is_integer and value >= 0


def _constant(value: float, dtype: dt.DType) -> Word:
    word: int = struct.unpack("<q", struct.pack("<d" if dtype.size == 8 else "<f4x", value))[0]
    return word
