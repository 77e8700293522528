"""The input's gradient, as forward convolutions of the result's gradient with turned filters.

Under a stride, the inputs fall into *phases* by their remainders, and a tap only ever lies over one
phase. So each phase is a convolution of stride 1 with its own taps, and no zeros are inserted.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, ceil_div, gcd
from ...core._copy import copy_into
from ...core._fill import add_zeros
from ...core._fusion import Output
from ...core._select import select
from ...core._structs import space
from ...jit._render import KernelSpec
from ...runtime._operand import ALIGNMENT, Operand, dense_strides
from ...runtime._plan import Address
from ._problem import Axis, Convolution, stack_struct
from ._scattered import Scattered
from ._task import Convolving

_THREADS = 256
_PHASES_IN_LAUNCH = 4  # conv::Turning::kPhases
_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)  # the channels


class _Phase(NamedTuple):
    first_input: int
    last_tap: int
    axis: Axis  # from the result's gradient to these inputs'


def _tap_step(axis: Axis) -> int:
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def _phases(axis: Axis) -> Iterator[_Phase]:
    """Those that have both taps and inputs."""
    step = _tap_step(axis)
    for first_tap in range(min(axis.taps, step)):
        first = (first_tap * axis.dilation - axis.before) % axis.stride
        if first < axis.inputs:
            taps = ceil_div(axis.taps - first_tap, step)
            last_tap = first_tap + (taps - 1) * step
            before = (last_tap * axis.dilation - axis.before - first) // axis.stride
            back = Axis(axis.outputs, taps, 1, step * axis.dilation // axis.stride, before)
            after = ceil_div(axis.inputs - first, axis.stride) - back.outputs
            yield _Phase(first, last_tap, back._replace(after=after).without_idle_steps())


def add_input_gradient(builder: PlanBuilder, conv: Convolution, version: str, config: Any) -> None:
    """Fills the images of `conv`, from its filters and its output."""
    grad, result = conv.output.out, conv.images.permuted(_TO_LAST)
    if grad.size == 0:
        add_zeros(builder, result)
        return
    downs, acrosses = list(_phases(conv.y)), list(_phases(conv.x))
    phases, is_strided = list(itertools.product(downs, acrosses)), conv.y.stride * conv.x.stride > 1
    target = result
    if is_strided:
        # A phase's elements would be a stride apart in any other order.
        if not result.is_contiguous():
            target = builder.scratch(result.shape, result.dtype)
        if len(phases) > 1 and not grad.is_dense(-1):  # else each might make this copy
            grad = copy_into(builder, builder.scratch(grad.shape, grad.dtype), grad)
        sides = (downs, conv.y), (acrosses, conv.x)
        if any(len(found) < min(axis.stride, axis.inputs) for found, axis in sides):
            add_zeros(builder, target)

    images = grad.permuted(_TO_FIRST)
    for (y, x), filters in zip(phases, _turned_filters(builder, conv, phases)):
        output = _part_of(target, conv, y, x) if is_strided else Output(target, conv.output.sums)
        back = Convolution(images, filters, conv.groups, y.axis, x.axis, output, conv.allows_tf32)
        select(builder, Convolving(back), version, config)
    if target is not result:
        copy_into(builder, result, target)


def _part_of(target: Operand, conv: Convolution, y: _Phase, x: _Phase) -> Scattered:
    """`target` is contiguous."""
    (count, _, _, channels), (image, down, across, _) = target.shape, dense_strides(target.shape)
    shape = count, y.axis.outputs, x.axis.outputs, channels
    out = target.view(shape, (image, down * conv.y.stride, across * conv.x.stride, 1))
    aligned = int(gcd(ALIGNMENT, target.misalignment, channels * target.dtype.size))
    return Scattered(
        out._replace(misalignment=aligned % ALIGNMENT),
        conv.output.sums,
        offset=y.first_input * down + x.first_input * across,
    )


def _turned_filters(
    builder: PlanBuilder, conv: Convolution, phases: Sequence[tuple[_Phase, _Phase]]
) -> list[Operand]:
    if conv.taps == 1 and conv.groups == 1:
        return [conv.filters.permuted([1, 0, 2, 3])]
    turned = []
    for first in range(0, len(phases), _PHASES_IN_LAUNCH):
        turned += _add_turning(builder, conv, phases[first : first + _PHASES_IN_LAUNCH])
    return turned


def _add_turning(
    builder: PlanBuilder, conv: Convolution, phases: Sequence[tuple[_Phase, _Phase]]
) -> list[Operand]:
    source, count, depth = conv.filters, conv.images.shape[1], conv.group_filters
    targets, structs = [], []
    for y, x in phases:
        taps = y.axis.taps, x.axis.taps
        if depth == 1:  # the direct kernel's neighbouring threads take neighbouring filters
            target = builder.scratch((*taps, count, 1), source.dtype).permuted([2, 3, 0, 1])
        else:
            target = builder.scratch((count, *taps, depth), source.dtype).permuted(_TO_FIRST)
        targets.append(target)
        structs.append(
            {
                "target": Address.of(target),
                "filter_stride": target.strides[0],
                "tap_stride": target.strides[3],
                "taps_y": taps[0],
                "taps_x": taps[1],
                "last_y": y.last_tap,
                "last_x": x.last_tap,
            }
        )
    vector = math.gcd(depth, ALIGNMENT // source.dtype.size)
    most_taps = (max(target.shape[axis] for target in targets) for axis in (2, 3))
    lengths = conv.groups, depth // vector, len(phases), *most_taps, conv.group_channels
    turning = {
        "source": stack_struct(source),
        "step_y": _tap_step(conv.y),
        "step_x": _tap_step(conv.x),
        "threads": space(lengths, 64),
        "phases": (structs * _PHASES_IN_LAUNCH)[:_PHASES_IN_LAUNCH],
    }
    kernel = KernelSpec.of(
        "conv2d_turn_filters.cu.j2", "conv2d_turn_filters", element=source.dtype.cpp, vector=vector
    )
    builder.launch(kernel, ceil_div(math.prod(lengths), _THREADS), _THREADS, [turning])
    return targets
