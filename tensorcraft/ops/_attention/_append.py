"""The record of kv_append."""

from collections.abc import Sequence

from ...core._builder import PlanBuilder
from ...core._op import NoOptions, Op, Request, Result, Work
from ...core._sample import samples_beside
from ...runtime._operand import Operand
from ._check import (
    BATCHED,
    PACKED,
    PAGED,
    cache_scales,
    check_pages,
    check_starts,
    require_cache_dtypes,
    standard_view,
)
from ._helpers import copy_lines
from ._problem import MAX_LENGTH


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    arrays, pairs = request.arrays, []
    starts = check_starts(arrays, "cu_seqlens") if "cu_seqlens" in arrays else None
    axes = PACKED if starts else BATCHED
    for name, stored in zip("kv", results):
        cache = standard_view(stored, f"{name}_cache", PAGED)
        new = standard_view(arrays[name], name, axes)
        if new.shape[1::2] != cache.shape[1::2]:
            raise ValueError(
                f"{name} has {new.shape[1]} heads of size {new.shape[3]}, but {name}_cache has "
                f"{cache.shape[1]} of size {cache.shape[3]}; {name} is ({', '.join(axes)}), "
                f"and the cache ({', '.join(PAGED)})"
            )
        pairs.append((new, cache))

    (k, k_cache), (v, v_cache) = pairs[0], pairs[-1]
    require_cache_dtypes({"k": k, "v": v}, k_cache, v_cache)
    scales = cache_scales(request, k_cache)
    if k.shape[:3] != v.shape[:3] or k_cache.shape[:3] != v_cache.shape[:3]:
        caches = " and ".join(str(x.shape) for x in results)
        raise ValueError(
            f"k and v have shapes {arrays['k'].shape} and {arrays['v'].shape}, and their caches "
            f"{caches}; each pair may differ only in the head size"
        )
    if k.shape[2] > MAX_LENGTH:
        raise ValueError(
            f"k has {k.shape[2]} tokens, and the limit is {MAX_LENGTH}; split the call"
        )
    sequences = starts.size - 1 if starts else k.shape[0]
    if check_pages(arrays, sequences, k_cache) and sequences and k.size + v.size:
        copy_lines(builder, pairs, arrays["page_table"], arrays["lengths"], starts, scales)


KV_APPEND = Op(
    name="kv_append",
    work=lambda request, results: Work(None, results[0].dtype, skips_elements=True),
    inputs=("k", "v", "page_table", "lengths", "cu_seqlens", "k_scale", "v_scale"),
    outputs=("k_cache", "v_cache"),
    options=NoOptions,
    infer=lambda request: [Result(out.shape, out.dtype) for out in request.outs if out],
    plan=_plan,
    samples=samples_beside(__name__, "kv_append"),
)
