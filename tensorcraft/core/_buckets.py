"""Stand-ins for arrays. A choice of kernel is made for a stand-in, and serves its whole bucket."""

import functools
from collections.abc import Sequence

from ..runtime._operand import ALIGNMENT, Operand
from ._builder import gcd, round_up

_LINE_BYTES = 128


@functools.lru_cache(maxsize=1024)
def bucket(size: int, bits: int = 4) -> int:
    """The size rounded up to this many significant bits: with four, by less than an eighth."""
    unit = 1 << max(size.bit_length() - bits, 0)
    return -(-size // unit) * unit


def keeping_lines(size: int, top: int, element_bytes: int) -> int:
    """`top`, lowered so that a contiguous axis stays whole cache lines, or keeps its alignment."""
    line_bytes = size * element_bytes
    if top == size or line_bytes % _LINE_BYTES == 0:
        return top
    return top - gcd(size, ALIGNMENT // element_bytes)


def resized(x: Operand, shape: Sequence[int]) -> Operand:
    """An array of another shape, with the same order of axes, broadcasts, gaps and alignment."""
    stepped = [axis for axis in range(x.ndim) if x.shape[axis] != 1 and x.strides[axis] != 0]
    line, vector = _LINE_BYTES // x.dtype.size, ALIGNMENT // x.dtype.size
    strides, reach, old_reach = [0] * x.ndim, 1, 1
    for axis in sorted(stepped, key=lambda axis: abs(x.strides[axis])):
        stride = x.strides[axis]
        if stride != old_reach:
            gap = 1 if stride < 0 else line if stride % line == 0 else int(gcd(vector, stride))
            reach = round_up(reach, line) + gap
        strides[axis] = reach
        reach, old_reach = reach * shape[axis], abs(stride) * x.shape[axis]
    return x.view(shape, strides)
