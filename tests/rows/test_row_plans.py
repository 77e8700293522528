from dataclasses import replace

import numpy as np
import pytest
from support.backend import bfloat16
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

LENGTHS = [n + step for n in (2**power for power in range(1, 23)) for step in (-1, 0, 8)]


def values(launch):
    return dict(launch.kernel.values)


def plan_add_layer_norm(arch, shape, dtype, term_dtype):
    x, term = blank(shape, dtype), blank(shape[-1], term_dtype)
    return plan_of(arch, tc.add_layer_norm, x, x, term, term)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("rows", [1, 100])
def test_every_plan_fits_its_gpu_and_covers_its_rows(arch, rows):
    device = DEVICES[parse_arch(arch, "arch")]
    for length in LENGTHS:
        softmax = plan_of(arch, tc.softmax, blank((rows, length), bfloat16))
        norm = plan_add_layer_norm(arch, (rows, length), np.float32, np.float32)
        for launch in (*softmax.launches, *norm.launches):
            config, width = launch.config, values(launch)["width"]
            assert launch.block[0] % 32 == 0 and launch.block[0] <= 1024
            assert launch.shared_bytes <= device.shared_bytes
            assert launch.cluster <= {"sm_90": 16, "sm_100": 8, "sm_120": 8}.get(arch, 1)
            threads = config.lanes if config.team == "lanes" else config.threads
            in_vectors = threads * config.vectors * config.chunks * config.parts * width
            assert in_vectors + threads * values(launch)["edges"] >= length
            assert width == (8 if launch in softmax.launches else 4)


@pytest.mark.parametrize("dtype", [bfloat16, np.float32], ids=str)
def test_hopper_reads_each_byte_once_and_takes_no_workspace(dtype):
    for length in (n for n in LENGTHS if n <= 262144):
        plan = plan_of("sm_90", tc.softmax, blank((256, length), dtype))
        (launch,) = plan.launches
        assert launch.config.parked_chunks == launch.config.chunks - 1
        assert not plan.scratch_bytes


@pytest.mark.parametrize("arch", ARCHS)
def test_one_huge_row_fills_the_gpu(arch):
    plan = plan_of(arch, tc.softmax, blank(2**26, np.float32))
    assert plan.launches[0].grid[0] >= DEVICES[parse_arch(arch, "arch")].sm_count
    assert sum(plan.scratch_bytes) < 16384


@pytest.mark.parametrize(("sm_count", "blocks"), [(16, 8), (112, 8), (114, 16)])
def test_only_a_whole_hopper_gets_clusters_past_the_portable_size(monkeypatch, sm_count, blocks):
    monkeypatch.setitem(DEVICES, 90, replace(DEVICES[90], sm_count=sm_count))
    (launch,) = plan_of("sm_90", tc.softmax, blank((256, 262144), np.float32)).launches
    assert launch.cluster == blocks


def test_a_thousand_lengths_share_a_few_kernels():
    with planning("sm_90") as plans:
        for length in range(1040, 70000, 67):
            tc.rms_norm(blank((4, length), bfloat16), blank(length, bfloat16))
    assert len({launch.kernel for plan in plans for launch in plan.launches}) <= 10


def assert_compiles_without_spills(arch, plan):
    for launch in plan.launches:
        assert local_memory_bytes(compile_launch(arch, launch)) == 0, launch.kernel


@pytest.mark.parametrize("arch", compilable_archs())
def test_kernels_compile_for_every_gpu(arch):
    assert_compiles_without_spills(arch, plan_of(arch, tc.softmax, blank((200, 50257), bfloat16)))
    assert_compiles_without_spills(arch, plan_of(arch, tc.softmax, blank((64, 64), np.float32), 0))
    assert_compiles_without_spills(
        arch, plan_add_layer_norm(arch, (9, 255), np.float16, np.float16)
    )


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("block", [(1, None), (128, 1), (128, 128)], ids=str)
def test_quantizing_does_not_spill(arch, block):
    x = blank((256, 16384), bfloat16)
    assert_compiles_without_spills(arch, plan_of(arch, tc.quantize, x, block=block))


@pytest.mark.parametrize(
    ("function", "dtype", "term_dtypes"),
    [
        (tc.layer_norm, bfloat16, [bfloat16] * 2),
        (tc.layer_norm, bfloat16, [np.float32] * 2),
        (tc.layer_norm, np.float64, [np.float64] * 2),
        (tc.softmax, np.float64, []),
        (tc.log_softmax, np.float64, []),
    ],
)
@pytest.mark.parametrize("length", [1501, 300001])
def test_the_most_crowded_kernels_do_not_spill(function, dtype, term_dtypes, length):
    arrays = blank((20, length), dtype), *(blank(length, kind) for kind in term_dtypes)
    assert_compiles_without_spills("sm_90", plan_of("sm_90", function, *arrays))
