"""The float64 gradients of attention, and helpers that compare tc.vjp's with them."""

import itertools

import numpy as np
from support.arrays import assert_close, random, unit_roundoff

import tensorcraft as tc


def reference(
    q,
    k,
    v,
    grad,
    lse_grad=None,
    kept=1,
    causal=False,
    mask=None,
    scale=None,
    window=None,
    softcap=None,
    sinks=None,
):
    """(values, slack) of the result, dq, dk, dv, and the sinks' and the scores' gradients.

    `kept` is what dropout multiplies the weights by.
    """
    dtype, key_heads, group = q.dtype, k.shape[1], q.shape[1] // k.shape[1]
    q, k, v, grad = (x.astype("f8") for x in (q, k.repeat(group, 1), v.repeat(group, 1), grad))
    queries, keys = q.shape[2], k.shape[2]
    scale = q.shape[3] ** -0.5 if scale is None else scale
    shift = 0 if causal == "top_left" else keys - queries
    distance = np.arange(keys) - np.arange(queries)[:, None] - shift
    left, right = (np.inf if side is None else side for side in window or (None, None))
    scores, cap_slope = scale * q @ k.mT, 1
    if softcap:
        scores, cap_slope = softcap * np.tanh(scores / softcap), np.cosh(scores / softcap) ** -2.0
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype("f8")
    scores = np.where((distance >= -left) & (distance <= (0 if causal else right)), scores, -np.inf)
    sinks = -np.inf if sinks is None else sinks.astype("f8")[:, None, None]
    top = np.nan_to_num(np.maximum(scores.max(3, keepdims=True, initial=-np.inf), sinks))
    weights, sunk = np.exp(scores - top), np.exp(sinks - top)
    total = np.maximum(weights.sum(3, keepdims=True) + sunk, 1)
    weights, sunk = weights / total, sunk / total
    slopes = grad @ v.mT * kept
    delta = (weights * slopes).sum(3, keepdims=True)
    delta -= 0 if lse_grad is None else lse_grad[..., None]
    slopes = weights * (slopes - delta)

    # Errors: of sums in the wide type; and of rounding weights, results and dS to the dtype.
    wide, narrow = 128 * unit_roundoff(np.promote_types(dtype, "f4")), 6 * unit_roundoff(dtype)
    used = weights * kept
    delta_error = np.sqrt((grad**2 * ((used @ v) ** 2 + used**2 @ v**2)).sum(3, keepdims=True))
    sizes = np.abs(slopes) + weights * np.sqrt(grad**2 @ v.mT**2) * np.max(kept)
    error = wide * sizes + narrow * (np.abs(slopes) + weights * delta_error)
    tiny = 2**-24 * (dtype == np.float16) * (weights > 0)

    def product(x, x_error, y):
        return x @ y, np.sqrt(x_error**2 @ y**2) + wide * np.abs(x) @ np.abs(y)

    def of_keys(pair):
        return [x.reshape(len(x), key_heads, group, *x.shape[2:]).sum(2) for x in pair]

    raw, raw_error = scale * cap_slope * slopes, abs(scale) * (error + 2 * tiny)
    used_error = (narrow + wide) * used + 2 * tiny * kept
    sink_error = (wide + narrow / 4) * delta_error
    return [
        product(used, used_error, v),
        product(raw, raw_error, k),
        of_keys(product(raw.mT, raw_error.mT, q)),
        of_keys(product(used.mT, used_error.mT, grad)),
        [x.sum((0, 2, 3)) for x in (-sunk * delta, sunk * (wide * abs(delta) + sink_error))],
        (slopes, error),
    ]


def kept_weights(backend, shape, dropout, seed):
    """What dropout multiplies each weight by, read off a call whose values are the identity."""
    *lines, keys = shape
    q, k = np.zeros((*lines, 1), "f4"), np.zeros((lines[0], 1, keys, 1), "f4")
    v = np.broadcast_to(np.eye(keys, 256, dtype="f4"), (lines[0], 1, keys, 256)).copy()
    result = tc.attention(*map(backend.put, (q, k, v)), dropout=dropout, seed=seed)
    return (backend.get(result)[..., :keys] != 0) / (1 - dropout)


def vjp(backend, q, k, v, grad, lse_grad=None, mask=None, sinks=None, **options):
    """The result, then the gradients, the mask's and sinks' last; and the launches."""

    def attend(q, k, v, mask, sinks):
        others = {"mask": mask, "sinks": sinks, "return_lse": lse_grad is not None}
        return tc.attention(q, k, v, **others, **options)

    arrays = [backend.put(x) if isinstance(x, np.ndarray) else x for x in (q, k, v, mask, sinks)]
    results, pullback = tc.vjp(attend, *arrays)
    with tc.trace() as launches:
        found = pullback([backend.put(x) for x in (grad, lse_grad) if x is not None])
    result = results if lse_grad is None else results[0]
    return [backend.get(x) for x in (result, *found) if x is not None], launches


def check(
    backend, q, k, v, *, grad=None, version="auto", deterministic=False, dropout=0.0, **options
):
    """Returns the gradient's launches."""
    grad = random((*q.shape[:3], v.shape[3]), q.dtype, 4) if grad is None else grad
    choices = {"version": version, "deterministic": deterministic, "dropout": dropout, "seed": 7}
    found, launches = vjp(backend, q, k, v, grad, **choices, **options)
    kept = kept_weights(backend, (*q.shape[:3], k.shape[2]), dropout, 7) if dropout else 1
    *wanted, of_sinks, of_scores = reference(q, k, v, grad, kept=kept, **options)
    mask = options.get("mask")
    if mask is not None and mask.dtype != bool:
        shape = (1,) * (4 - mask.ndim) + mask.shape
        axes = tuple(i for i, n in enumerate(shape) if n == 1)
        wanted.append([x.sum(axes).reshape(mask.shape) for x in of_scores])
    if options.get("sinks") is not None:
        wanted.append(of_sinks)
    for got, want in zip(found, wanted, strict=True):
        assert_close(got, *want)
    assert version == "auto" or {x.version for x in launches if x.version} == {version}
    return launches


def check_packed(backend, q, k, v, q_starts, k_starts, *, version, deterministic=False, **options):
    """Arrays are (tokens, heads, size). A sequence whose queries hold NaN is not compared."""
    grad = random((*q.shape[:2], v.shape[2]), q.dtype, 4)
    arrays = map(backend.put, (q, k, v, np.array(q_starts, "i4"), np.array(k_starts, "i4")))
    choices = {"version": version, "deterministic": deterministic}
    longest = {"max_seqlen_q": len(q), "max_seqlen_k": len(k)}
    _, pullback = tc.vjp(tc.attention_varlen, *arrays, **choices, **longest, **options)
    *found, first, second = pullback(backend.put(grad))
    assert first is second is None
    found = [backend.get(x) for x in found]
    for x, starts in zip(found, (q_starts, k_starts, k_starts)):
        assert not x[: starts[0]].any()
        assert not x[starts[-1] :].any()
    for rows, keys in zip(itertools.pairwise(q_starts), itertools.pairwise(k_starts)):
        spans = rows, keys, keys, rows

        def own(arrays, spans=spans):
            return [x[slice(*span)].swapaxes(0, 1)[None] for x, span in zip(arrays, spans)]

        if not np.isnan(q[slice(*rows)]).any():
            for got, want in zip(own(found), reference(*own((q, k, v, grad)), **options)[1:]):
                assert_close(got, *want)
