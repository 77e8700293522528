"""The order of axes in memory: that of a new result, and the one in which kernels walk."""

from collections.abc import Sequence

from ..runtime._operand import Operand, merge_axes


def memory_order(x: Operand) -> list[int]:
    """The axes, outermost first."""
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def order_like(inputs: Sequence[Operand]) -> list[int] | None:
    """That of the first input that is not broadcast. None stands for C's."""
    for x in inputs:
        if all(n == 1 or (n != 0 and stride != 0) for n, stride in zip(x.shape, x.strides)):
            return None if x.is_contiguous() else memory_order(x)
    return None


def along_memory(out: Operand, inputs: Sequence[Operand]) -> list[Operand]:
    """The result and the inputs over the fewest axes, in the result's memory order."""
    order = memory_order(out)
    return merge_axes([x.permuted(order) for x in (out, *inputs)], out.ndim)
