"""tc.attention_paged and tc.kv_append."""

import itertools

import numpy as np
import pytest
from attention_support import KERNELS, kernel, main_launch, reference, run
from hypothesis import given, settings
from hypothesis import strategies as st
from paged_support import Paged, append
from support.arrays import LAYOUTS, assert_close, random
from support.backend import bfloat16

import tensorcraft as tc

hopper = pytest.mark.archs("sm_90")
each_version = pytest.mark.parametrize("version", KERNELS)


@hopper
@pytest.mark.parametrize(
    ("version", "page_size"),
    [
        *itertools.product(["decode", "mma", "simple"], [1, 16, 23, 256]),
        *itertools.product(["wgmma"], [16, 24, 256]),
    ],
)
def test_page_sizes(backend, version, page_size):
    Paged([0, 1, 31, 32, 33, 150], page_size).check(backend, **kernel(version))


@hopper
@each_version
@settings(max_examples=8)
@given(
    lengths=st.lists(st.integers(0, 200), min_size=1, max_size=3),
    new=st.integers(1, 50),
    left=st.none() | st.integers(0, 70),
)
def test_several_new_tokens_are_causal(backend, version, lengths, new, left):
    Paged(lengths, new=new).check(backend, causal=True, window=(left, None), **kernel(version))


@pytest.mark.parametrize(("dtype", "size"), [("float16", 128), ("float16", 96), ("float32", 20)])
def test_nothing_named(backend, dtype, size):
    launches = Paged([700, 90], dtype=dtype, size=size, index="int64").check(backend)
    config = main_launch(launches).config
    assert (config.shares or config.split_kv) > 1


@hopper
def test_a_pass_of_copies_wider_than_a_warp(backend):
    config = {"block_m": 128, "block_n": 96, "warp_m": 16, "split_kv": 1}
    Paged([250, 97], new=3, size=32).check(backend, version="mma", config=config)


@hopper
def test_an_unaligned_cache_is_read_in_place(backend):
    paged = Paged([40, 9])
    paged.caches = LAYOUTS["misaligned"](paged.caches)
    launches = paged.check(backend, config={"split_kv": 1})
    assert [launch.kernel for launch in launches] == ["attention_simple"]


@hopper
@each_version
def test_pages_before_the_window_may_be_gone(backend, version):
    paged = Paged([100, 100])
    paged.caches[:, paged.table[0, :5]] = np.nan
    paged.table[1, :5] = -1
    paged.check(backend, window=(19, 0), **kernel(version))


@hopper
@each_version
def test_a_later_token_does_not_reach_an_earlier_one(backend, version):
    paged = Paged([40], new=3)
    paged.caches[1, paged.table[0, 2], 7] = np.nan  # the last token's value
    arrays = paged.q, *paged.caches, paged.table, paged.lengths
    options = {"causal": True, **kernel(version)}
    result, _, _ = run(backend, tc.attention_paged, arrays, paged.q.shape, **options)
    (want, slack), _ = reference(paged.q, paged.k[:, :, :40], paged.v[:, :, :40], "bottom_right")
    want[:, :, 2] = np.nan
    assert_close(result, want, slack)


@hopper
@each_version
@pytest.mark.sanitize
def test_bad_pages_read_as_zeros_and_bad_lengths_are_clamped(backend, version):
    paged = Paged([47, 47, 47])
    paged.table[0] = -1, len(paged.caches[0]), 2**31 - 1
    paged.table[2, 2] = -(2**31)
    for x in paged.k, paged.v:
        x[0] = x[2, :, 32:] = 0
    paged.lengths[1:] = -5, 2**31 - 1
    paged.check(backend, lengths=[47, 0, 48], **kernel(version))


@hopper
def test_a_wide_page_number_does_not_wrap(backend):
    paged = Paged([700, 90], dtype="float16", size=128, index="int64")
    paged.table[1, 0] += 2**32
    paged.k[1, :, :16] = paged.v[1, :, :16] = 0
    paged.check(backend)


@pytest.mark.parametrize(("dtype", "size"), [(bfloat16, 64), ("float32", 5)])
@pytest.mark.parametrize("layout", ["contiguous", "reversed", "interleaved"])
def test_append_fills_the_last_places(backend, dtype, size, layout):
    lengths, new = [19, 48, 35], 19
    before, after = (Paged(lengths, dtype=dtype, size=size) for _ in range(2))
    for b, length in enumerate(lengths):
        pages, rows = np.divmod(np.arange(length - new, length), 16)
        before.caches[:, before.table[b, pages], rows] = 7
    k, v = (
        np.stack([x[b, :, n - new : n] for b, n in enumerate(lengths)]) for x in (after.k, after.v)
    )
    if layout == "interleaved":  # one allocation, with each page's keys beside its values
        caches = np.ascontiguousarray(before.caches.swapaxes(0, 1)).swapaxes(0, 1)
    else:
        caches, k, v = map(LAYOUTS[layout], (before.caches, k, v))
    got = append(backend, caches, k, v, after.table, after.lengths)
    assert (got == after.caches.view(got.dtype)).all()


@pytest.mark.sanitize
def test_append_drops_tokens_that_have_no_place(backend):
    caches = np.zeros((2, 4, 2, 1, 8), bfloat16)
    k = np.broadcast_to(np.arange(1, 4).astype(bfloat16)[:, None], (5, 1, 3, 8))
    table = np.array([[0, 0], [-1, 1], [4, 2], [3, 3], [3, 3]], np.int32)
    lengths = np.array([1, 3, 5, 2**31 - 1, -(2**31)], np.int32)
    got = append(backend, caches, k, k, table, lengths).view(bfloat16)
    assert (got == np.array([[3, 0], [3, 0], [1, 2], [0, 0]])[:, :, None, None]).all()


@hopper
def test_append_to_a_latent_cache_takes_no_values(backend):
    cache, new = backend.put(np.zeros((2, 2, 1, 64), bfloat16)), random((1, 1, 3, 64), bfloat16)
    k, *places = map(backend.put, (new, np.array([[0, 1]], "i4"), np.array([3], "i4")))
    tc.kv_append(cache, None, k, None, *places)
    assert (backend.get(cache).reshape(4, 64) == [*new[0, 0], np.zeros(64)]).all()
    with pytest.raises(TypeError, match="v_cache or v is None"):
        tc.kv_append(cache, None, k, k, *places)
    with pytest.raises(ValueError, match="no v to scale"):
        tc.kv_append(cache, None, k, None, *places, v_scale=2)


def test_append_refuses_one_array_for_both_caches(backend):
    cache, new = backend.put(np.zeros((4, 2, 1, 8), "f2")), backend.put(np.ones((1, 1, 1, 8), "f2"))
    table, lengths = backend.put(np.zeros((1, 1), "i4")), backend.put(np.ones(1, "i4"))
    for caches in (cache, cache), (cache[:3], cache[1:]):
        with pytest.raises(ValueError, match="overlap"):
            tc.kv_append(*caches, new, new, table, lengths)
