"""Tiles can be swapped on any rung, and an illegal config says which limit it breaks."""

import dataclasses
import pickle

import numpy as np
import pytest
from support.arrays import LAYOUTS, random
from support.backend import bfloat16, e4m3
from support.planning import blank, plan_of, planning
from support.products import check_product, main_launch

import tensorcraft as tc


def tile(m, n, k=None, **fields):
    return tc.GemmConfig(block_m=m, block_n=n, block_k=k, **fields)


def check_config(backend, version, config, shape, dtype, layout="nn", **options):
    m, n, k = shape
    a, b = random((m, k), dtype, 1), random((k, n), dtype, 2)
    a, b = (LAYOUTS["transposed"](x) if t == "t" else x for x, t in zip((a, b), layout))
    launches = check_product(backend, a, b, version=version, config=config, **options)
    used = main_launch(launches).config
    for name, value in dataclasses.asdict(config).items():
        assert value in (None, getattr(used, name))
    return main_launch(launches)


@pytest.mark.archs("sm_80")
@pytest.mark.parametrize(
    ("version", "config", "layout"),
    [
        ("naive", tile(3, 5), "nn"),
        ("naive", tile(32, 32, swap_operands=True), "nn"),
        ("tiled", tile(64, 32, 16, thread_m=4, thread_n=2), "nt"),
        ("tiled", tile(15, 21, 5, thread_m=5, thread_n=3), "tn"),
        ("tiled", tile(96, 48, 12, thread_m=6, thread_n=4), "tn"),
        ("double_buffer", tile(256, 128, 8, thread_m=16, thread_n=8), "nn"),
        ("double_buffer", tile(16, 16, 1, thread_m=1, thread_n=1), "tt"),
        ("tensor_core", tile(48, 96, 16, warp_m=48, warp_n=32), "tn"),
        ("tensor_core", tile(128, 256, 32), "nt"),
        ("mma", tile(128, 256, 32, stages=2), "tn"),
        ("mma", tile(96, 48, 96, warp_m=32, warp_n=16, stages=3), "nn"),
        ("mma", tile(96, 48, 96, warp_m=32, warp_n=16, stages=3), "tt"),
        ("mma", tile(16, 16, 32, stages=5, group_m=3, swap_operands=True), "nt"),
    ],
    ids=str,
)
def test_portable_configs(backend, version, config, layout):
    check_config(backend, version, config, (264, 200, 232), np.float16, layout)


@pytest.mark.archs("sm_80")
@pytest.mark.sanitize
@pytest.mark.parametrize("version", ["mma", "tensor_core"])
@pytest.mark.parametrize(("dtype", "depth"), [(np.int8, 192), (np.float16, 96)])
@pytest.mark.parametrize("shape", [(101, 72, 1), (7, 7, 1), (1, 1, 200)], ids=str)
def test_an_axis_of_one_in_tiles_that_threads_share_unevenly(backend, version, dtype, depth, shape):
    check_config(backend, version, tile(64, 64, depth), shape, dtype)


@pytest.mark.archs("sm_90")
@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("config", "layout"),
    [
        (tile(256, 128, cluster_n=2), "tn"),
        (tile(128, 256, cluster_m=2), "nn"),
        (tile(128, 128, ping_pong=True, cluster_m=2), "nt"),
        (tile(128, 192, ping_pong=True, swap_operands=True), "nt"),
        (tile(192, 192), "nn"),
        (tile(128, 96, cluster_k=2), "nt"),
        (tile(256, 24, 32, cluster_k=4, split_k=2), "tn"),
        (tile(128, 160, 32, stages=2), "tn"),
        (tile(64, 208, 128), "nn"),
        (tile(128, 24, 16, warpgroups=1), "nn"),
        (tile(64, 8, 256, swap_operands=True), "nt"),
    ],
    ids=str,
)
def test_wgmma_configs(backend, config, layout):
    check_config(backend, "wgmma", config, (328, 520, 264), bfloat16, layout)


@pytest.mark.archs("sm_90")
@pytest.mark.parametrize(
    "config",
    [tile(128, 128), tile(64, 128, ping_pong=True), tile(64, 128, ping_pong=True, cluster_n=2)],
    ids=str,
)
@pytest.mark.parametrize(("n", "k"), [(2560, 64), (2557, 200)])
def test_persistent_blocks_take_several_tiles(backend, config, n, k):
    # With one step to a tile, deferred stores are still waiting when the next tile ends.
    launch = check_config(backend, "wgmma", config, (1800, n, k), np.float16, "nt")
    assert launch.grid[0] * config.block_m * config.block_n * 2 < 1800 * n


@pytest.mark.parametrize("out_dtype", [bfloat16, np.float32, np.float64], ids=str)
def test_out_dtype(rung, out_dtype):
    backend, version = rung
    a, b = random((70, 40), np.float16, 1), random((40, 72), np.float16, 2)
    check_product(backend, a, b, version=version, out_dtype=out_dtype)


@pytest.mark.parametrize(
    ("version", "config", "message"),
    [
        ("naive", tile(64, 64), "4096 threads.*limit is 1024"),
        ("tiled", tile(128, 128, thread_m=2, thread_n=2), "4096 threads.*limit is 1024"),
        ("tiled", tile(128, 128, 256), "270336 bytes of shared memory.*232448"),
        ("tiled", tile(100, 128, thread_m=8), "block_m is 100.*divisible by 8"),
        ("tiled", tile(128, 128, thread_m=32, thread_n=32), "limit it to 256"),
        ("mma", tile(256, 256), "65536 registers.*49152"),
        ("tiled", tc.GemmConfig(stages=3), "stages does not apply to tiled"),
        ("naive", tc.GemmConfig(block_k=8), "block_k does not apply to naive"),
        ("tensor_core", tile(72, 64), "block_m is 72.*divisible by 16"),
        ("tensor_core", tile(128, 128, warp_m=128, warp_n=128), "512 registers.*192"),
        ("mma", tile(64, 64, 16), "block_k is 16.*divisible by 32"),
        ("mma", tile(96, 64, warp_m=48), "power of two"),
        ("mma", tc.GemmConfig(stages=1, block_k=24), "block_k is 24.*divisible by 16"),
        ("mma", tile(256, 128, 64, stages=8), "shared memory"),
        ("wgmma", tile(96, 128), "block_m is 96.*divisible by 64"),
        ("wgmma", tile(128, 100), "block_n is 100.*divisible by 8"),
        ("wgmma", tile(64, 512), "limit is 256"),
        ("wgmma", tile(256, 256), "256 registers"),
        ("wgmma", tile(128, 256, stages=5), "shared memory"),
        ("wgmma", tc.GemmConfig(block_n=64, cluster_m=2, cluster_n=2), "limit is 2"),
        ("wgmma", tc.GemmConfig(ping_pong=True, warpgroups=3), "2 with ping_pong"),
        ("wgmma", tc.GemmConfig(cluster_k=3), "use 1, 2 or 4"),
        ("wgmma", tc.GemmConfig(cluster_k=2, cluster_m=2), "cannot be combined"),
        ("wgmma", tc.GemmConfig(thread_m=8), "thread_m does not apply"),
        ("auto", tc.GemmConfig(thread_m=8, stages=3), "no version can"),
    ],
    ids=str,
)
def test_illegal_configs_raise_before_compiling(version, config, message):
    x = blank((512, 512), np.float16)
    with planning("sm_90") as plans, pytest.raises(tc.ConfigError, match=message):
        tc.gemm(x, x, version=version, config=config)
    assert not plans


@pytest.mark.parametrize(
    "fields", [{"block_m": 0}, {"block_m": 1.5}, {"stages": True}, {"ping_pong": 1}]
)
def test_config_fields_are_checked(fields):
    with pytest.raises(tc.ConfigError, match=next(iter(fields))):
        tc.GemmConfig(**fields)


@pytest.mark.parametrize(
    ("arch", "version", "dtype"),
    [
        ("sm_80", "wgmma", np.float16),
        ("sm_100", "wgmma", np.float16),
        ("sm_75", "mma", np.float16),
        ("sm_75", "tensor_core", bfloat16),
        ("sm_70", "tensor_core", np.int8),
    ],
)
def test_a_named_version_is_never_replaced(arch, version, dtype):
    x = blank((64, 64), dtype)
    with pytest.raises(tc.ConfigError, match=f"{version}.*{arch}"):
        plan_of(arch, tc.gemm, x, x, version=version)


@pytest.mark.parametrize(
    ("config", "version"),
    [
        (tc.GemmConfig(thread_m=4), "double_buffer"),
        (tc.GemmConfig(thread_m=3), "double_buffer"),
        (tc.GemmConfig(warpgroups=3), "wgmma"),
        (tile(128, 128, 8), "double_buffer"),
        (tc.GemmConfig(warp_m=32), "mma"),
        (tc.GemmConfig(ping_pong=True), "wgmma"),
    ],
    ids=str,
)
def test_a_config_selects_a_rung_that_honours_it(config, version):
    x = blank((4096, 4096), np.float16)
    (launch,) = plan_of("sm_90", tc.gemm, x, x, config=config).launches
    assert launch.version == version


def test_tiled_defaults():
    x = blank((512, 512), np.float32)
    used = plan_of("sm_90", tc.gemm, x, x, version="tiled").launches[0].config
    assert (used.block_m, used.block_n, used.block_k, used.thread_m, used.thread_n) == (
        128,
        128,
        8,
        8,
        8,
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, e4m3], ids=str)
@pytest.mark.parametrize("shape", [(2048, 2048, 2048), (3, 1000, 5000), (33, 65, 17)])
def test_a_traced_config_gives_the_same_plan_again(dtype, shape):
    m, n, k = shape
    a, b = blank((m, k), dtype), blank((k, n), dtype)
    plan = plan_of("sm_90", tc.gemm, a, b)
    launch = main_launch(plan.launches)
    assert plan_of("sm_90", tc.gemm, a, b, version=launch.version, config=launch.config) == plan


def test_versions_and_configs_are_plain_values():
    assert tc.GemmVersion("wmma") is tc.GemmVersion.WMMA is tc.GemmVersion.TENSOR_CORE
    config = tile(np.int64(64), 32)
    assert pickle.loads(pickle.dumps(config)) == tile(64, 32)
    assert repr(config) == "GemmConfig(block_m=64, block_n=32)"
    assert pickle.loads(pickle.dumps(tc.gemm)) is tc.gemm
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.block_m = 1
