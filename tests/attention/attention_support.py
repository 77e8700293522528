"""The float64 reference of attention, and helpers that compare a call with it."""

import numpy as np
from support.arrays import assert_close, random, unit_roundoff
from support.backend import bfloat16

import tensorcraft as tc


def reference(q, k, v, causal=False, mask=None, scale=None, window=None, softcap=None, sinks=None):
    """The result, the log-sum-exp, and the error that each may have before it is rounded."""
    dtype, group = q.dtype, q.shape[1] // k.shape[1]
    q, k, v = (x.astype(np.float64) for x in (q, k.repeat(group, 1), v.repeat(group, 1)))
    queries, keys = q.shape[2], k.shape[2]
    scale = q.shape[3] ** -0.5 if scale is None else scale
    shift = 0 if causal == "top_left" else keys - queries
    distance = np.arange(keys) - np.arange(queries)[:, None] - shift
    left, right = (np.inf if side is None else side for side in window or (None, None))
    visible = (distance >= -left) & (distance <= (0 if causal else right))

    with np.errstate(invalid="ignore", divide="ignore"):
        scores = scale * q @ k.swapaxes(2, 3)
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        if mask is not None and mask.dtype == bool:
            visible = visible & mask
        elif mask is not None:
            scores, visible = scores + mask.astype(np.float64), visible & (mask != -np.inf)
        scores = np.where(visible, scores, -np.inf)
        top = scores.max(axis=3, keepdims=True, initial=-np.inf)
        sinks = -np.inf if sinks is None else sinks.astype(np.float64)[:, None, None]
        top = np.maximum(top, sinks)
        base = np.where(top == -np.inf, 0, top)
        weights = np.exp(scores - base)
        total = weights.sum(axis=3, keepdims=True) + np.exp(sinks - base)
        weights /= np.where(total == 0, 1, total)

        # Scores err with the size of their terms, and tensor cores round each weight to 16 bits.
        terms = abs(scale) * np.abs(q) @ np.abs(np.nan_to_num(k)).swapaxes(2, 3)
        largest = np.where(visible, terms, 0).max(axis=3, keepdims=True, initial=0)
        score_error = unit_roundoff(np.promote_types(dtype, "f4")) * (32 + 4 * largest)
        worst = weights @ np.abs(v)
        slack = score_error * worst
        if dtype.itemsize == 2:  # those roundings are independent, and this is nine deviations
            slack += unit_roundoff(dtype) * np.minimum(worst, 4 * np.sqrt(weights**2 @ v**2))
        slack = np.nan_to_num(slack)
        lse = (top + np.log(total))[..., 0]
        return (weights @ v, slack), (lse, np.nan_to_num(2 * score_error[..., 0]))


def operands(queries, keys, size=64, heads=(2, 1), batch=1, dtype=bfloat16, value_size=None):
    return (
        random((batch, heads[0], queries, size), dtype, 1),
        random((batch, heads[1], keys, size), dtype, 2),
        random((batch, heads[1], keys, value_size or size), dtype, 3),
    )


def run(backend, function, arrays, shape, *, out=None, config=None, **options):
    """Calls into poisoned outputs. Returns the result, the log-sum-exp and the launches."""
    dtype = arrays[0].dtype
    lse_shape = shape[:3] if len(shape) == 4 else shape[1::-1]
    outs = (
        backend.poisoned(shape, dtype) if out is None else backend.put(out),
        backend.poisoned(lse_shape, np.promote_types(dtype, "f4")),
    )
    for name in "mask", "sinks":
        if isinstance(options.get(name), np.ndarray):
            options[name] = backend.put(options[name])
    config = config and tc.AttentionConfig(**config)
    with tc.trace() as launches:
        results = function(
            *map(backend.put, arrays), return_lse=True, out=outs, config=config, **options
        )
    assert all(result is given for result, given in zip(results, outs, strict=True))
    return *map(backend.get, results), launches


def check(backend, q, k, v, *, version="auto", config=None, out=None, **options):
    """Compares tc.attention with the reference. Returns its launches."""
    choices = {"version": version, "config": config, "out": out}
    shape = (*q.shape[:3], v.shape[3])
    result, lse, launches = run(backend, tc.attention, (q, k, v), shape, **choices, **options)
    want, want_lse = reference(q, k, v, **options)
    assert_close(result, *want)
    assert_close(lse, *want_lse)
    assert version in ("auto", main_launch(launches).version)
    return launches


def main_launch(launches):
    (launch,) = (launch for launch in launches if launch.version)
    return launch


# Fixed tiles keep the number of kernels to compile small, and put the boundaries in known places.
KERNELS = {
    "wgmma": {"block_m": 128, "block_n": 128, "split_kv": 1},
    "mma": {"block_m": 128, "block_n": 64, "split_kv": 1},
    "decode": {"block_m": 16, "block_n": 32, "split_kv": 3},
    "simple": {"block_m": 32, "block_n": 16, "split_kv": 1},
}


def kernel(version, **changes):
    return {"version": version, "config": KERNELS[version] | changes}
