"""Attention in tc.batch_invariant(). The log-sum-exp is compared too, since it has more bits."""

import numpy as np
import pytest
from invariant_support import assert_same_bits, run
from support.arrays import assert_close, random
from support.backend import bfloat16, e4m3, poison

import tensorcraft as tc

gpu, long = pytest.mark.gpu, pytest.mark.long


def sequence(length, heads, size, dtype=bfloat16, seed=0):
    """Its q, k and v, each (heads, length, size)."""
    counts = heads[0], heads[1], heads[1]
    return [random((n, length, size), dtype, seed + i) for i, n in enumerate(counts)]


def attend(backend, function, *arrays, **options):
    return run(backend, function, *arrays, return_lse=True, **options)


def assert_same(got, want):
    for pair in zip(got, want, strict=True):
        assert_same_bits(*pair)


def assert_causal(got, q, k, v):
    """Of the first head."""
    q, k, v = (x[0].astype("f8") for x in (q, k, v))
    weights = np.tril(np.exp(q @ k.T * q.shape[1] ** -0.5))
    assert_close(got[0], weights / weights.sum(1, keepdims=True) @ v, 0.02)


def paged(sequences, dtype=None):
    """The caches and the table. Spare places hold NaN."""
    width = max(k.shape[1] for _, k, _ in sequences) // 16 + 1
    heads, _, size = sequences[0][1].shape
    caches = poison((2, len(sequences), width * 16, heads, size), dtype or sequences[0][1].dtype)
    for i, (_, *pair) in enumerate(sequences):
        for cache, x in zip(caches, pair):
            cache[i, : x.shape[1]] = x.swapaxes(0, 1).astype("f4")
    table = np.arange(len(sequences) * width, dtype="int32").reshape(-1, width)
    return *caches.reshape(2, -1, 16, heads, size), table


@long
def test_simple_matches_a_cache_that_tensor_cores_cannot_read(backend):
    q, k, v = own = sequence(70, (2, 1), 20)
    want = attend(backend, tc.attention, q[None], k[None], v[None], causal=True, version="simple")
    assert_causal(want[0][0], *own)
    arrays = q[None, :, -1:], *paged([own]), np.array([70], "int32")
    assert_same(attend(backend, tc.attention_paged, *arrays), [x[:, :, -1:] for x in want])


@pytest.mark.parametrize(
    ("length", "heads", "size", "dtype", "options"),
    [
        pytest.param(200, (4, 2), 64, bfloat16, {}, marks=pytest.mark.sanitize),
        pytest.param(200, (2, 1), 64, "float16", {"window": (70, 0), "softcap": 3.0}, marks=long),
        pytest.param(90, (2, 1), 32, "float32", {}, marks=long),
        pytest.param(2100, (32, 8), 128, bfloat16, {}, marks=gpu),
        pytest.param(2100, (12, 12), 64, "float16", {}, marks=gpu),
        pytest.param(1100, (8, 4), 256, bfloat16, {"window": (300, 0), "softcap": 5.0}, marks=gpu),
    ],
)
def test_a_token_is_the_same_in_a_prompt_a_chunk_or_a_step(
    backend, length, heads, size, dtype, options
):
    q, k, v = own = sequence(length, heads, size, dtype)
    options = {"causal": "bottom_right", **options}
    out, lse = (x[0] for x in attend(backend, tc.attention, q[None], k[None], v[None], **options))
    if len(options) == 1:
        assert_causal(out, *own)
    other = sequence(length + 50, heads, size, dtype, 5)
    *caches, table = paged([own, other])
    caches = [backend.put(x) for x in caches]

    # Steps of decoding: one, and so many that another kernel takes them.
    for count in 1, min(length // 4, 300):
        places = np.linspace(length - 1, 0, count).astype("int32")
        steps = q[:, places].swapaxes(0, 1)[:, :, None]
        arrays = steps, *caches, table[[0] * count], places + 1
        got = attend(backend, tc.attention_paged, *arrays, **options)
        assert_same([x[:, :, 0].swapaxes(0, 1) for x in got], (out[:, places], lse[:, places]))

    # A chunk of the prompt, packed behind another sequence's step.
    first, end = length // 3, length - 11
    packed = np.concatenate([other[0][:, -1:], q[:, first:end]], 1).swapaxes(0, 1)
    starts, lengths = np.array([[0, 1, len(packed)], [length + 50, end, 0]], "int32")
    arrays = packed, *caches, table[[1, 0]], lengths[:2]
    got, got_lse = attend(backend, tc.attention_paged, *arrays, cu_seqlens_q=starts, **options)
    assert_same((got[1:].swapaxes(0, 1), got_lse[:, 1:]), (out[:, first:end], lse[:, first:end]))


@pytest.mark.parametrize(
    ("length", "heads", "size"),
    [pytest.param(150, (4, 2), 64, marks=long), pytest.param(1500, (16, 4), 128, marks=gpu)],
)
def test_the_kernels_with_tensor_cores_agree(backend, length, heads, size):
    arrays = [backend.put(x[None]) for x in sequence(length, heads, size)]
    slopes, sinks = (backend.put(random(heads[0], "f4", seed) / 50) for seed in (1, 2))
    score = tc.Score("score * 0.9 + slopes[head] * (key - query)", slopes=slopes)
    options = {"causal": True, "score": score, "sinks": sinks}
    versions = ["mma", "decode", *["wgmma"] * (backend.arch == tc.CudaArch.SM_90)]
    first, *rest = (attend(backend, tc.attention, *arrays, version=x, **options) for x in versions)
    for got in rest:
        assert_same(got, first)


@pytest.mark.parametrize(
    ("length", "heads", "size"),
    [pytest.param(100, (2, 1), 64, marks=long), pytest.param(1000, (8, 2), 128, marks=gpu)],
)
def test_padding_on_the_right_changes_nothing(backend, length, heads, size):
    own = sequence(length, heads, size)
    alone = attend(backend, tc.attention, *(x[None] for x in own))
    others = (sequence(length + 90, heads, size, seed=seed) for seed in (3, 6))
    batch = [np.stack(x) for x in zip(*others)]
    for padded, x in zip(batch, own):
        padded[0], padded[1, :, :length] = np.nan, x
    mask = np.arange(length + 90) < np.array([length + 90, length]).reshape(2, 1, 1, 1)
    got = attend(backend, tc.attention, *batch, mask=mask)
    assert_same([x[1:, :, :length] for x in got], alone)


@pytest.mark.parametrize(
    ("lengths", "heads", "size"),
    [
        pytest.param((3, 150, 70), (2, 1), 64, marks=long),
        pytest.param((3, 1500, 1, 700, 2100), (16, 4), 128, marks=gpu),
    ],
)
def test_packed_sequences(backend, lengths, heads, size):
    def packed(sequences):
        arrays = (np.concatenate(x, 1).swapaxes(0, 1).copy() for x in zip(*sequences))
        starts = np.cumsum([0, *(q.shape[1] for q, _, _ in sequences)], dtype="int32")
        longest = dict.fromkeys(("max_seqlen_q", "max_seqlen_k"), int(np.diff(starts).max()))
        out, lse = attend(
            backend, tc.attention_varlen, *arrays, starts, starts, causal=True, **longest
        )
        return [*zip(*(np.split(x, starts[1:-1], 1) for x in (out.swapaxes(0, 1), lse)))]

    sequences = [sequence(n, heads, size, seed=n) for n in lengths]
    sequences[-1][2][:] = np.nan
    together = packed(sequences)
    assert_causal(together[1][0], *sequences[1])
    for own, want in zip(sequences[:-1], together):
        assert_same(packed([own])[0], want)


@pytest.mark.parametrize(
    ("length", "heads", "size", "stored"),
    [
        pytest.param(150, (4, 1), 64, e4m3, marks=long),
        pytest.param(1500, (32, 8), 128, e4m3, marks=gpu),
        pytest.param(600, (16, 1), 512, None, marks=gpu),
    ],
)
def test_fp8_caches_and_wide_heads(backend, length, heads, size, stored):
    q, _, _ = own = sequence(length, heads, size)
    *caches, table = paged([own], stored)
    caches, lengths = [backend.put(x) for x in caches], np.array([length], "int32")
    out, lse = attend(backend, tc.attention_paged, q[None], *caches, table, lengths, causal=True)
    assert np.isfinite(lse).all()
    places = np.array([length - 1, 70, 3], "int32")
    steps = q[:, places].swapaxes(0, 1)[:, :, None]
    got = attend(backend, tc.attention_paged, steps, *caches, table[[0] * 3], places + 1)
    assert_same([x[:, :, 0].swapaxes(0, 1) for x in got], [x[0][:, places] for x in (out, lse)])
