"""Sinks, in every form and kernel, and their gradient."""

import gradient_support
import numpy as np
import pytest
from attention_support import KERNELS, check, kernel, operands
from paged_support import Paged
from support.arrays import assert_close, random
from support.backend import HAS_GPU, bfloat16

import tensorcraft as tc

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")
SINKS = np.array([5, -np.inf, 200, 2], "f4")


@pytest.mark.sanitize
@pytest.mark.parametrize("version", KERNELS)
def test_each_kernel_with_empty_rows_and_a_hidden_nan(backend, version):
    q, k, v = operands(140, 130, heads=(4, 2))
    check(backend, q, k, v, causal="bottom_right", sinks=SINKS, **kernel(version))
    options = {"causal": "bottom_right", "sinks": backend.put(SINKS), "version": version}
    options["config"] = tc.AttentionConfig(**KERNELS[version])
    arrays = q[:, :, -9:], k[:, :, :9], v[:, :, :9]
    clean = backend.get(tc.attention(*map(backend.put, arrays), **options))
    v[:, :, 8] = np.nan
    spoiled = backend.get(tc.attention(*map(backend.put, arrays), **options))
    np.testing.assert_allclose(*(x[:, :, :8].astype("f4") for x in (spoiled, clean)), atol=0.02)


def test_no_keys(backend):
    check(backend, *operands(3, 0, heads=(4, 2)), sinks=SINKS)


@pytest.mark.parametrize(("new", "config"), [(1, {"shares": 5}), ([1, 70], None)])
def test_a_paged_cache(backend, new, config):
    paged = Paged([300, 90], new=new, heads=(4, 2))
    paged.check(backend, config=config, causal=True, sinks=SINKS.astype(bfloat16))


@pytest.mark.sanitize
@pytest.mark.parametrize(("version", "dtype"), [("wgmma", "f2"), ("simple", "f8")])
def test_the_gradient(backend, version, dtype):
    arrays = operands(140, 130, heads=(4, 2), batch=2, dtype=np.dtype(dtype))
    options = {"lse_grad": random((2, 4, 140), np.promote_types(dtype, "f4"), 5)}
    options |= {"sinks": SINKS.clip(max=9).astype(dtype), "causal": "bottom_right"}
    gradient_support.check(backend, *arrays, version=version, **options)


def test_the_gradient_of_packed_sequences(backend):
    q, k, v, grad = random((4, 60, 4, 16), "f4")
    starts = np.array([2, 30, 30, 57], "i4")

    def attend(q, k, v, sinks, starts):
        longest = {"max_seqlen_q": 30, "max_seqlen_k": 30}
        return tc.attention_varlen(q, k, v, starts, starts, sinks=sinks, **longest)

    placed = backend.put(starts)
    _, pullback = tc.vjp(lambda *x: attend(*x, placed), *map(backend.put, (q, k, v, SINKS)))
    dq, _, _, dsinks = map(backend.get, pullback(backend.put(grad)))
    parts = []
    for rows in slice(2, 30), slice(30, 57):
        own = [x[rows].swapaxes(0, 1)[None] for x in (dq, q, k, v, grad)]
        _, want, _, _, of_sinks, _ = gradient_support.reference(*own[1:], sinks=SINKS)
        assert_close(own[0], *want)
        parts.append(of_sinks)
    assert_close(dsinks, *np.sum(parts, 0))


@pytest.mark.parametrize(
    ("sinks", "error"), [(np.zeros(3, "f4"), ValueError), (np.zeros(2, "i4"), TypeError)]
)
def test_bad_sinks_are_refused(backend, sinks, error):
    with pytest.raises(error, match="sinks"):
        tc.attention(*map(backend.put, operands(4, 4)), sinks=backend.put(sinks))
