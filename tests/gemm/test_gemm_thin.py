"""Thin results on sliced_k, and shallow or poorly aligned 16-bit products on mma."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, assert_close, random
from support.backend import bfloat16, e4m3, poison
from support.planning import ARCHS, blank, plan_of
from support.products import check_product, main_launch, sum_slack, wide

import tensorcraft as tc

hopper = pytest.mark.archs("sm_90")
_LAYOUTS = {"n": "contiguous", "t": "transposed"}


def operands(shape, dtype, layouts="nn"):
    *batch, m, n, k = shape
    first, second = (LAYOUTS[_LAYOUTS.get(name, name)] for name in layouts)
    return first(random((*batch, m, k), dtype, 1)), second(random((*batch, k, n), dtype, 2))


def sliced(block, thread, **fields):
    names = [f"{part}_{axis}" for part in ("block", "thread") for axis in "mnk"]
    config = tc.GemmConfig(**{"split_k": 1, **dict(zip(names, block + thread)), **fields})
    return {"version": "sliced_k", "config": config}


def on_mma(backend, block, warp, stages=1, **fields):
    if "mma" not in backend.features:
        pytest.skip("mma needs sm_80")
    shapes = dict(zip(("block_m", "block_n", "block_k", "warp_m", "warp_n"), block + warp))
    fields = {"split_k": 1, "narrow_loads": True, "stages": stages, **shapes, **fields}
    return {"version": "mma", "config": tc.GemmConfig(**fields)}


def kernels(launches):
    return [launch.kernel for launch in launches]


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("layouts", ["nn", "nt", "tn", "tt"])
def test_sliced_k_around_its_tile(backend, layouts):
    options = sliced((12, 8, 128), (4, 4, 8))
    for shape in (12, 8, 128), (8, 4, 124), (28, 12, 388):
        assert len(check_product(backend, *operands(shape, np.float32, layouts), **options)) == 1


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("layout", ["contiguous", "sliced", "stepped", "reversed", "misaligned"])
def test_sliced_k_takes_ragged_and_awkward_arrays(backend, layout):
    a, b = operands((2, 13, 9, 131), np.float32, (layout, layout))
    a[1, 12, 130], b[0, 0, 8] = np.nan, np.inf
    out = LAYOUTS[layout](poison((2, 13, 9), np.float32))
    with np.errstate(invalid="ignore"):
        check_product(backend, a, b, out, **sliced((12, 8, 128), (4, 4, 8)))


@hopper
@pytest.mark.parametrize("dtype", [np.float64, bfloat16, np.int8, e4m3], ids=str)
def test_sliced_k_in_other_types(backend, dtype):
    check_product(backend, *operands((34, 2, 1040), dtype, "tt"), version="sliced_k")
    check_product(backend, *operands((1, 1, 5008), dtype), version="sliced_k")


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("parts", [7, 9, 70, 300])
def test_lanes_share_the_many_parts_of_a_small_result(backend, parts):
    for n in 3, 4:
        a, b = operands((5, n, 32 * parts - 3), np.float32, "tn")
        options = sliced((8, 4, 32), (1, 4, 1), split_k=parts)
        assert check_product(backend, a, b, **options)[0].config.split_k == parts


@hopper
def test_a_long_integer_dot_product_does_not_overflow(backend):
    x = backend.put(np.full(200_000, -128, np.int8))
    assert backend.get(tc.matmul(x, x, out_dtype=np.float64)) == 200_000 * 128**2


@hopper
@pytest.mark.parametrize(("columns", "dtype"), [(12, "f4"), (13, "f4"), (3, "f8"), (40, "f4")])
def test_a_gram_matrix_is_symmetric_and_repeats(backend, columns, dtype):
    host = random((33_000, columns), dtype)
    x = backend.put(host)
    with tc.trace() as launches:
        first, second = (backend.get(tc.gemm(x.T, x)) for _ in range(2))
    assert "gemm_pack" not in kernels(launches)
    exact = host.astype(np.longdouble)  # over so long a K, some BLAS kernels err more than we may
    assert_close(first, wide(exact.T @ exact), sum_slack(host.T, host))
    assert first.tobytes() == second.tobytes() == first.T.tobytes()


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("layouts", ["nt", "tn"])
@pytest.mark.parametrize(
    ("block", "warp", "stages"),
    [((16, 16, 16), (16, 16), 1), ((64, 48, 48), (32, 48), 1), ((64, 32, 32), (32, 16), 3)],
    ids=["a warp", "one stage", "pipeline"],
)
@pytest.mark.parametrize("unit", [1, 2, 4, 8])
def test_mma_reads_each_alignment_in_place(backend, block, warp, stages, layouts, unit):
    shape = (3, block[0] + unit, block[1] - unit, 2 * block[2] + unit)
    a, b = operands(shape, np.float16, layouts)
    launches = check_product(backend, a, b, **on_mma(backend, block, warp, stages))
    assert len(launches) == (3 if unit == 1 and stages > 1 else 1)  # cp.async needs 4 bytes


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("layout", ["sliced", "stepped", "reversed", "misaligned"])
def test_one_stage_takes_awkward_arrays(backend, layout):
    a, b = operands((37, 45, 29), bfloat16, (layout, layout))
    a[36, 28], b[0, 44] = np.nan, np.inf
    out = LAYOUTS[layout](poison((37, 45), bfloat16))
    with np.errstate(invalid="ignore"):
        launches = check_product(backend, a, b, out, **on_mma(backend, (32, 32, 32), (16, 16)))
    assert len(launches) == 1


@hopper
def test_one_stage_splits_k_and_widens_its_result(backend):
    a, b = operands((20, 24, 150), np.float16)
    for fields in {"split_k": 3}, {"swap_operands": True}:
        options = on_mma(backend, (32, 32, 64), (32, 32), **fields)
        check_product(backend, a, b, out_dtype=np.float64, **options)


@hopper
@pytest.mark.sanitize
@pytest.mark.parametrize("version", ["sliced_k", "mma"])
def test_an_epilogue_updates_a_view_and_nothing_beside_it(backend, version):
    a, b = operands((70, 24, 24), np.float16, "nt")
    before, bias = random((74, 64), np.float16, 3), random(24, np.float32, 4)
    whole = backend.put(before.copy())
    view, inside = whole[2:72, 8:32], np.s_[2:72, 8:32]
    options = on_mma(backend, (64, 32, 32), (32, 32)) if version == "mma" else {"version": version}
    fused = {"beta": 2.0, "bias": backend.put(bias), "activation": "relu"}
    tc.gemm(backend.put(a), backend.put(b), view, out=view, **fused, **options)
    got = backend.get(whole).copy()
    want = np.maximum(wide(a) @ wide(b) + 2 * wide(before[inside]) + bias, 0)
    assert_close(got[inside], want, sum_slack(a, b) + 2.0**-19)
    got[inside] = before[inside]
    assert got.tobytes() == before.tobytes()


@hopper
@settings(max_examples=12)
@given(
    batch=st.sampled_from([1, 5]),
    sides=st.tuples(st.sampled_from([1, 2, 6, 13, 24]), st.sampled_from([1, 12, 49, 196])),
    k=st.sampled_from([1, 6, 16, 49, 60, 1100]),
    dtype=st.sampled_from([np.float16, np.float32]),
    layouts=st.sampled_from(["nn", "nt", "tn", "tt"]),
    flips=st.booleans(),
)
def test_auto_on_thin_shapes(backend, batch, sides, k, dtype, layouts, flips):
    check_product(backend, *operands((batch, *sides[:: -1 if flips else 1], k), dtype, layouts))


def planned(arch, shape, dtype, layouts):
    *batch, m, n, k = shape
    a, b = (
        blank((*batch, rows, columns), dtype)
        if layout == "n"
        else blank((*batch, columns, rows), dtype).mT
        for (rows, columns), layout in zip(((m, k), (k, n)), layouts)
    )
    return plan_of(arch, tc.gemm, a, b).launches


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("shape", "layouts"),
    [
        ((1, 1, 2**25), "nn"),
        ((12, 12, 3_000_000), "tn"),
        *[(x, y) for x in ((16384, 1, 16384), (1, 16384, 16384)) for y in ("nt", "tn")],
    ],
)
def test_auto_slices_k_for_thin_float32_results(arch, shape, layouts):
    launches = planned(arch, shape, np.float32, layouts)
    assert launches[0].version == "sliced_k" and len(launches) <= 2


@hopper
@pytest.mark.long
@pytest.mark.parametrize(("n", "tile"), [(9, 16), (17, 32), (32, 32), (33, 48), (64, 64)])
def test_one_float32_tile_spans_few_columns(backend, n, tile):
    (launch,) = planned("sm_90", (100_000, n, 256), np.float32, "nn")
    assert (launch.version, launch.config.block_n) == ("double_buffer", tile)
    a, b = operands((131, n, 37), np.float32)
    check_product(backend, a, b, version=launch.version, config=launch.config)


def test_a_long_product_with_few_blocks_waits_for_the_kernel_before():
    config = tc.GemmConfig(block_m=64, block_n=64, split_k=1)
    for m, k, starts_early in (512, 8192, False), (512, 256, True), (8192, 8192, True):
        a, b = blank((m, k), np.float16), blank((k, 1024), np.float16)
        (launch,) = plan_of("sm_90", tc.gemm, a, b, version="mma", config=config).launches
        assert launch.starts_early == starts_early


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("shape", "layouts"),
    [
        ((663552, 16, 16), "nt"),
        ((200704, 24, 24), "nt"),
        ((4096, 16, 144, 16), "nn"),
        ((50176, 16, 6, 16), "nn"),
        ((1024, 16, 16, 60), "nt"),
        ((8192, 49, 49, 32), "nn"),
        ((4096, 196, 32, 196), "tn"),
        ((49152, 196, 196), "nt"),
    ],
)
def test_auto_copies_nothing_for_shallow_products(arch, shape, layouts):
    (launch,) = planned(arch, shape, np.float16, layouts)
    assert launch.version == "mma"


def test_a_pointwise_convolution_of_few_channels_takes_one_stage():
    x = blank((128, 112, 112, 16), np.float16).transpose(0, 3, 1, 2)
    plan = plan_of("sm_90", tc.conv2d, x, blank((48, 16, 1, 1), np.float16))
    assert main_launch(plan.launches).config.stages == 1


@pytest.mark.parametrize(
    ("dtype", "version", "fields", "message"),
    [
        (np.float64, "mma", {"stages": 1}, "stages is 1, which mma allows only for dense float16"),
        (np.int8, "mma", {"narrow_loads": True}, "narrow_loads is True"),
        (np.float16, "mma", {"block_n": 96, "warp_n": 48, "stages": 1}, "warp_n is 48"),
        (np.float32, "sliced_k", {"block_k": 12, "thread_k": 8}, "divisible by 8"),
        (np.float32, "sliced_k", {"block_m": 4, "block_n": 4, "block_k": 8}, "whole warps"),
        (np.float32, "sliced_k", {"block_k": 256, "thread_k": 128}, "load 1024 elements"),
    ],
)
def test_bad_configs(dtype, version, fields, message):
    x = blank((512, 512), dtype)
    with pytest.raises(tc.ConfigError, match=message):
        plan_of("sm_90", tc.gemm, x, x.T, version=version, config=tc.GemmConfig(**fields))
