"""Plans the stencil kernel, for large filters on one channel."""

import math
from typing import Any

from ...core._builder import PlanBuilder, ceil_div
from ...core._footprint import Footprint
from ...core._select import Choice, Unsupported, Variant
from ...core._structs import space
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from .._gemm._cost import L2_BYTES_PER_CLOCK, MEMORY_LATENCY
from ._problem import SECTOR_BYTES, Convolution, overlapped

_ROWS = 32  # of a box: one for each lane
_WARPS = (4, 2, 1)

# Counted from the kernel's instructions, and not fitted to timings.
_FILL_ISSUE = 14  # for each input or weight
_STORE_ISSUE = 24
_FILL_BATCH = 12


class _Box:
    """One block's share of a convolution; see conv::Stencil."""

    def __init__(self, conv: Convolution, device: Device, warps: int) -> None:
        self.conv, self.device, self.warps = conv, device, warps
        y, x, size = conv.y, conv.x, conv.output.sums.size
        # A thread holds the inputs under one tap of all its columns, and those between them.
        self.columns = 16 if x.stride == 1 else 8 if x.stride == 2 else 4
        self.height, self.width = int(y.span(_ROWS)), int(x.span(warps * self.columns))

        def plane_bytes(rows: int, length: int) -> int:
            return rows * (ceil_div(length * size, 16) | 1) * 16

        shared = plane_bytes(int(y.taps), int(x.taps)) + plane_bytes(self.height, self.width)
        if shared > device.shared_bytes:
            raise Unsupported(
                f"stencil needs {shared} bytes of shared memory for a filter and the {self.height} "
                f"x {self.width} inputs under a block's results, and {device.arch} has "
                f"{device.shared_bytes}"
            )
        self.block = Footprint(32 * warps, shared, 10 * size + 40)
        down, across = ceil_div(y.outputs, _ROWS), ceil_div(x.outputs, warps * self.columns)
        self.lengths = conv.images.shape[0], down, across, conv.filters.shape[0]
        conv.check_counts("stencil", math.prod(self.lengths))

    def microseconds(self) -> float:
        conv, device, y, x = self.conv, self.device, self.conv.y, self.conv.x
        images, out, size = conv.images, conv.output.out, conv.output.sums.size
        rate = device.fp64_rate if images.dtype == dt.FLOAT64 else device.fp32_rate
        # For each warp.
        vectors = min(ceil_div(x.span(self.columns) * size, 16), x.taps * self.columns)
        weights = ceil_div(x.taps * size, 16)
        fills = ceil_div(self.height * self.width + conv.taps, self.block.threads)
        issue = conv.taps * self.columns * 128 / rate + y.taps * (vectors + weights + 6)
        issue += fills * _FILL_ISSUE + self.columns * (_STORE_ISSUE + conv.output.operations) + 150
        # Neighbours in a row that are not neighbours in memory move a sector each.
        read = min(SECTOR_BYTES, max(1, abs(images.strides[3])) * images.dtype.size)
        written = min(SECTOR_BYTES, max(1, abs(out.strides[2])) * out.dtype.size)
        cache = y.taps * (4 * vectors * math.gcd(y.stride, 8) + 2 * weights)
        cache += fills * (1 + read) + self.columns * (2 + written)
        l2 = 32 * (fills * read + self.columns * written) / L2_BYTES_PER_CLOCK

        blocks = ceil_div(math.prod(self.lengths), device.sm_count)
        busy = blocks * self.warps * overlapped(issue / 4, cache, l2)
        alone = issue + (ceil_div(fills, _FILL_BATCH) + 1) * MEMORY_LATENCY
        waiting = ceil_div(blocks, self.block.blocks_per_sm(device)) * alone
        traffic = images.size * images.dtype.size + conv.result_bytes
        memory = traffic / (device.memory_gb_per_s * 1e3) * device.clock_mhz
        return (overlapped(busy, waiting, memory) + MEMORY_LATENCY) / device.clock_mhz

    def add_launch(self, builder: PlanBuilder) -> None:
        block = self.block
        kernel = self.conv.kernel(
            "stencil",
            "Space<4>",
            1,
            kThreads=block.threads,
            kBlocksPerSm=block.blocks_per_sm(self.device),
            kColumns=self.columns,
            kSharedBytes=block.shared_bytes,
        )
        builder.launch(
            kernel,
            math.prod(self.lengths),
            block.threads,
            (self.conv.struct(), space(self.lengths, 32)),
            shared_bytes=block.shared_bytes,
            version="stencil",
        )


class Stencil(Variant):
    name = "stencil"

    def choices(self, task: Any, device: Device, given: dict[str, Any]) -> list[Choice]:
        conv: Convolution = task.conv
        if conv.group_channels != 1:
            raise Unsupported(f"stencil needs one channel in a group, not {conv.group_channels}")
        choices = []
        for warps in _WARPS:
            try:
                choices.append(Choice(self, warps, _Box(conv, device, warps).microseconds()))
            except Unsupported:
                if warps == _WARPS[-1] and not choices:
                    raise
        return choices

    def add_launches(self, builder: PlanBuilder, task: Any, tiling: int) -> None:
        _Box(task.conv, builder.device, tiling).add_launch(builder)
