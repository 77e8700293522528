"""What is planned for each architecture, with no GPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.backend import bfloat16, e4m3
from support.planning import ARCHS, blank, plan_of, planning
from support.products import main_launch

import tensorcraft as tc

BEST_FLOAT16 = {"sm_70": "tensor_core", "sm_75": "tensor_core", "sm_90": "wgmma"}


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("size", [2048, 4096])
def test_large_aligned_products_take_one_launch_and_no_workspace(arch, layout, size):
    x = blank((size, size), np.float16)
    plan = plan_of(arch, tc.gemm, *(x.T if t == "t" else x for t in layout))
    assert [launch.version for launch in plan.launches] == [BEST_FLOAT16.get(arch, "mma")]
    assert plan.scratch_bytes == ()


@pytest.mark.parametrize(
    ("arch", "dtype", "version"),
    [
        ("sm_75", bfloat16, "double_buffer"),
        ("sm_70", np.int8, "double_buffer"),
        ("sm_75", np.int8, "tensor_core"),
        ("sm_70", np.float32, "double_buffer"),
        ("sm_89", np.float32, "double_buffer"),
        ("sm_80", np.float32, "mma"),
        ("sm_90", np.float32, "wgmma"),
        ("sm_90", np.float64, "mma"),
        ("sm_90", np.int8, "wgmma"),
        ("sm_90", e4m3, "wgmma"),
        ("sm_89", e4m3, "mma"),
    ],
)
def test_auto_takes_the_fastest_units(arch, dtype, version):
    x = blank((4096, 4096), dtype)
    assert main_launch(plan_of(arch, tc.gemm, x, x.T).launches).version == version


@pytest.mark.parametrize("shape", [(3136, 2048, 512), (1576, 384, 1536), (6272, 512, 2048)])
def test_a_residual_is_read_along_its_rows(shape):
    m, n, k = shape
    x, weight, residual = (blank(each, "float16") for each in ((m, k), (n, k), (m, n)))
    epilogue = tc.Epilogue("relu(acc + r)", r=residual)
    (launch,) = plan_of("sm_90", tc.linear, x, weight, epilogue=epilogue).launches
    assert not launch.config.swap_operands


def test_a_long_k_is_split():
    a = blank((256, 65536), bfloat16)
    assert main_launch(plan_of("sm_90", tc.gemm, a, a.T).launches).config.split_k >= 8


def test_a_thin_a_becomes_the_narrow_side_of_the_tile():
    config = (
        plan_of("sm_90", tc.linear, blank((1, 4096), bfloat16), blank((14336, 4096), bfloat16))
        .launches[0]
        .config
    )
    assert config.swap_operands and config.block_n <= 16


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_new_sizes_rarely_need_new_kernels(arch):
    b = blank((256, 256), np.float16)
    with planning(arch) as plans:
        for m in range(1, 201):
            tc.gemm(blank((m, 256), np.float16), b)
    assert len({launch.kernel for plan in plans for launch in plan.launches}) <= 6


sizes = st.one_of(st.integers(1, 40), st.integers(1, 5000), st.sampled_from([4096, 50257, 2**20]))


@settings(max_examples=150)
@given(
    arch=st.sampled_from(ARCHS),
    m=sizes,
    n=sizes,
    k=sizes,
    flips=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from([np.float16, bfloat16, np.float32, np.float64, np.int8, e4m3]),
)
def test_plans_respect_the_gpu_and_the_workspace_limit(arch, m, n, k, flips, dtype):
    n, k = min(n, 2**27 // m), min(k, 2**27 // max(m, n))
    a = blank((k, m), dtype).T if flips[0] else blank((m, k), dtype)
    b = blank((n, k), dtype).T if flips[1] else blank((k, n), dtype)
    plan = plan_of(arch, tc.gemm, a, b)
    with tc.simulate(arch):
        shared_limit = tc.device_info().shared_memory_per_block
    for launch in plan.launches:
        assert launch.shared_bytes <= shared_limit
        assert launch.block[0] <= 1024
        assert launch.grid[0] > 0 and launch.grid[0] % launch.cluster == 0
    result = plan.results[0]
    stored = a.nbytes + b.nbytes + result.size * result.dtype.size
    assert sum(plan.scratch_bytes) <= max(64e6, 2 * stored)


@pytest.mark.parametrize(("m", "n", "k"), [(6272, 512, 2048), (12608, 768, 3072)])
def test_tiles_that_fill_their_waves_are_found(m, n, k):
    plan = plan_of("sm_90", tc.linear, blank((m, k), bfloat16), blank((n, k), bfloat16))
    config = main_launch(plan.launches).config
    rows, columns = (n, m) if config.swap_operands else (m, n)
    tiles = -(-rows // config.block_m) * -(-columns // config.block_n)
    assert m * n / (-(-tiles // 132) * 132 * config.block_m * config.block_n) > 0.95


@pytest.mark.parametrize("version", ["mma", "wgmma"])
def test_a_named_tile_gets_no_switch_that_it_does_not_ask_for(version):
    a, b = blank((4096, 196, 196), np.float16), blank((4096, 196, 32), np.float16)
    config = tc.GemmConfig(block_m=64, block_n=32, block_k=32)
    launches = plan_of("sm_90", tc.gemm, a, b, version=version, config=config).launches
    used = main_launch(launches).config
    assert launches[0].kernel.name == "gemm_pack"
    assert (used.narrow_loads, used.stream_k, used.float16_parts) == (None,) * 3
