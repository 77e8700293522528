"""What attention plans on each architecture, what it refuses, and what its kernels compile to."""

import itertools

import numpy as np
import pytest
from support.backend import FLOATS, bfloat16, e4m3, e5m2
from support.planning import (
    ARCHS,
    blank,
    compilable_archs,
    compile_launch,
    local_memory_bytes,
    plan_of,
    planning,
)

import tensorcraft as tc
from tensorcraft.runtime._arch import DEVICES, parse_arch


def dense(queries=2048, keys=2048, size=128, heads=(32, 8), batch=2, dtype=bfloat16):
    k = blank((batch, heads[1], keys, size), dtype)
    return blank((batch, heads[0], queries, size), dtype), k, k


def paged(batch=8, width=128, dtype=bfloat16, new=1, page_size=16, size=128, cache_dtype=None):
    cache = blank((1000, page_size, 8, size), cache_dtype or dtype)
    table, lengths = blank((batch, width), "i4"), blank(batch, "i4")
    return blank((batch, 32, new, size), dtype), cache, cache, table, lengths


def packed(tokens):
    return blank((tokens, 32, 128), bfloat16), *paged()[1:]


def latent():
    cache = blank((1000, 64, 1, 576), bfloat16)
    return blank((8, 16, 1, 576), bfloat16), cache, cache[..., :512], *paged()[3:]


FP8 = paged(cache_dtype=e4m3)
STARTS = {"cu_seqlens_q": blank(9, "i4")}


def varlen(tokens=9000, sequences=7):
    k, starts = blank((tokens, 8, 128), bfloat16), blank(sequences + 1, "i4")
    return blank((tokens, 32, 128), bfloat16), k, k, starts, starts


LONGEST = {"max_seqlen_q": 3000, "max_seqlen_k": 3000}


def main(plan):
    (launch,) = (launch for launch in plan.launches if launch.version)
    return launch


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_head_size_fits_every_gpu(arch, dtype):
    device = DEVICES[parse_arch(arch, "arch")]
    has_tensor_cores = dtype == np.float16 or (dtype == bfloat16 and device.features.has_bf16)
    prefill = "wgmma" if device.features.has_wgmma else "mma"
    for size in (8, 64, 96, 128, 160, 200, 256):
        for queries, version in (1, "decode"), (16, "decode"), (17, prefill), (3000, prefill):
            for mask in None, blank((queries, 3000), bool), blank((queries, 3000), "f4"):
                arrays = dense(queries, 3000, size, batch=1, dtype=dtype)
                launch = main(plan_of(arch, tc.attention, *arrays, mask=mask))
                assert launch.version == (version if has_tensor_cores else "simple")
                assert launch.shared_bytes <= device.shared_bytes


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_wide_heads_fit_every_gpu(arch, dtype):
    for size, value_size in (264, 64), (64, 264), (320, 320), (512, 512), (576, 512):
        for queries, cache in itertools.product((1, 32, 3000), (dtype, e4m3)):
            arrays = paged(new=queries, dtype=dtype, size=size, cache_dtype=cache)
            v = blank((1000, 16, 8, value_size), cache)
            for values in v, arrays[1][..., :value_size]:
                launch = main(plan_of(arch, tc.attention_paged, *arrays[:2], values, *arrays[3:]))
                assert launch.version != "simple" or dtype == "float32" or cache is e4m3
                assert launch.shared_bytes <= DEVICES[parse_arch(arch, "arch")].shared_bytes


@pytest.mark.parametrize("arch", ARCHS)
def test_keys_are_split_only_to_fill_the_gpu(arch):
    device = DEVICES[parse_arch(arch, "arch")]
    launch = main(plan_of(arch, tc.attention, *dense(1, 32768, batch=1)))
    assert launch.grid[0] > device.sm_count * 0.9
    assert main(plan_of(arch, tc.attention, *dense(4096, 4096))).config.split_kv == 1


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_paged_decoding_fills_the_gpu_with_shares(arch):
    launch = main(plan_of(arch, tc.attention_paged, *paged(64, 2048)))
    assert launch.config.shares and launch.grid[0] >= 2 * DEVICES[parse_arch(arch, "")].sm_count
    for arrays in paged(1, 2048), paged(64, 8):  # one sequence, and only short ones
        assert main(plan_of(arch, tc.attention_paged, *arrays)).config.shares is None
    assert main(plan_of(arch, tc.attention_paged, *packed(8), **STARTS)).config.shares


@pytest.mark.parametrize(("page_size", "version"), [(16, "wgmma"), (256, "wgmma"), (1, "mma")])
def test_paged_prefill_takes_wgmma_if_tma_can_load_its_pages(page_size, version):
    arrays = paged(new=500, page_size=page_size)
    assert main(plan_of("sm_90", tc.attention_paged, *arrays)).version == version


@pytest.mark.parametrize(("arch", "stages"), [("sm_90", 2), ("sm_80", 1)])
def test_mma_takes_a_second_stage_if_two_blocks_still_fit(arch, stages):
    assert main(plan_of(arch, tc.attention, *dense(), version="mma")).config.stages == stages


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("causal", [False, True])
def test_a_long_sequence_needs_almost_no_workspace(arch, causal):
    arrays = dense(131072, 131072, heads=(1, 1), batch=1)
    plan = plan_of(arch, tc.attention, *arrays, causal=causal)
    assert sum(plan.scratch_bytes) < 0.05 * sum(x.nbytes for x in arrays)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_new_lengths_share_a_few_kernels(arch):
    with planning(arch) as plans:
        for length in range(1, 6000, 97):
            tc.attention(*dense(length, length), causal=length % 2 == 0)
            tc.attention(*dense(1, length))
    assert len({launch.kernel for plan in plans for launch in plan.launches}) <= 10


def test_scale_and_softcap_change_without_a_new_plan():
    with planning("sm_90") as plans:
        for scale, softcap in (0.1, 30), (0.2, 50.0):
            tc.attention(*dense(), scale=scale, softcap=softcap)
    assert len(plans) == 1


def test_a_resolved_config_gives_the_same_plan():
    for arrays in dense(), dense(1), dense(dtype="f4"):
        plan = plan_of("sm_90", tc.attention, *arrays, causal="bottom_right")
        choices = {"version": main(plan).version, "config": main(plan).config}
        assert plan_of("sm_90", tc.attention, *arrays, causal="bottom_right", **choices) == plan


def test_a_config_selects_a_version_that_honours_it():
    config = tc.AttentionConfig(warp_m=16)
    assert main(plan_of("sm_90", tc.attention, *dense(), config=config)).version == "mma"


def replaced(arrays, index, shape=None, dtype=None):
    old = arrays[index]
    new = blank(old.shape if shape is None else shape, dtype or old.dtype)
    return (*arrays[:index], new, *arrays[index + 1 :])


HUGE = np.broadcast_to(blank((1, 1, 1, 8), "f2"), (1, 1, 2**29 + 1, 8))


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        (replaced(dense(), 0, (4, 5, 128)), {}, ValueError, r"\(4, 5, 128\).*4 axes"),
        (dense(heads=(32, 5)), {}, ValueError, "32 heads and k has 5"),
        (dense(heads=(32, 0)), {}, ValueError, "32 heads and k has 0"),
        (dense(size=584), {}, ValueError, "584.*576"),
        (replaced(dense(), 2, (2, 8, 2048, 513)), {}, ValueError, "v has head size 513.*512"),
        (replaced(dense(), 0, (2, 32, 5, 64)), {}, ValueError, "64, but k has 128"),
        (replaced(dense(), 0, (3, 32, 5, 128)), {}, ValueError, "batch of 3, but k has 2"),
        (replaced(dense(), 2, (2, 8, 7, 128)), {}, ValueError, r"\(2, 8, 7, 128\)"),
        ((HUGE[:, :, :1], HUGE, HUGE), {}, ValueError, "536870913 keys.*536870912"),
        (replaced(dense(), 1, dtype="f2"), {}, TypeError, "bfloat16, but k is float16"),
        (dense(dtype="i4"), {}, TypeError, "q is int32"),
        (dense(5, 9), {"causal": True}, ValueError, "5 queries and 9 keys.*bottom_right.*top_left"),
        (dense(), {"causal": "lower"}, ValueError, "'lower'"),
        (dense(), {"window": (-1, 0)}, ValueError, r"\(-1, 0\).*None"),
        (dense(), {"window": 128}, ValueError, r"\(left, right\)"),
        (dense(), {"window": (1.5, 0)}, ValueError, "1.5"),
        (dense(), {"scale": np.nan}, ValueError, "scale is nan"),
        (dense(), {"scale": "1"}, TypeError, "scale is a str"),
        (dense(), {"softcap": 0}, ValueError, "softcap is 0.*None"),
        (dense(), {"mask": blank((3, 2048), bool)}, ValueError, r"\(3, 2048\).*broadcast"),
        (dense(), {"mask": blank(2048, "i4")}, TypeError, "mask is int32"),
        (dense(), {"out": blank((2, 32), bfloat16)}, ValueError, r"out has shape \(2, 32\)"),
        (dense(), {"out": (None,), "return_lse": True}, ValueError, "out has 1 items"),
        (dense(), {"version": "flash"}, tc.ConfigError, "'flash'.*simple"),
        (dense(keys=0), {"version": "flash"}, tc.ConfigError, "'flash'.*simple"),
        (dense(), {"config": tc.GemmConfig()}, TypeError, "tc.AttentionConfig"),
        (dense(dtype="f4"), {"version": "mma"}, tc.ConfigError, "not float32"),
    ],
)
def test_bad_arguments(arrays, options, error, message):
    with planning("sm_90") as plans, pytest.raises(error, match=message):
        tc.attention(*arrays, **options)
    assert not plans


def append(q, k_cache, v_cache, table, lengths, new=(8, 8, 1, 128), dtype=bfloat16):
    tc.kv_append(k_cache, v_cache.copy(), blank(new, dtype), blank(new, dtype), table, lengths)


@pytest.mark.parametrize(
    ("function", "arrays", "options", "error", "message"),
    [
        (tc.attention_paged, replaced(paged(), 3, (7, 9)), {}, ValueError, r"\(7, 9\).*batch is 8"),
        (tc.attention_paged, replaced(paged(), 4, dtype="f4"), {}, TypeError, "lengths is float32"),
        (tc.attention_paged, replaced(paged(), 3, (8,)), {}, ValueError, "page_table.*2 axes"),
        (tc.attention_paged, paged(page_size=4), {"version": "wgmma"}, tc.ConfigError, "8, not 4"),
        (tc.attention_paged, paged(), {"k_scale": 2}, ValueError, "k_scale.*cache is bfloat16"),
        (tc.attention_paged, FP8, {"v_scale": 0}, ValueError, "v_scale is 0"),
        (tc.attention_paged, FP8, {"k_scale": blank(8, "f8")}, TypeError, "k_scale is float64"),
        (tc.attention_paged, FP8, {"k_scale": blank(32, "f4")}, ValueError, r"\(32,\).*8 heads"),
        (tc.attention_paged, replaced(FP8, 2, dtype=e5m2), {}, TypeError, "v_cache is float8_e5m2"),
        (tc.attention_paged, replaced(FP8, 0, dtype=e4m3), {}, TypeError, "q is float8"),
        (tc.attention_paged, FP8, {"version": "wgmma"}, tc.ConfigError, "cache of float8"),
        (tc.attention_paged, paged(), STARTS, ValueError, "q has shape.*3 axes"),
        (tc.attention_paged, paged(), {"max_seqlen_q": 1}, ValueError, "without cu_seqlens_q"),
        (tc.attention_paged, packed(9), {"cu_seqlens_q": blank(8, "i4")}, ValueError, "batch is 7"),
        (tc.attention_paged, packed(9), {"cu_seqlens_q": blank(0, "i4")}, ValueError, "0 entries"),
        (tc.attention_paged, packed(9), STARTS | {"max_seqlen_q": -1}, ValueError, "q is -1"),
        (tc.attention_varlen, replaced(varlen(), 3, (3,)), LONGEST, ValueError, "3 entries.* 8"),
        (tc.attention_varlen, replaced(varlen(), 4, dtype="i8"), LONGEST, TypeError, "int64"),
        (tc.attention_varlen, (*dense(), *varlen()[3:]), LONGEST, ValueError, "3 axes"),
        (tc.attention_varlen, varlen(), LONGEST | {"max_seqlen_k": -1}, ValueError, "k is -1"),
        (append, paged(), {"new": (8, 1, 8, 128)}, ValueError, "1 heads of size 128.* 8 of"),
        (append, paged(), {"new": (7, 8, 1, 128)}, ValueError, "batch is 7"),
        (append, paged(), {"dtype": "f2"}, TypeError, "float16, but k_cache is bfloat16"),
        (append, replaced(paged(), 2, (9, 16, 8, 128)), {}, ValueError, r"\(9, 16, 8, 128\)"),
    ],
)
def test_bad_sequences(function, arrays, options, error, message):
    with planning("sm_90") as plans, pytest.raises(error, match=message):
        function(*arrays, **options)
    assert not plans


@pytest.mark.parametrize(
    ("arch", "version", "fields", "message"),
    [
        ("sm_80", "wgmma", {}, "sm_90 exactly, not sm_80"),
        ("sm_100", "wgmma", {}, "not sm_100"),
        ("sm_75", "decode", {}, "needs sm_80 for bfloat16"),
        ("sm_90", "decode", {"column_warps": 4}, "column_warps is 4.*1 or 2"),
        ("sm_90", "wgmma", {"warp_m": 16}, "warp_m does not apply"),
        ("sm_90", "wgmma", {"block_m": 96}, "96.*64"),
        ("sm_90", "wgmma", {"block_m": 256}, "256.*192"),
        ("sm_90", "wgmma", {"block_n": 256}, "256 registers"),
        ("sm_90", "wgmma", {"stages": 1}, "from 2 to 8"),
        ("sm_90", "wgmma", {"block_m": 64, "ping_pong": True}, "two warpgroups"),
        ("sm_90", "mma", {"block_m": 48}, "power of two"),
        ("sm_90", "mma", {"warp_m": 64}, "16 or 32"),
        ("sm_86", "mma", {"block_n": 128, "stages": 2}, "shared memory.*101376"),
        ("sm_90", "decode", {"shares": 4}, "shares needs a paged cache"),
        ("sm_90", "mma", {"decodes_apart": True}, "cu_seqlens_q"),
        ("sm_90", "simple", {"block_n": 12}, "12.* 8"),
        ("sm_90", "auto", {"split_kv": 1000}, "(?s)no version.*1000"),
        ("sm_90", "auto", {"block_m": 0}, "positive integer"),
        ("sm_90", "auto", {"ping_pong": 1}, "True or False"),
    ],
)
def test_bad_configs(arch, version, fields, message):
    with pytest.raises(tc.ConfigError, match=message):
        plan_of(arch, tc.attention, *dense(), version=version, config=tc.AttentionConfig(**fields))


def assert_compiles_cleanly(arch, plan):
    pytest.importorskip("cupy")
    if arch not in compilable_archs():
        pytest.skip(f"this NVRTC has dropped {arch}")
    for launch in plan.launches:
        cubin = compile_launch(arch, launch)
        assert local_memory_bytes(cubin) == 0, cubin.log


@pytest.mark.parametrize("arch", ARCHS)
def test_the_usual_calls_compile_for_every_gpu(arch):
    assert_compiles_cleanly(arch, plan_of(arch, tc.attention, *dense(), causal=True))
    assert_compiles_cleanly(arch, plan_of(arch, tc.attention_paged, *paged(dtype="f2")))
    assert_compiles_cleanly(arch, plan_of(arch, append, *paged()))
    if DEVICES[parse_arch(arch, "arch")].features.has_mma:
        assert_compiles_cleanly(arch, plan_of(arch, tc.attention, *dense(size=64, dtype="f4")))


@pytest.mark.parametrize(
    ("arch", "function", "arrays", "options"),
    [
        *(("sm_90", tc.attention, dense(size=size), {}) for size in (64, 96, 192, 256)),
        *(("sm_80", tc.attention, dense(size=size), {}) for size in (64, 256)),
        ("sm_90", tc.attention, dense(), {"version": "mma"}),
        ("sm_90", tc.attention, dense(), {"mask": blank((2048, 2048), bool)}),
        ("sm_90", tc.attention, dense(size=64), {"mask": blank((2048, 2048), "f2")}),
        ("sm_90", tc.attention, dense(size=256), {"softcap": 50}),
        ("sm_90", tc.attention, dense(100, 50000, heads=(2, 2)), {}),
        ("sm_90", tc.attention, dense(size=256, dtype="f8"), {}),
        ("sm_90", tc.attention_varlen, varlen(), LONGEST),
        ("sm_80", tc.attention_varlen, varlen(), LONGEST),
        ("sm_90", tc.attention_paged, packed(4000), STARTS),
        ("sm_90", tc.attention_paged, FP8, {}),
        ("sm_90", tc.attention_paged, latent(), {}),
        ("sm_90", tc.attention, dense(size=512), {}),
        ("sm_75", tc.attention, dense(dtype="f2"), {}),
    ],
)
def test_other_defaults_neither_spill_nor_serialize(arch, function, arrays, options):
    assert_compiles_cleanly(arch, plan_of(arch, function, *arrays, **options))
