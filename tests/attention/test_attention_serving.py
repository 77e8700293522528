"""Paged calls whose sequences differ: packed queries, and keys divided evenly on the device."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from attention_support import KERNELS, kernel, main_launch
from hypothesis import given, settings
from hypothesis import strategies as st
from paged_support import Paged, append
from support.arrays import LAYOUTS

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")


def in_shares(count):
    return {"version": "decode", "config": {"block_m": 16, "shares": count}}


def apart(version, **changes):
    return kernel(version, decodes_apart=True, **changes)


# Three heads share their keys, so decoding takes up to five queries.
MIXED = {"lengths": [150, 300, 0, 40, 77, 9, 260], "new": [131, 1, 2, 0, 6, 5, 3]}
WAYS = {
    **{name: kernel(name) for name in KERNELS},
    "shares": in_shares(5),
    "wgmma apart": apart("wgmma"),
    "split mma apart": apart("mma", split_kv=2),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.sanitize
def test_prompts_and_decoding_share_a_call(backend, way):
    Paged(**MIXED).check(backend, causal=True, **WAYS[way])


@pytest.mark.parametrize("way", ["shares", "wgmma apart"])
@settings(max_examples=10)
@given(
    sequences=st.lists(st.tuples(st.integers(0, 270), st.integers(0, 12)), min_size=1, max_size=4),
    causal=st.sampled_from([False, True, "top_left"]),
    window=st.tuples(*[st.none() | st.integers(0, 70)] * 2),
    hint=st.none() | st.integers(0, 20),
)
def test_any_lengths_window_and_hint(backend, way, sequences, causal, window, hint):
    lengths, new = zip(*sequences)
    options = {"causal": causal, "window": window, "max_seqlen_q": hint}
    Paged(lengths, new=new).check(backend, **options, **WAYS[way])


def test_a_mixed_call_runs_both_kernels(backend):
    launches = Paged(**MIXED, index="int64").check(backend, causal=True, max_seqlen_q=131)
    assert main_launch(launches).version == "wgmma"
    assert "attention_decode" in {launch.kernel for launch in launches}


@pytest.mark.parametrize("count", [1, 2, 7, 40])
def test_any_number_of_shares(backend, count):
    Paged([33, 900, 0, 1, 64]).check(backend, **in_shares(count))


def test_more_sequences_than_lanes(backend):
    lengths = np.random.default_rng(0).integers(0, 70, 75)
    Paged(list(lengths), heads=(2, 1)).check(backend, **in_shares(9))


def test_shares_mend_rows_that_a_later_token_spoils(backend):
    paged = Paged([200, 40], new=3)
    clean = paged.attend(backend, causal=True, **in_shares(4))[0]
    paged.caches[1, paged.table[0, 12], 7] = np.nan  # the last token's value
    result = paged.attend(backend, causal=True, **in_shares(4))[0]
    assert np.isnan(result[0, :, 2]).all()
    result[0, :, 2] = clean[0, :, 2]
    np.testing.assert_allclose(result.astype("f4"), clean.astype("f4"), atol=2**-7)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.sanitize
def test_bad_starts_stay_inside_the_arrays(backend, way):
    paged = Paged([40, 150, 20, 33], new=[2, 9, 1, 3])
    paged.starts[:] = 1, 5, 2**31 - 1, -7, 15
    paged.attend(backend, causal=True, **WAYS[way])
    paged.starts[:] = 2, 2, 11, 12, 13
    result, lse, _ = paged.attend(backend, causal=True, **WAYS[way])
    is_written = (np.arange(15) >= 2) & (np.arange(15) < 13)
    assert (np.isfinite(result).all((1, 2)) == is_written).all()
    assert (np.isfinite(lse) == is_written).all()


def test_wgmma_takes_many_tiles_of_narrow_heads(backend):
    paged = Paged([139, 20, 77], 8, new=70, size=88, heads=(46, 2), dtype="float16")
    launches = paged.check(backend, causal=True, **kernel("wgmma", dynamic_schedule=True))
    assert main_launch(launches).grid[0] < 3 * 46


@pytest.mark.parametrize("layout", ["contiguous", "reversed"])
@pytest.mark.sanitize
def test_append_takes_packed_tokens(backend, layout):
    lengths, new = [19, 48, 5, 35], [19, 1, 0, 17]
    before, after = (Paged(lengths, new=new, index="int64") for _ in range(2))
    tokens = [np.ones((2, 2, 2, 64), after.k.dtype)]  # in no sequence
    for b, (length, count) in enumerate(zip(lengths, new)):
        pages, rows = np.divmod(np.arange(length - count, length), 16)
        tokens.append(after.caches[:, after.table[b, pages], rows])
        before.caches[:, before.table[b, pages], rows] = 7
    k, v = LAYOUTS[layout](np.concatenate([*tokens, tokens[0]], 1))
    places = after.table, after.lengths
    got = append(backend, before.caches, k, v, *places, cu_seqlens=after.starts + 2)
    assert (got == after.caches.view(got.dtype)).all()


def test_a_compiled_step_gives_the_eager_result(backend):
    device = "cpu" if backend.simulated else "cuda"
    table = torch.tensor([[2, 0], [1, 3]], dtype=torch.int32, device=device)
    v_scale = torch.tensor([0.5, 0.25], device=device)

    def step(q, k, k_cache, v_cache, starts, lengths):
        scales = {"k_scale": 0.125, "v_scale": v_scale}
        tc.kv_append(k_cache, v_cache, k, -k, table, lengths, cu_seqlens=starts, **scales)
        options = {"cu_seqlens_q": starts, "max_seqlen_q": len(q) - 1, "causal": True}
        return tc.attention_paged(q, k_cache, v_cache, table, lengths, **options, **scales)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in 4, 6:
        q, k = (torch.randn(tokens, n, 64, device=device).bfloat16() for n in (4, 2))
        starts = torch.tensor([0, 1, tokens], dtype=torch.int32, device=device)
        results = []
        for function in step, compiled:
            caches = (
                torch.zeros(4, 16, 2, 64, device=device).to(torch.float8_e4m3fn) for _ in "kv"
            )
            results.append(function(q, k, *caches, starts, starts.diff()))
        assert results[0].any() and torch.equal(*results)


def test_the_page_runs(backend):
    page = (Path(__file__).parents[2] / "docs" / "attention.md").read_text(encoding="utf-8")
    serving = page[page.index("## A paged cache") :]
    names = {"np": np, "tc": tc, "rng": np.random.default_rng(0)}
    exec("\n".join(re.findall(r"```python\n(.*?)```", serving, re.DOTALL)), names)
    assert (names["out"] == names["row"][..., :512]).all()  # the one key's value
