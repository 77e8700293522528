"""Paged caches of 8-bit floats."""

import ml_dtypes
import numpy as np
import pytest
from attention_support import kernel, main_launch
from paged_support import Paged, append
from support.arrays import LAYOUTS, assert_close, random
from support.backend import bfloat16, e4m3, e5m2

hopper = pytest.mark.archs("sm_90")
BY_HEAD = np.array([0.02, -3], "f4"), np.array([5, 0.01], "f4")


@hopper
@pytest.mark.parametrize("version", ["decode", "mma", "simple"])
@pytest.mark.sanitize
def test_scales_for_each_head(backend, version):
    paged = Paged([0, 150, 33], new=[1, 9, 2]).quantize(e4m3, *BY_HEAD)
    paged.check(backend, causal=True, softcap=3.0, **kernel(version))


@hopper
@pytest.mark.parametrize(
    ("dtype", "cache", "size"),
    [(bfloat16, e4m3, 128), ("float16", e5m2, 80), ("float32", e4m3, 20)],
    ids=str,
)
def test_nothing_named(backend, dtype, cache, size):
    paged = Paged([600, 90], dtype=dtype, size=size).quantize(cache, 0.05, np.array(0.3, "f4"))
    launches = paged.check(backend)
    assert main_launch(launches).version == ("simple" if dtype == "float32" else "decode")


@pytest.mark.archs("sm_90", "sm_80", "sm_75")
@pytest.mark.parametrize("cache", [e4m3, e5m2], ids=str)
def test_every_byte_is_widened_exactly(backend, cache):
    # Each sequence has one key, so its value is the result and its score the log-sum-exp.
    dtype = bfloat16 if backend.arch >= 80 else np.float16
    paged = Paged([1] * 256, 1, dtype=dtype, size=32, heads=(1, 1)).quantize(cache)
    every = np.arange(256, dtype="u1").view(cache)
    keys, values = paged.caches
    pages, columns = paged.table[:, 0], np.arange(256) % 32
    paged.q[...], values[pages, 0, 0] = 1, every[:, None]
    keys[pages] = 0
    options = {"scale": 1, "version": "decode", "config": {"split_kv": 1}}
    want = every.astype("f8")
    assert_close(paged.attend(backend, **options)[0][:, 0, 0], want[:, None].repeat(32, 1), 0)
    keys[pages, 0, 0, columns] = every
    lse, is_inf = paged.attend(backend, **options)[1][:, 0, 0], np.isinf(want)
    assert_close(lse[~is_inf], want[~is_inf], 2**-13)


@hopper
def test_a_mended_row_has_its_scales(backend):
    paged = Paged([40], new=3).quantize(e4m3, *BY_HEAD)
    clean = paged.attend(backend, causal=True)[0]
    paged.caches[1][paged.table[0, 2], 7] = np.nan  # the last token's value
    result = paged.attend(backend, causal=True)[0]
    assert np.isnan(result[0, :, 2]).all()
    np.testing.assert_allclose(*(x[:, :, :2].astype("f4") for x in (result, clean)), atol=2**-7)


@hopper
@pytest.mark.parametrize(
    ("dtype", "cache", "layout"), [(bfloat16, e4m3, "contiguous"), ("float32", e5m2, "reversed")]
)
@pytest.mark.sanitize
def test_append_rounds_and_saturates(backend, dtype, cache, layout):
    new = random((2, 1, 2, 19, 64), dtype)
    new[:, 0, 0, 0, :3] = np.nan, 1e9, -np.inf
    places = np.array([[1, 0]], "i4"), np.array([19], "i4")
    caches, scales = np.zeros((2, 2, 16, 2, 64), cache), {"k_scale": BY_HEAD[0], "v_scale": 0.3}
    got = append(backend, caches, *LAYOUTS[layout](new), *places, **scales).view(cache)
    largest = float(ml_dtypes.finfo(cache).max)
    for stored, x, scale in zip(got, new, scales.values()):
        quotients = x[0].swapaxes(0, 1).astype("f4") / np.reshape(scale, (-1, 1)).astype("f4")
        want = np.zeros((32, 2, 64), "f4")
        want[:19] = quotients.clip(-largest, largest).astype(cache)
        np.testing.assert_array_equal(np.concatenate(stored[::-1]).astype("f4"), want)
