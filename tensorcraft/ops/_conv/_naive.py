"""Plans the naive kernel, which can run every convolution."""

from typing import Any

from ...core._builder import PlanBuilder, ceil_div
from ...core._select import Choice, Variant
from ...core._structs import space
from ...jit._render import KernelSpec
from ...runtime._arch import Device
from ._problem import Convolution

_THREADS = 256
_CLOCKS_PER_PRODUCT = 16  # for a warp: two loads, of which at least one is scattered


class Naive(Variant):
    name = "naive"

    def choices(self, task: Any, device: Device, given: dict[str, Any]) -> list[Choice]:
        conv: Convolution = task.conv
        # With few warps, the latency of each load shows.
        warps = max(ceil_div(conv.output.out.size, 32 * device.sm_count), 16)
        clocks = warps * (conv.taps * (conv.group_channels + 1) + 4) * _CLOCKS_PER_PRODUCT + 3000
        return [Choice(self, None, clocks / device.clock_mhz)]

    def add_launches(self, builder: PlanBuilder, task: Any, tiling: None) -> None:
        conv: Convolution = task.conv
        out, element, output = conv.output.out, conv.images.dtype.cpp, conv.output.spec(1)
        kernel = KernelSpec.of("conv2d_naive.cu.j2", "conv2d_naive", element=element, output=output)
        parameters = conv.struct(), space(out.shape, 64)
        builder.launch(kernel, ceil_div(out.size, _THREADS), _THREADS, parameters, version="naive")
