"""Brings images and filters into the form that the matrix products read, copying them if need be.

That form has channels last, and each group's channels start on 16 bytes. A pixel with very few
channels would fill little of a step along K, so for TMA a whole row of the filter can be *folded*
into one tap: its pixels are neighbours in a padded copy, and count as one pixel's channels.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._copy import copy_into
from ...core._structs import space
from ...jit._render import KernelSpec
from ...runtime._operand import ALIGNMENT, Operand
from ...runtime._plan import Address
from ._problem import MAX_INDEX, Axis, Convolution, stack_struct

_THREADS = 256
_MAX_FOLDED_BYTES = 31  # of a pixel; wgmma takes 32 bytes of K at a time
_MAX_STRIDE_BYTES = 2**40  # TMA's


class Copy(NamedTuple):
    """Images or filters with channels last, and padded."""

    source: Operand
    groups: int
    group_channels: int
    width: int
    left: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        count, _, height, _ = self.source.shape
        return count, height, self.width, self.groups * self.group_channels

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.source.dtype.size


def staged(conv: Convolution, may_fold: bool, make: Callable[[Copy], Operand]) -> Convolution:
    """The same convolution in that form. `make` gives a contiguous array for each copy."""
    images, filters, across = conv.images, conv.filters, conv.x
    size, unit = images.dtype.size, ALIGNMENT // images.dtype.size

    def copied(*fields: int, of: Operand) -> Operand:
        return make(Copy(of, *fields)).permuted([0, 3, 1, 2])

    foldable = conv.groups == 1 and across.taps > 1 and across.dilation == 1
    if may_fold and foldable and conv.group_channels * size <= _MAX_FOLDED_BYTES:
        # Each patch, and each row of either copy, must start on 16 bytes.
        channels = round_up(conv.group_channels, unit // math.gcd(unit, across.stride))
        pixels = unit // math.gcd(unit, channels)
        used = (across.outputs - 1) * across.stride + across.taps
        images = copied(1, channels, round_up(used, pixels), across.before, of=images)
        filters = copied(1, channels, round_up(across.taps, pixels), of=filters)

        def folded(stack: Operand, width: int) -> Operand:
            shape = (stack.shape[0], across.taps * channels, stack.shape[2], width)
            return stack.view(shape, (*stack.strides[:3], across.stride * channels))

        images, filters = folded(images, across.outputs), folded(filters, 1)
        return replace(conv, images=images, filters=filters, x=Axis(across.outputs))

    channels = round_up(conv.group_channels, unit)
    pads = channels != conv.group_channels
    if pads or not _is_readable(images):
        images = copied(conv.groups, channels, across.inputs, of=images)
    if pads or not (_is_readable(filters) and filters.permuted([0, 2, 3, 1]).is_contiguous()):
        filters = copied(1, channels, across.taps, of=filters)
    return replace(conv, images=images, filters=filters)


def _is_readable(stack: Operand) -> bool:
    steps = (s * stack.dtype.size for n, s in zip(stack.shape, stack.strides) if n > 1)
    forward = all(0 < step < _MAX_STRIDE_BYTES for step in steps)
    return forward and stack.is_dense(1) and stack.alignment(1) == ALIGNMENT


def add_copy(builder: PlanBuilder, copy: Copy) -> Operand:
    source = copy.source
    target = builder.scratch(copy.shape, source.dtype)
    turned = source.permuted([0, 2, 3, 1])
    if turned.shape == target.shape and copy.left == 0:
        return copy_into(builder, target, turned)

    vector = math.gcd(copy.group_channels, ALIGNMENT // source.dtype.size)
    lengths = (*copy.shape[:3], copy.groups, copy.group_channels // vector)
    bits = 32 if max(target.size, source.size, copy.left) <= MAX_INDEX else 64
    kernel = KernelSpec.of(
        "conv2d_pad.cu.j2", "conv2d_pad", element=source.dtype.cpp, index=f"i{bits}", vector=vector
    )
    padding = {
        "source": stack_struct(source),
        "width": source.shape[3],
        "group_channels": source.shape[1] // copy.groups,
        "left": copy.left,
        "vectors": space(lengths, bits),
        "target": Address.of(target),
    }
    builder.launch(kernel, ceil_div(math.prod(lengths), _THREADS), _THREADS, [padding])
    return target
