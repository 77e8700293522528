"""Head sizes above 256, and latent attention."""

import numpy as np
import pytest
from attention_support import check, main_launch, operands, reference, run
from paged_support import Paged
from support.arrays import assert_close
from support.backend import bfloat16, e4m3

import tensorcraft as tc

hopper = pytest.mark.archs("sm_90")


@hopper
@pytest.mark.parametrize(
    ("queries", "size", "value_size", "dtype", "version"),
    [
        (70, 512, 512, bfloat16, "mma"),
        pytest.param(70, 72, 264, "float16", "mma", marks=pytest.mark.sanitize),
        (70, 264, 40, "float16", "mma"),
        (3, 512, 512, bfloat16, "decode"),
        (20, 576, 390, "float32", "simple"),
    ],
    ids=str,
)
def test_wide_heads(backend, queries, size, value_size, dtype, version):
    arrays = operands(queries, 100, size, (1, 1), dtype=dtype, value_size=value_size)
    assert main_launch(check(backend, *arrays, causal="bottom_right")).version == version


def latent(lengths, heads=16, new=1, dtype=bfloat16):
    return Paged(lengths, 64, new, dtype, 576, heads=(heads, 1))


@hopper
@pytest.mark.parametrize("is_view", [True, False])
@pytest.mark.sanitize
def test_latent_decoding(backend, is_view):
    paged = latent([0, 150, 33]).narrow_values(512, of_keys=is_view)
    launches = paged.check(backend, config={"shares": 3})
    main = main_launch(launches)
    with_values = main.config.stages * main.config.block_n * 2 * (576 + 512)
    assert main.shared_bytes < with_values


@hopper
def test_latent_decoding_of_many_heads_and_tokens(backend):
    latent([70, 33], 40, 2).narrow_values(512, of_keys=True).check(backend, causal=True)


@hopper
def test_latent_decoding_from_fp8(backend):
    paged = latent([70, 33]).quantize(e4m3, 0.1, 0.1)
    paged.narrow_values(512, of_keys=True).check(backend)


@pytest.mark.archs("sm_75", "sm_70")
def test_latent_decoding_without_cp_async(backend):
    launches = latent([40], dtype="f2").narrow_values(512, of_keys=True).check(backend)
    assert main_launch(launches).version == "decode"


@hopper
@pytest.mark.parametrize("splits", [1, 2])
def test_a_hidden_nan_in_one_warps_columns_has_no_effect(backend, splits):
    q, k, v = operands(3, 100, 256, (1, 1))
    k[0, 0, 20] = q[0, 0, 0]  # so that a lagging max differs from the true one
    (want, slack), _ = reference(q, k, v, "bottom_right")
    v[0, 0, 99, 200] = want[0, 0, 2, 200] = np.nan
    options = {"causal": "bottom_right", "config": {"column_warps": 4, "split_kv": splits}}
    assert_close(run(backend, tc.attention, (q, k, v), q.shape, **options)[0], want, slack)


@hopper
@pytest.mark.parametrize(("size", "value_size"), [(264, 64), (64, 264)])
def test_the_gradient_refuses_wide_heads(backend, size, value_size):
    arrays = map(backend.put, operands(1, 3, size, dtype="f4", value_size=value_size))
    result, pullback = tc.vjp(tc.attention, *arrays)
    with pytest.raises(ValueError, match=f"{size} and v {value_size}.*gradient.*up to 256"):
        pullback(result)
