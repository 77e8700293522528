"""How direct_mma cuts a convolution's channels and filters; see conv2d/slices.cuh for the terms."""

import math
from dataclasses import dataclass

from ...core._builder import ceil_div
from ...core._select import Unsupported
from ...runtime._arch import CudaArch, Device
from ...runtime._errors import ConfigError
from ._problem import Convolution, channel_vector

TILE = 8  # filters
WARP_FILTERS = (32, 24, 16, 8)
_MAX_REGISTERS = 255
_SPARE_REGISTERS = 44  # addresses, and fragments on their way
_COPY_REGISTERS = 20  # most of a batch of inputs, if they cannot be copied asynchronously


@dataclass(frozen=True)
class Groups:
    """A convolution's groups as the kernel sees them. All but `count` are compiled in."""

    count: int
    channels: int
    filters: int
    paired: bool
    unit: int
    units: int
    steps: int
    image_vector: int
    filter_vector: int
    store_vector: int
    operands: int  # arrays of the epilogue

    @classmethod
    def of(cls, conv: Convolution) -> "Groups":
        channels, filters = int(conv.group_channels), int(conv.group_filters)
        paired = channels == filters == 4 and conv.groups % 2 == 0
        joined = 2 if paired else 1
        unit = 4 if channels <= 4 and conv.groups == 1 else 8
        units = ceil_div(channels, unit)
        return cls(
            count=conv.groups // joined,
            channels=channels * joined,
            filters=filters * joined,
            paired=paired,
            unit=unit,
            units=units,
            steps=ceil_div(int(conv.taps) * units * unit, 16),
            image_vector=channel_vector(conv.images, channels * joined),
            filter_vector=channel_vector(conv.filters, channels),
            store_vector=conv.output.widest_store(math.gcd(filters * joined, TILE)),
            operands=len(conv.output.arrays),
        )

    @property
    def tiles(self) -> int:
        return ceil_div(self.filters, TILE)

    @property
    def looks_ahead(self) -> bool:
        """Whether the next window is copied while this one is used."""
        return self.image_vector == 8


class Slices:
    """The filters of a warp, and of a block."""

    def __init__(
        self, groups: Groups, device: Device, warp_filters: int, block_filters: int
    ) -> None:
        if warp_filters not in WARP_FILTERS:
            raise ConfigError(f"warp_filters is {warp_filters}; use 8, 16, 24 or 32")
        self.groups, self.warp_filters, self.block_filters = groups, warp_filters, block_filters
        self.tiles, self.in_block = warp_filters // TILE, block_filters // warp_filters
        if block_filters not in (n * warp_filters for n in (1, 2, 4, 8)):
            raise ConfigError(
                f"block_filters is {block_filters}; use 1, 2, 4 or 8 times warp_filters, "
                f"{warp_filters}"
            )
        self.group_tiles = min(self.tiles, groups.tiles)
        self.warp_groups = self.tiles // self.group_tiles
        in_group = ceil_div(groups.tiles, self.group_tiles)
        straddles = self.tiles % self.group_tiles or (
            self.in_block % in_group and in_group % self.in_block
        )
        if straddles or (groups.unit == 4 and block_filters > in_group * self.group_tiles * TILE):
            raise ConfigError(
                f"warp_filters and block_filters are {warp_filters} and {block_filters}, but must "
                f"each be whole groups or an even share of one, and a group counts as "
                f"{groups.tiles * TILE} filters"
            )
        self.blocks = ceil_div(ceil_div(groups.count, self.warp_groups) * in_group, self.in_block)
        self.pixel_units = ceil_div(self.in_block, in_group) * self.warp_groups * groups.units
        self.filter_bytes = block_filters * (groups.steps * 32 + 16)

        # Besides the filters, a thread holds either sums and their operands, or a copy.
        sums = 4 * self.tiles * (1 + groups.paired + min(groups.operands, 3))
        sums += 2 * self.tiles * (groups.store_vector == 1)  # addresses
        copy = _COPY_REGISTERS * (1 if device.arch < CudaArch.SM_100 else 2)  # found by compiling
        passing = sums if groups.looks_ahead else max(sums, copy)
        self.registers = 2 * groups.steps * self.tiles + passing + _SPARE_REGISTERS
        if self.registers > _MAX_REGISTERS:
            raise Unsupported(
                f"direct_mma needs about {self.registers} registers for {warp_filters} filters of "
                f"{16 * groups.steps} weights, and the limit is {_MAX_REGISTERS}",
                "fewer warp_filters" * (self.tiles > 1),
            )
