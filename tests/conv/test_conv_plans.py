"""What the planner chooses on each architecture, and that its kernels compile there."""

import math

import numpy as np
import pytest
from support.backend import FLOATS
from support.planning import (
    ARCHS,
    blank,
    compilable_archs,
    compile_launch,
    main_loop_spills,
    plan_of,
)

import tensorcraft as tc
from tensorcraft.runtime._arch import DEVICES, parse_arch

# Channels, filters, side, taps, stride and groups.
STEM = (3, 64, 224, 7, 2, 1)
BODY = (256, 256, 14, 3, 1, 1)
POINTWISE = (256, 64, 56, 1, 1, 1)
DEPTHWISE = (192, 192, 28, 7, 1, 192)
# Groups of 8 to 32 channels, and layers with 3 or 16.
THIN = [STEM, (56, 56, 56, 3, 2, 7), (512, 512, 14, 3, 1, 32), (1024, 1024, 56, 3, 2, 32)]
THIN += [(400, 400, 28, 3, 1, 50), (16, 32, 96, 3, 1, 1), (3, 16, 224, 7, 1, 1)]
LAYERS = [STEM, BODY, POINTWISE, DEPTHWISE, (512, 512, 7, 3, 2, 1), (128, 128, 28, 3, 1, 32)]
LAYERS += [(64, 64, 32, 31, 1, 64), (1021, 10, 5, 5, 1, 1)]


def stack(count, channels, side, dtype, last):
    if last:
        return blank((count, side, side, channels), dtype).transpose(0, 3, 1, 2)
    return blank((count, channels, side, side), dtype)


def plan(arch, layer, dtype=np.float16, images=64, last=True, **options):
    channels, filters, side, taps, stride, groups = layer
    x = stack(images, channels, side, dtype, last)
    weight = stack(filters, channels // groups, taps, dtype, last)
    geometry = {"stride": stride, "padding": taps // 2, "groups": groups}
    return plan_of(arch, tc.conv2d, x, weight, **geometry, **options)


def kernels(plan):
    return [launch.kernel.name for launch in plan.launches]


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_workspace_and_shared_memory(arch, layer):
    channels, filters, side, taps, _, groups = layer
    for dtype, images, last in zip(FLOATS, (64, 1, 64, 2), (True, True, False, False)):

        def padded(channels, dtype=dtype):
            return math.ceil(channels * dtype.itemsize / 16) * 16

        planned = plan(arch, layer, dtype, images, last)
        limit = images * side * (side + taps - 1) * padded(channels)
        limit += filters * taps * taps * padded(channels // groups)
        assert sum(planned.scratch_bytes) <= limit + planned.results[0].size * dtype.itemsize
        shared = max(launch.shared_bytes for launch in planned.launches)
        assert shared <= DEVICES[parse_arch(arch, "arch")].shared_bytes


@pytest.mark.parametrize("arch", ARCHS)
def test_usual_layers_take_one_launch_of_the_best_kernel(arch):
    best = {"sm_70": "tensor_core", "sm_75": "tensor_core", "sm_90": "wgmma"}.get(arch, "mma")
    assert kernels(plan(arch, BODY)) == [f"conv2d_{best}"]
    assert kernels(plan(arch, BODY, np.float32)) == ["conv2d_double_buffer"]
    assert kernels(plan(arch, DEPTHWISE))[-1] == "conv2d_direct"
    for last in True, False:
        assert [name[:5] for name in kernels(plan(arch, POINTWISE, last=last))] == ["gemm_"]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("layer", THIN, ids=str)
def test_thin_layers_are_read_in_place_for_tensor_cores(arch, layer):
    assert kernels(plan(arch, layer)) == ["conv2d_direct_mma"]


def test_groups_of_4_stay_with_the_direct_kernel_where_it_is_quick():
    assert kernels(plan("sm_90", (128, 128, 56, 3, 1, 32))) == ["conv2d_direct"]


def large_filter(arch, taps, dtype):
    return plan(arch, (1, 1, 4096, taps, 1, 1), np.dtype(dtype), images=1, last=False)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_large_filters_take_the_stencil_kernel(arch, dtype):
    assert kernels(large_filter(arch, 5, dtype)) == ["conv2d_direct"]
    for taps in 15, 31:
        assert kernels(large_filter(arch, taps, dtype)) == ["conv2d_stencil"]


def test_ragged_groups_may_be_padded_for_tensor_cores():
    assert plan("sm_80", (280, 128, 56, 5, 2, 4)).launches[-1].version in ("mma", "tensor_core")


def test_sizes_share_kernels():
    layers = [(64, 64, side, 3, 1, 1) for side in range(40, 100, 3)]
    assert len({plan("sm_90", layer).launches[0].kernel for layer in layers}) <= 3


def test_more_pixels_than_32_bits_count():
    x = np.broadcast_to(blank((1, 1, 1, 1), "f2"), (1, 1, 2, 2**31 + 5))
    assert kernels(plan_of("sm_90", tc.conv2d, x, blank((1, 1, 2, 2), "f2"))) == ["conv2d_naive"]


@pytest.mark.parametrize("arch", compilable_archs())
def test_kernels_compile(arch):
    plans = [plan(arch, STEM), plan(arch, BODY), plan(arch, BODY, np.float32)]
    plans += [plan(arch, DEPTHWISE), plan(arch, BODY, version="naive")]
    plans += [plan(arch, THIN[1]), plan(arch, THIN[3]), large_filter(arch, 31, "f8")]
    if arch == "sm_90":
        plans += [plan(arch, STEM, version="wgmma"), plan(arch, STEM, last=False)]
        residual = tc.Epilogue("relu(acc + r)", r=stack(64, 256, 14, np.float16, True))
        config = tc.GemmConfig(block_m=128, block_n=128, ping_pong=True, cluster_n=2)
        plans += [plan(arch, BODY, epilogue=residual, config=config), plan(arch, BODY, np.float64)]
    for launch in {launch.kernel: launch for p in plans for launch in p.launches}.values():
        assert main_loop_spills(compile_launch(arch, launch)) == [], launch.kernel.name
