"""What planners know of a quantized weight. kernels/quantized/format.cuh has its layout."""

import functools
import math
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._copy import copy_into
from ...core._expression._operands import as_integer
from ...runtime import _dtypes as dt
from ...runtime._operand import ALIGNMENT, Operand
from ...runtime._plan import Address

BITS = {"int4": 4, "int8": 8, "fp8": 8, "mxfp4": 4}
ROWS, COLUMNS = 64, 128  # of a block
MX_GROUP = 32
NARROW = (dt.FLOAT16, dt.BFLOAT16)
LEAST_GROUP = 16
_MOST_LENGTH = 2**30  # kernels count rows and columns in 31 bits, and tiles overhang


class Format(NamedTuple):
    """All that a kernel is compiled for."""

    kind: str
    group: int  # divides COLUMNS; a larger group's factors are repeated
    scale: dt.DType

    @property
    def has_zeros(self) -> bool:
        return self.kind == "int4"

    @property
    def code_bytes(self) -> int:
        return ROWS * COLUMNS * BITS[self.kind] // 8

    @property
    def block_bytes(self) -> int:
        return self.code_bytes + ROWS * COLUMNS // self.group * (4 if self.has_zeros else 2)

    @property
    def cpp(self) -> str:
        kind = f"quantized::Kind::k{self.kind.title()}"
        return f"quantized::Format<{kind}, {self.group}, {self.scale.cpp}>"

    def blocks(self, data: Operand, rows: int, columns: int) -> Struct:
        """A quantized::Blocks."""
        return {
            "data": Address.of(data),
            "bands": ceil_div(rows, ROWS),
            "blocks_in_band": ceil_div(columns, COLUMNS),
        }


class Form(NamedTuple):
    """A QuantizedWeight without its arrays."""

    kind: str
    shape: tuple[int, ...]
    group_size: int
    dtype: dt.DType

    @property
    def groups(self) -> int:
        return ceil_div(self.shape[-1], self.group_size)

    @property
    def format(self) -> Format:
        group = COLUMNS if self.groups <= 1 else math.gcd(self.group_size, COLUMNS)
        return Format(self.kind, group, dt.BFLOAT16 if self.kind == "mxfp4" else self.dtype)

    @property
    def data_shape(self) -> tuple[int, ...]:
        *experts, rows, columns = self.shape
        blocks = ceil_div(rows, ROWS), ceil_div(columns, COLUMNS)
        return (*experts, *blocks, self.format.block_bytes)


def spelled(kind: str, shape: tuple[int, ...], group_size: int, dtype: str) -> str:
    """A Form as an option: a string is quick to hash, and PyTorch's operators can take one."""
    return f"{kind} {group_size} {dtype} " + "x".join([str(int(n)) for n in shape])


class Fields(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    group_size: int
    dtype: str


def fields_of(text: str) -> Fields:
    """What `spelled` was given. Unlike `parsed`, torch.compile can trace it."""
    kind, group_size, dtype, shape = text.split()
    return Fields(kind, tuple([int(n) for n in shape.split("x")]), int(group_size), dtype)


@functools.lru_cache(maxsize=1024)
def parsed(text: str) -> Form:
    return checked_form(*fields_of(text))


def checked_form(kind: Any, shape: tuple[int, ...], group_size: Any, dtype: Any) -> Form:
    if kind not in BITS:
        raise ValueError(f"kind is {kind!r}; use one of {', '.join(BITS)}")
    if len(shape) not in (2, 3) or not all(0 <= n < _MOST_LENGTH for n in shape):
        raise ValueError(
            f"the weight has shape {shape}; pass (out, in) or (experts, out, in), each below 2^30"
        )
    group_size = as_integer(group_size, "group_size")
    if kind == "mxfp4" and group_size != MX_GROUP:
        raise ValueError(f"group_size is {group_size}, but mxfp4's is {MX_GROUP}; leave it out")
    if group_size < 1 or (group_size % LEAST_GROUP and group_size < shape[-1]):
        raise ValueError(
            f"group_size is {group_size}; use a multiple of {LEAST_GROUP}, or a whole row of "
            f"{shape[-1]}"
        )
    dtype = dt.as_dtype(dtype, "dtype")
    if dtype not in NARROW:
        raise TypeError(f"dtype is {dtype}; a quantized weight's is one of {dt.names(NARROW)}")
    return Form(kind, shape, group_size, dtype)


def checked_data(builder: PlanBuilder, data: Operand, form: Form) -> Operand:
    """A weight's blocks, contiguous and aligned."""
    return _checked(builder, "data", data, dt.UINT8, form.data_shape, ALIGNMENT)


def checked_order(builder: PlanBuilder, order: Operand | None, form: Form) -> Operand | None:
    return order and _checked(builder, "order", order, dt.INT32, form.shape[-1:], 4)


def _checked(
    builder: PlanBuilder,
    name: str,
    x: Operand,
    dtype: dt.DType,
    shape: tuple[int, ...],
    alignment: int,
) -> Operand:
    if x.dtype != dtype:
        raise TypeError(f"the quantized weight's {name} is {x.dtype}, but was made as {dtype}")
    if x.shape != shape:
        raise ValueError(
            f"the quantized weight's {name} has shape {x.shape}, but was made as {shape}"
        )
    if x.size == 0 or (x.is_contiguous() and x.alignment(-1) >= alignment):
        return x
    return copy_into(builder, builder.scratch(shape, dtype), x)
