"""float16 on the tensor cores of sm_70 and sm_75."""

import numpy as np
import pytest
from attention_support import check, main_launch, operands
from hypothesis import given, settings
from hypothesis import strategies as st
from paged_support import Paged
from support.arrays import random

pytestmark = pytest.mark.archs("sm_75", "sm_70")


@settings(max_examples=6)
@given(
    queries=st.integers(1, 140),
    keys=st.integers(1, 140),
    causal=st.sampled_from([False, "top_left", "bottom_right"]),
    left=st.none() | st.integers(0, 70),
)
def test_any_band(backend, queries, keys, causal, left):
    arrays, config = (
        operands(queries, keys, dtype="f2"),
        {"block_m": 128, "block_n": 32, "split_kv": 1},
    )
    check(backend, *arrays, causal=causal, window=(left, None), version="mma", config=config)


@pytest.mark.parametrize(
    ("size", "value_size"), [(128, 128), pytest.param(88, 250, marks=pytest.mark.sanitize)]
)
def test_head_sizes_under_a_mask(backend, size, value_size):
    arrays = operands(70, 131, size, (1, 1), dtype="f2", value_size=value_size)
    launches = check(backend, *arrays, mask=random((70, 131), "f4") > -0.5)
    assert main_launch(launches).version == "mma"


def test_scores_that_rise_along_the_walk(backend):
    q, k, v = operands(16, 200, heads=(1, 1), dtype="f2")
    q[..., 0], k[..., 0] = 2.0 ** np.arange(-5, 11), np.linspace(30, -30, 200)
    check(backend, q, k, v, version="mma", config={"block_m": 128, "block_n": 32, "split_kv": 1})


@pytest.mark.sanitize
def test_paged_decoding(backend):
    launches = Paged([520, 0, 33], dtype="f2", size=128).check(backend)
    assert main_launch(launches).config.shares
