"""Plans the direct_mma kernel, for 16-bit layers with few channels in a group."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._footprint import Footprint
from ...core._select import Choice, Unsupported, Variant
from ...core._structs import length, space
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from .._gemm._cost import L2_BYTES_PER_CLOCK, MEMORY_LATENCY
from ._config import DirectMmaConvConfig
from ._problem import SECTOR_BYTES, Convolution, has_channels_last, overlapped
from ._slices import TILE, WARP_FILTERS, Groups, Slices

_WARPS = (4, 8)
_BOX_COLUMNS = (8, 16, 32, 64)
_BOX_PIXELS = (32, 64, 128, 256, 512)

# In clocks, unless named otherwise. They come from the kernel's instructions, not from timings.
_MMA_LATENCY = 35
_TURN_LATENCY = 400  # of a warp's 16 pixels: finding them, the epilogue and the stores
_TURN_ISSUE = 130
_COPY_ISSUE = 25  # for a warp's 32 units
_BOX_ISSUE = 120  # for each warp
_BOX_LATENCY = 300  # two barriers, and starting the copies
_PIECE_BYTES = 16  # what memory could have moved, for each piece of a pixel
# On the whole estimate, so that only a clear gain displaces a kernel whose model has been fitted.
_CAUTION = 1.3


class _Walk:
    """A convolution, shared out among blocks that walk over boxes of it; see conv::Boxes."""

    def __init__(
        self, conv: Convolution, device: Device, slices: Slices, rows: int, columns: int, warps: int
    ) -> None:
        if warps not in _WARPS or warps < slices.in_block:
            raise ConfigError(
                f"warps is {warps}; use 4 or 8, and at least block_filters / warp_filters, "
                f"{slices.in_block}"
            )
        self.conv, self.device, self.slices, self.groups = conv, device, slices, slices.groups
        self.rows, self.columns, self.warps = rows, columns, warps
        self.height, self.width = int(conv.y.span(rows)), int(conv.x.span(columns))
        self.gap_units, self.row_bytes = self._pitches()
        self.window_bytes = round_up(self.height * self.row_bytes, 16)
        second = max(slices.filter_bytes, self.window_bytes * self.groups.looks_ahead)
        self.block = Footprint(32 * warps, self.window_bytes + second, slices.registers)
        if self.block.shared_bytes > device.shared_bytes:
            raise Unsupported(
                f"direct_mma needs {self.block.shared_bytes} bytes of shared memory for {rows} x "
                f"{columns} results of {slices.block_filters} filters, and {device.arch} has "
                f"{device.shared_bytes}",
                "fewer of them",
            )
        if slices.pixel_units > self.block.threads:
            raise Unsupported(
                f"direct_mma would copy {slices.pixel_units * self.groups.unit} channels of a "
                f"pixel, and {warps} warps can copy {self.block.threads * self.groups.unit}"
            )
        down, across = ceil_div(conv.y.outputs, rows), ceil_div(conv.x.outputs, columns)
        self.boxes = conv.images.shape[0], down, across
        conv.check_counts("direct_mma", math.prod(self.boxes))
        # A block keeps its filters, so there are no more blocks than can run at once.
        room = device.sm_count * self.block.blocks_per_sm(device)
        self.walkers = min(math.prod(self.boxes), max(1, room // slices.blocks))

    def _pitches(self) -> tuple[int, int]:
        """The gap after each stride of pixels, and a row's bytes, that avoid bank conflicts."""
        stride, down = int(self.conv.x.stride), int(self.conv.y.stride)
        pixel, unit_bytes = self.slices.pixel_units, 2 * self.groups.unit
        banks = 128 // unit_bytes
        # One load reads the same tap of 8 results, which may run on into the next row.
        gap = 1 - stride * pixel % 2 if self.groups.unit == 8 else 0
        least = self.width * pixel + (self.width - 1) // stride * gap
        wanted = self.columns * (stride * pixel + gap)
        units = min(range(least, least + banks), key=lambda n: (n * down - wanted) % banks)
        return gap, units * unit_bytes

    def microseconds(self) -> float:
        conv, device, slices, groups = self.conv, self.device, self.slices, self.groups
        output, size = conv.output, conv.output.out.dtype.size
        # A turn is one warp's work on 16 pixels.
        turns_each = ceil_div(self.rows * self.columns, 16 * self.warps // slices.in_block)
        turns = turns_each * self.warps
        fragments = groups.steps * slices.warp_groups
        products = groups.steps * slices.tiles * (2 if groups.paired else 1)
        inputs = min(self.height, conv.y.inputs) * min(self.width, conv.x.inputs)
        copies = self.height * self.width * slices.pixel_units / 32
        loads = 0 if groups.looks_ahead else min(groups.unit, groups.channels) / groups.image_vector
        vector = groups.store_vector
        stores = 2 if vector == TILE and size == 2 else 4 * slices.tiles / min(vector, 2)

        # The clocks that one box takes of each part of an SM.
        rate = device.fp16_tensor_rate * (0.6 if device.features.has_wgmma else 0.9)
        tensor = turns * products * 16 * TILE * 16 / rate
        cache = turns * (4 * fragments + 8 + 8 * stores) + copies * (8 + loads * groups.unit / 2)
        issue: float = products + fragments * (
            10 if groups.paired else 6 if groups.unit == 4 else 2
        )
        issue += _TURN_ISSUE + 4 * stores + 4 * slices.tiles * output.operations
        issue = turns * issue + copies * (_COPY_ISSUE + 7 * loads) + self.warps * _BOX_ISSUE
        read = slices.pixel_units * groups.channels // groups.units * 2
        traffic: float = conv.images.size * 2 + conv.result_bytes
        if conv.groups > 1 and slices.blocks > 1 and has_channels_last(conv.images):
            # Blocks share each pixel, and the shorter their pieces, the slower they move.
            read = round_up(read, SECTOR_BYTES) + SECTOR_BYTES // 2
            traffic *= 1 + _PIECE_BYTES / read
        written = max(SECTOR_BYTES * stores / 2, slices.warp_filters * size)
        l2 = (inputs * read + turns * 16 * written) / L2_BYTES_PER_CLOCK
        work = overlapped(tensor, cache, issue / 4, l2)
        # And those that a block would take for it alone. Other blocks fill what it leaves.
        batches = math.ceil(copies / self.warps / (6 if groups.unit == 4 else 4))
        alone = overlapped(work, turns_each * (groups.steps * _MMA_LATENCY + _TURN_LATENCY))
        alone += _BOX_LATENCY + (0 if groups.looks_ahead else batches * MEMORY_LATENCY)
        alone = max(alone, MEMORY_LATENCY)

        blocks = ceil_div(self.walkers * slices.blocks, device.sm_count)
        waves = ceil_div(blocks, self.block.blocks_per_sm(device))
        busy = max(blocks * work, waves * alone) + min(blocks * work, waves * alone) / 8
        rounds = ceil_div(math.prod(self.boxes), self.walkers)
        memory = traffic / (device.memory_gb_per_s * 1e3) * device.clock_mhz
        # Nothing hides the filters and the first window.
        start = blocks * (slices.filter_bytes + inputs * read) / L2_BYTES_PER_CLOCK
        start += blocks * self.warps * groups.steps * slices.tiles * 2 + 3 * MEMORY_LATENCY
        clocks = start + overlapped(rounds * busy, memory)
        return _CAUTION * clocks / device.clock_mhz

    def add_launch(self, builder: PlanBuilder) -> None:
        conv, slices, groups, threads = self.conv, self.slices, self.groups, self.block.threads
        kernel = conv.kernel(
            "direct_mma",
            "conv::Boxes",
            groups.store_vector,
            kThreads=threads,
            # Whatever the box, so that its size compiles nothing.
            kBlocksPerSm=self.block._replace(shared_bytes=0).blocks_per_sm(self.device),
            kGroupChannels=groups.channels,
            kGroupFilters=groups.filters,
            kPaired=groups.paired,
            kUnit=groups.unit,
            kImageVector=groups.image_vector,
            kFilterVector=groups.filter_vector,
            kSliceGroups=slices.warp_groups,
            kGroupTiles=slices.group_tiles,
            kBlockSlices=slices.in_block,
            kFilterBytes=slices.filter_bytes,
            kGapUnits=self.gap_units,
        )
        boxes = {
            "blocks": space((self.walkers, slices.blocks), 32),
            "boxes": space(self.boxes, 32),
            "groups": groups.count,
            "rows": self.rows,
            "columns": length(self.columns),
            "window": {
                "width": length(self.width),
                "row_bytes": self.row_bytes,
                "bytes": self.window_bytes,
            },
        }
        builder.launch(
            kernel,
            self.walkers * slices.blocks,
            threads,
            (conv.struct(), boxes),
            shared_bytes=self.block.shared_bytes,
            version="direct_mma",
            config=DirectMmaConvConfig(
                warp_filters=slices.warp_filters,
                block_filters=slices.block_filters,
                block_rows=self.rows,
                block_columns=self.columns,
                warps=self.warps,
            ),
        )


class DirectMma(Variant):
    name = "direct_mma"
    config_type = DirectMmaConvConfig

    def choices(self, task: Any, device: Device, given: dict[str, Any]) -> list[Choice]:
        conv: Convolution = task.conv
        if conv.images.dtype.size != 2:
            raise Unsupported(f"direct_mma takes float16 or bfloat16, not {conv.images.dtype}")
        if not device.features.has_mma:
            raise Unsupported(f"direct_mma needs sm_80 or later, not {device.arch}")
        groups, shapes = Groups.of(conv), list(_shapes(conv, given))
        choices, errors = [], []
        for filters in _filters(groups, given):
            try:
                slices = Slices(groups, device, *filters)
            except ConfigError as error:
                errors.append(error)
                continue
            for shape in shapes:
                try:
                    walk = _Walk(conv, device, slices, *shape)
                except ConfigError as error:
                    errors.append(error)
                else:
                    choices.append(Choice(self, filters + shape, walk.microseconds()))
        if not choices:
            raise errors[-1]  # the smallest
        return choices

    def add_launches(self, builder: PlanBuilder, task: Any, tiling: Any) -> None:
        slices = Slices(Groups.of(task.conv), builder.device, *tiling[:2])
        _Walk(task.conv, builder.device, slices, *tiling[2:]).add_launch(builder)


def _filters(groups: Groups, given: dict[str, Any]) -> Iterator[tuple[int, int]]:
    """Those of a warp and of a block, from the most to the fewest."""
    total = groups.count * groups.tiles * TILE
    for warp in [given["warp_filters"]] if "warp_filters" in given else WARP_FILTERS:
        useful = [warp * n for n in (4, 2) if warp * n < 2 * total] + [warp]
        for block in [given["block_filters"]] if "block_filters" in given else useful:
            yield warp, block


def _shapes(conv: Convolution, given: dict[str, Any]) -> Iterator[tuple[int, ...]]:
    """A box's rows and columns, from the largest box to the smallest, and a block's warps."""

    def options(name: str, outputs: int, limits: list[int]) -> list[int]:
        even = {ceil_div(outputs, ceil_div(outputs, max(limit, 1))) for limit in limits}
        return [given[name]] if name in given else sorted(even, reverse=True)

    # A flat image needs a wider box.
    widths = [*_BOX_COLUMNS, _BOX_PIXELS[-2] // conv.y.outputs]
    warps = [given["warps"]] if "warps" in given else _WARPS
    for columns in options("block_columns", conv.x.outputs, [max(n, 8) for n in widths]):
        rows = options("block_rows", conv.y.outputs, [n // columns for n in _BOX_PIXELS])
        yield from itertools.product(rows, [columns], warps)
