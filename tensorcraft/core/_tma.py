"""Describes a batch of matrices to TMA, whose maps here have one axis for all batches."""

import math
from typing import NamedTuple

from ..runtime._dtypes import DType
from ..runtime._operand import Operand
from ..runtime._plan import Address, TensorMap
from ._builder import gcd, round_up

_MAX_COORDINATE = 2**31 - 1024  # coordinates are int32, and tiles overhang
_MAX_STRIDE_BYTES = 2**40


class Mapped(NamedTuple):
    map: TensorMap
    # With batch strides in steps of the map's third axis, as kernels take them.
    matrix: Operand
    part_stride: int


def can_map(lines: Operand) -> bool:
    """Whether TMA can walk (batches..., lines, length), given that the lines are contiguous."""
    unit = _batch_unit(lines, 0)
    return (
        lines.alignment(-1) == 16
        and all(0 <= s * lines.dtype.size < _MAX_STRIDE_BYTES for s in lines.strides[:-1])
        and (lines.strides[-2] > 0 or lines.shape[-2] == 1)
        and _batch_extent(lines, unit) <= _MAX_COORDINATE
    )


def can_store(lines: Operand) -> bool:
    """TMA stores whole 16-byte units, and would overwrite what follows a ragged line."""
    return lines.is_dense(-1) and lines.shape[-1] * lines.dtype.size % 16 == 0 and can_map(lines)


def fits_coordinates(*lengths: int) -> bool:
    return all(length <= _MAX_COORDINATE for length in lengths)


def panel_bytes(line_bytes: int) -> int:
    """As SwizzledTile::kPanelBytes."""
    return math.gcd(line_bytes, 128)


def map_lines(
    lines: Operand, dtype: DType, box: tuple[int, int], parts: int = 1, part_stride: int = 0
) -> Mapped:
    """The map for a tile of `box` = (lines, length), which moves a panel at a time."""
    unit = _batch_unit(lines, part_stride)
    count, length = lines.shape[-2:]
    extent = _batch_extent(lines, unit) + (parts - 1) * part_stride // unit
    # An axis of length 1 is never stepped along, but its stride must still be legal.
    spare = round_up(length * dtype.size, 16)
    panel = panel_bytes(box[1] * dtype.size)
    tensor_map = TensorMap(
        Address.of(lines),
        dtype,
        shape=(length, count, extent),
        stride_bytes=(
            lines.strides[-2] * dtype.size if count > 1 else spare,
            unit * dtype.size if extent > 1 else spare,
        ),
        box=(panel // dtype.size, box[0], 1),
        swizzle_bytes=panel if panel > 16 else 0,
    )
    strides = (*(stride // unit for stride in lines.strides[:-2]), *lines.strides[-2:])
    return Mapped(tensor_map, lines.view(lines.shape, strides), part_stride // unit)


def _batch_unit(lines: Operand, part_stride: int) -> int:
    """Every batch starts a whole number of these elements from the first."""
    strides = (s for n, s in zip(lines.shape[:-2], lines.strides[:-2]) if n > 1)
    return gcd(part_stride, *strides) or 1


def _batch_extent(lines: Operand, unit: int) -> int:
    return 1 + sum((n - 1) * s for n, s in zip(lines.shape[:-2], lines.strides[:-2])) // unit
