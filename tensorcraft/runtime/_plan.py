"""A plan: the launches of one call as frozen data, which either executor can run.

A call's buffers are numbered: its inputs, then its results, then its scratch buffers.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ..jit._render import KernelSpec
from ._arch import Device
from ._dtypes import DType
from ._operand import Operand


@dataclass(frozen=True)
class Address:
    buffer: int
    offset: int = 0

    @classmethod
    def of(cls, operand: Operand) -> "Address":
        return cls(operand.buffer, operand.offset)


@dataclass(frozen=True)
class Scalar:
    """One of the call's numbers, which may change without a new plan."""

    index: int
    dtype: DType  # float32, float64, int32 or int64


@dataclass(frozen=True)
class PixelWalk:
    """The pixels that an im2col load visits in each image, in reading order. Pairs are (x, y)."""

    lower: tuple[int, int]  # the first
    upper: tuple[int, int]  # the limit, counted from the image's last pixel
    steps: tuple[int, int]


@dataclass(frozen=True)
class TensorMap:
    """What TMA needs to know about a tensor. Axes are innermost first."""

    address: Address
    dtype: DType  # TF32 rounds float32 data as it loads
    shape: tuple[int, ...]
    stride_bytes: tuple[int, ...]  # of every axis but the first, which is contiguous
    box: tuple[int, ...]
    swizzle_bytes: int  # 32, 64 or 128; 0 for none
    # For im2col loads. The axes are then (channel, x, y, image), and the box (channels, pixels).
    walk: PixelWalk | None = None


# Every field of a parameter is one 8-byte word, so C++ and Python cannot disagree on padding:
# an int is an i64, and a narrow Scalar fills the low half. A tuple is a struct.
Word = int | Address | Scalar
Parameter = Word | tuple[Word, ...] | TensorMap
Number = int | float


@dataclass(frozen=True)
class Launch:
    kernel: KernelSpec
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    parameters: tuple[Parameter, ...]
    shared_bytes: int = 0
    cluster: int = 1  # blocks, along x
    # The kernel calls ptx::await_earlier_kernels(), so it may start before they end.
    starts_early: bool = True
    # For tc.trace.
    version: str | None = None
    config: object = None


@dataclass(frozen=True)
class Plan:
    results: tuple[Operand, ...]  # `out`, or an array to allocate
    launches: tuple[Launch, ...]
    scratch_bytes: tuple[int, ...] = ()
    # (input, result) pairs of buffers that may be exactly the same array.
    in_place: frozenset[tuple[int, int]] = frozenset()


class Program(Protocol):
    """A plan whose kernels are loaded."""

    def run(self, pointers: Sequence[int], numbers: tuple[Number, ...], stream: int) -> None:
        """Launches everything. `pointers` has each buffer's address, and must not change later."""


class Executor(Protocol):
    device: Device

    def load(self, plan: Plan, inputs: Sequence[Operand]) -> tuple[Program, list[bool]]:
        """The program, and for each launch whether its kernel had to be compiled."""


_SCALAR_FORMATS = {"float32": "<f4x", "float64": "<d", "int32": "<i4x", "int64": "<q"}


def pack_words(
    parameter: Word | tuple[Word, ...], pointers: Sequence[int], numbers: Sequence[Number]
) -> bytes:
    """The bytes of a parameter other than a tensor map."""
    return b"".join([pack_word(word, pointers, numbers) for word in words_of(parameter)])


def words_of(parameter: Word | tuple[Word, ...]) -> tuple[Word, ...]:
    return parameter if isinstance(parameter, tuple) else (parameter,)


def pack_word(word: Word, pointers: Sequence[int], numbers: Sequence[Number]) -> bytes:
    if isinstance(word, int):
        return word.to_bytes(8, "little", signed=True)
    if isinstance(word, Address):
        return (pointers[word.buffer] + word.offset).to_bytes(8, "little")
    number, layout = numbers[word.index], _SCALAR_FORMATS[word.dtype.name]
    try:
        return struct.pack(layout, number)
    except (OverflowError, struct.error):
        if word.dtype.kind == "int":
            raise ValueError(
                f"the scalar {number} does not fit in {word.dtype}; pass a float"
            ) from None
        return struct.pack(layout, float("inf") if number > 0 else float("-inf"))
