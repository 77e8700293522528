"""Plans the direct kernel, for filters that fit in a thread's registers."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

from ...core._builder import PlanBuilder, ceil_div
from ...core._copy import copy_into
from ...core._footprint import REGISTERS_PER_SM
from ...core._select import Choice, Unsupported, Variant
from ...core._structs import space
from ...runtime import _dtypes as dt
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from .._gemm._cost import MEMORY_LATENCY
from ._config import DirectConvConfig
from ._problem import (
    LAUNCH_MICROSECONDS,
    Convolution,
    channel_vector,
    has_channels_last,
    overlapped,
)

_THREADS = 128
_MAX_REGISTERS = 255
_SPARE_REGISTERS = 44  # addresses, counters and the epilogue
_MAX_WIDTH = 64  # input columns, which each have a bit in a mask
_FILTERS = (1, 2, 4)
_COLUMNS = (1, 2, 4, 7)  # 7 divides the widths of most image networks


@dataclass(frozen=True)
class _Strip:
    """One thread's share of a convolution; see conv::Strip."""

    conv: Convolution
    filters: int
    columns: int
    rows: int
    transpose_weight: bool

    @property
    def is_depthwise(self) -> bool:
        return self.conv.group_channels == self.conv.group_filters == 1

    @property
    def channels(self) -> int:
        return self.filters if self.is_depthwise else self.conv.group_channels

    @property
    def vector(self) -> int:
        """The channels in one load."""
        return channel_vector(self.conv.images, self.channels)

    @property
    def width(self) -> int:
        return (self.columns - 1) * self.conv.x.stride + self.conv.x.taps

    @property
    def loads(self) -> int:
        """For one row of inputs."""
        return self.width * self.channels // self.vector

    @property
    def weights(self) -> int:
        return self.conv.taps * self.conv.group_channels * self.filters

    @property
    def open_rows(self) -> int:
        return ceil_div(self.conv.y.taps, self.conv.y.stride)

    @property
    def registers(self) -> int:
        sums = self.open_rows * self.columns * self.filters
        held = (self.weights + sums + self.width * self.channels) * self.conv.output.sums.size // 4
        in_flight = self.loads * ceil_div(self.vector * self.conv.images.dtype.size, 4)
        return held + in_flight + 2 * self.columns + _SPARE_REGISTERS

    @property
    def blocks_per_sm(self) -> int:
        return min(8, REGISTERS_PER_SM // (_THREADS * self.registers))

    @property
    def lengths(self) -> tuple[int, ...]:
        """The axes that number the threads."""
        conv = self.conv
        pixels: list[int] = []
        for axis, share in (conv.y, self.rows), (conv.x, self.columns):
            blocks = ceil_div(axis.outputs, share * axis.dilation)
            pixels += blocks, min(axis.dilation, axis.outputs)
        images, filters = conv.images.shape[0], conv.filters.shape[0] // self.filters
        last = has_channels_last(conv.images)
        return (images, *pixels, filters) if last else (images, filters, *pixels)

    def check(self) -> None:
        conv = self.conv
        shared = conv.filters.shape[0] if self.is_depthwise else conv.group_filters
        if self.filters not in (1, 2, 4, 8) or shared % self.filters:
            raise ConfigError(
                f"filters is {self.filters}; use 1, 2, 4 or 8, and one that divides {shared}"
            )
        if self.registers > _MAX_REGISTERS:
            raise Unsupported(
                f"direct needs about {self.registers} registers for {self.filters} filter(s) of "
                f"shape {conv.filters.shape[1:]} and {self.columns} column(s), and the limit is "
                f"{_MAX_REGISTERS}",
                "fewer of either",
            )
        if self.width > _MAX_WIDTH:
            raise Unsupported(
                f"{self.columns} column(s) of results take {self.width} of inputs, and direct's "
                f"limit is {_MAX_WIDTH}",
                "fewer",
            )
        conv.check_counts(
            "direct",
            math.prod(self.lengths),
            conv.y.padded + (self.rows + 1) * conv.y.stride * conv.y.dilation,
            conv.x.padded + self.width * conv.x.dilation,
        )

    def microseconds(self, device: Device) -> float:
        conv, size = self.conv, self.conv.images.dtype.size
        last = has_channels_last(conv.images)
        input_rows = (self.rows + self.open_rows - 1) * min(conv.y.taps, conv.y.stride)
        rate = device.fp64_rate if conv.images.dtype == dt.FLOAT64 else device.fp32_rate
        # For one warp: the clocks that it has its scheduler, and those that it has the L1 cache.
        issue = self.rows * self.columns * (self.weights * 128 / rate + 8 + 2 * self.filters)
        issue += input_rows * (5 * self.loads + self.width * self.channels + 30)
        issue += 4 * self.weights + 200
        apart = (self.channels if last else self.columns * conv.x.stride) * size
        lines = input_rows * self.loads * min(32, ceil_div(apart, 4))
        stores = self.filters // conv.output.widest_store(self.filters)
        lines += self.rows * self.columns * stores * (2 if last else self.columns * size)
        filter_bytes = size if self.transpose_weight else abs(conv.filters.strides[0]) * size
        lines += self.weights * (min(32, ceil_div(self.filters * filter_bytes, 4)) if last else 1)

        blocks = ceil_div(math.prod(self.lengths), _THREADS * device.sm_count)
        resident = min(blocks, self.blocks_per_sm)
        # A block has a warp on each scheduler, and other warps fill its stalls.
        busy = blocks * max(issue * (1 + 0.5 / resident), 4 * lines)
        waiting = ceil_div(blocks, resident) * (input_rows + 1) * MEMORY_LATENCY
        traffic = conv.images.size * size + conv.result_bytes
        memory = traffic / (device.memory_gb_per_s * 1e3) * device.clock_mhz
        clocks = overlapped(busy, waiting, memory) + MEMORY_LATENCY
        return clocks / device.clock_mhz + LAUNCH_MICROSECONDS * self.transpose_weight

    def add_launches(self, builder: PlanBuilder) -> None:
        conv = self.conv
        if self.transpose_weight:
            source = conv.filters.permuted([1, 2, 3, 0])
            copy = copy_into(builder, builder.scratch(source.shape, source.dtype), source)
            conv = replace(conv, filters=copy.permuted([3, 0, 1, 2]))
        kernel = conv.kernel(
            "direct",
            "conv::Strips",
            self.filters,
            kThreads=_THREADS,
            kBlocksPerSm=self.blocks_per_sm,
            kGroupChannels=conv.group_channels,
            kDepthwise=self.is_depthwise,
            kChannelsLast=has_channels_last(conv.images),
            kVector=self.vector,
            kFilters=self.filters,
            kColumns=self.columns,
        )
        images, out = conv.images, conv.output.out
        strips = {
            "threads": space(self.lengths, 32),
            "rows": self.rows,
            "input_step_bytes": conv.x.dilation * images.strides[3] * images.dtype.size,
            "result_step_bytes": conv.x.dilation * out.strides[2] * out.dtype.size,
        }
        builder.launch(
            kernel,
            ceil_div(math.prod(self.lengths), _THREADS),
            _THREADS,
            (conv.struct(), strips),
            version="direct",
            config=DirectConvConfig(
                filters=self.filters,
                columns=self.columns,
                rows=self.rows,
                transpose_weight=self.transpose_weight,
            ),
        )


class Direct(Variant):
    name = "direct"
    config_type = DirectConvConfig

    def choices(self, task: Any, device: Device, given: dict[str, Any]) -> list[Choice]:
        conv: Convolution = task.conv
        height = ceil_div(conv.y.outputs, conv.y.dilation)
        usual: dict[str, Any] = {
            "filters": _FILTERS,
            "columns": _COLUMNS,
            "rows": sorted({ceil_div(height, 2**i) for i in range(12)}),
            "transpose_weight": (False, True),
        }
        choices, errors = [], []
        filters, columns, *others = (
            [given[name]] if name in given else usual[name] for name in usual
        )
        for shape in itertools.product(filters, columns):
            for share in itertools.product(*others):
                strip = _Strip(conv, *shape, *share)
                try:
                    strip.check()
                except ConfigError as error:
                    errors.append(error)
                    if strip.registers > _MAX_REGISTERS:  # whatever the other fields are
                        break
                else:
                    workspace = conv.filters.size * conv.filters.dtype.size * strip.transpose_weight
                    choices.append(
                        Choice(self, shape + share, strip.microseconds(device), workspace)
                    )
        if not choices:
            raise errors[0]
        return choices

    def add_launches(self, builder: PlanBuilder, task: Any, tiling: Any) -> None:
        strip = _Strip(task.conv, *tiling)
        strip.check()
        strip.add_launches(builder)
