"""Integers narrower than a byte: tc.Packed, tc.pack and tc.unpack."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, ceil_div
from ...core._call import call
from ...core._op import Op, Request, Result
from ...core._sample import samples_beside
from ...core._structs import axes
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand, merge_axes
from ...runtime._plan import Address

_BITS = {"int4": 4, "uint4": 4, "bit": 1}
_THREADS = 256


@dataclass(frozen=True, eq=False)
class Packed:
    """`length` narrow integers along `axis`, stored in the uint8 array `data`.

    `kind` is "int4", "uint4" or "bit". Lower indices take a byte's lower bits, and any unused
    bits of the last byte are zero.
    """

    data: Any
    kind: str
    axis: int
    length: int


class Packing(NamedTuple):
    """What a product needs to know about its two Packed operands."""

    kind: str
    axes: tuple[int, int]
    length: int


def pack(x: Any, kind: str, axis: int = -1, *, out: Any = None, stream: Any = None) -> Packed:
    """Packs an integer or boolean array along `axis`, which for `gemm` must be K.

    "int4" and "uint4" clamp values to their range; "bit" stores whether each is non-zero.
    """
    axis = operator.index(axis)
    data = call(PACK, (kind, axis), {"x": x}, (out,), stream=stream)[0]
    return Packed(data, kind, axis % len(x.shape) - len(x.shape), int(x.shape[axis]))


def unpack(packed: Packed, *, out: Any = None, stream: Any = None) -> Any:
    """The values of a Packed array: int8 for "int4", else uint8."""
    if not isinstance(packed, Packed):
        raise TypeError(f"packed is a {type(packed).__name__}; pass the result of tc.pack")
    options = (packed.kind, packed.axis, packed.length)
    return call(UNPACK, options, {"packed.data": packed.data}, (out,), stream=stream)[0]


def packing_of(a: Any, b: Any) -> Packing:
    kinds = [x.kind if isinstance(x, Packed) else "not packed" for x in (a, b)]
    if kinds[0] != kinds[1]:
        raise TypeError(f"a is {kinds[0]} and b is {kinds[1]}; pack both as one kind")
    if a.length != b.length:
        raise ValueError(f"the inner sizes of a and b, {a.length} and {b.length}, must match")
    return Packing(a.kind, (a.axis, b.axis), a.length)


def packed_dtype(
    packing: Packing | None, bit_op: Any, a: Operand, b: Operand, b_axis: int
) -> dt.DType:
    """Checks a product's packed operands. `b_axis` is K's place in `b`."""
    if packing is None or (packing.kind != "bit" and bit_op is not None):
        raise ValueError(f'bit_op is {bit_op!r}, but it is for operands made by tc.pack(x, "bit")')
    for name, data, axis, k_axis in zip("ab", (a, b), packing.axes, (-1, b_axis)):
        if (
            _check_data(f"{name}.data", data, packing.kind, axis, packing.length)
            != k_axis % data.ndim
        ):
            raise ValueError(f"{name} is packed along axis {axis}; pack it along K, axis={k_axis}")
    if packing.kind != "bit":
        return dt.INT4 if packing.kind == "int4" else dt.UINT4
    if bit_op not in ("xor", "and"):
        raise ValueError(f'bit_op is {bit_op!r}; a product of bits needs "xor" or "and"')
    return dt.BITS_XOR if bit_op == "xor" else dt.BITS_AND


def _per_byte(kind: Any) -> int:
    if kind not in _BITS:
        raise ValueError(f"kind is {kind!r}; use one of {', '.join(_BITS)}")
    return 8 // _BITS[kind]


def _axis(name: str, x: Operand, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"axis is {axis}, but {name} has shape {x.shape}")
    return axis % x.ndim


def _check_data(name: str, data: Operand, kind: str, axis: int, length: int) -> int:
    if data.dtype != dt.UINT8:
        raise TypeError(f"{name} is {data.dtype}; packed data is uint8")
    axis, size = _axis(name, data, axis), ceil_div(length, _per_byte(kind))
    if length < 0 or data.shape[axis] != size:
        raise ValueError(
            f"{name} has shape {data.shape}, but {length} {kind} values take {size} bytes"
        )
    return axis


class PackOptions(NamedTuple):
    kind: str
    axis: int


class UnpackOptions(NamedTuple):
    kind: str
    axis: int
    length: int


def _infer_pack(request: Request) -> list[Result]:
    x, (kind, axis) = request.arrays["x"], request.options
    axis = _axis("x", x, axis)
    shape = (*x.shape[:axis], ceil_div(x.shape[axis], _per_byte(kind)), *x.shape[axis + 1 :])
    # The packed axis is stored innermost, as tensor cores need it.
    return [Result(shape, dt.UINT8, (*range(axis), *range(axis + 1, x.ndim), axis))]


def _plan_pack(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    x, (kind, axis) = request.arrays["x"], request.options
    if x.dtype.kind == "float":
        raise TypeError(f"x is {x.dtype}; pack takes integers or booleans")
    _launch(builder, "pack", kind, results[0], x, axis % x.ndim)


def _infer_unpack(request: Request) -> list[Result]:
    data, (kind, axis, length) = request.arrays["packed.data"], request.options
    axis = _check_data("packed.data", data, kind, axis, length)
    shape = (*data.shape[:axis], length, *data.shape[axis + 1 :])
    return [Result(shape, dt.INT8 if kind == "int4" else dt.UINT8)]


def _plan_unpack(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    data, (kind, axis, _) = request.arrays["packed.data"], request.options
    _launch(builder, "unpack", kind, data, results[0], axis % data.ndim)


def _launch(
    builder: PlanBuilder, direction: str, kind: str, data: Operand, values: Operand, axis: int
) -> None:
    if data.size == 0:
        return
    order = [*range(axis), *range(axis + 1, data.ndim), axis]
    data, values = merge_axes([data.permuted(order), values.permuted(order)], data.ndim - 1)
    kernel = KernelSpec.of(
        "narrow.cu.j2",
        f"{direction}_{kind}",
        direction=direction,
        element=values.dtype.cpp,
        rank=data.ndim,
        bits=_BITS[kind],
        signed=kind == "int4",
    )
    narrowing = {
        "data": Address.of(data),
        "values": Address.of(values),
        "data_strides": axes(data.strides),
        "value_strides": axes(values.strides),
        "data_shape": axes(data.shape),
        "bytes": data.size,
        "length": values.shape[-1],
    }
    builder.launch(kernel, ceil_div(data.size, _THREADS), _THREADS, [narrowing])


PACK = Op(
    name="pack",
    inputs=("x",),
    outputs=("data",),
    options=PackOptions,
    infer=_infer_pack,
    plan=_plan_pack,
    samples=samples_beside(__name__, "pack"),
)
UNPACK = Op(
    name="unpack",
    inputs=("packed.data",),
    outputs=("result",),
    options=UnpackOptions,
    infer=_infer_unpack,
    plan=_plan_unpack,
    samples=samples_beside(__name__, "unpack"),
    size_options=("length",),
)
