"""Samples of quantized weights, and of products with them."""

from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np

from ...core._sample import (
    BFLOAT16,
    E4M3,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    Expected,
    HostArray,
    NumPyDType,
    Sample,
    random,
    unit_roundoff,
    wide,
)
from .._gemm._api import linear, matmul
from .._gemm._samples import product
from ._format import BITS, MX_GROUP
from ._op import VARIANTS
from ._weight import QuantizedWeight
from ._weight import quantize_weight as quantize

_GROUP = MX_GROUP  # which suits every kind
# How far the nearest code may be from a value, as a share of its group's largest.
_ERRORS = {"int4": 1 / 15, "int8": 1 / 254, "fp8": 1 / 28, "mxfp4": 1 / 4}


def _round_trip(weight: Any, kind: str, out: Any = None, stream: Any = None) -> Any:
    quantized = quantize(weight, kind, group_size=_GROUP, stream=stream)
    return quantized.dequantize(out=out, stream=stream)


def _near(weight: HostArray, kind: str) -> Expected:
    largest = np.abs(wide(weight)).reshape(len(weight), -1, _GROUP).max(-1).repeat(_GROUP, -1)
    share = _ERRORS[kind] * (1 + 2 * unit_roundoff(weight.dtype))  # the scale is rounded up
    return Expected(wide(weight), weight.dtype, share * largest)


def quantize_weight() -> Iterator[Sample]:
    for kind in BITS:
        arguments = [random((77, 160), FLOAT16), kind]
        yield Sample("quantize_weight", _round_trip, arguments, _near, kind=kind)


def random_weight(
    kind: str, shape: tuple[int, ...], dtype: NumPyDType
) -> tuple[QuantizedWeight, HostArray]:
    """And its exact values. No kernel has a part in either."""
    (*rows, columns), generator = shape, np.random.default_rng(1)
    codes = generator.integers(0, 2 ** BITS[kind], shape, np.uint8)
    by_group = *rows, -(-columns // _GROUP)
    saved: dict[str, Any] = {"version": 1, "kind": kind, "shape": shape, "group_size": _GROUP}
    saved |= {"dtype": dtype.name, "scales": generator.uniform(0.01, 0.02, by_group).astype(dtype)}
    scales = wide(saved["scales"])
    if kind == "int4":
        saved["zeros"] = generator.integers(0, 16, by_group, np.uint8)
        values = wide(codes) - saved["zeros"].repeat(_GROUP, -1)[..., :columns]
    elif kind == "mxfp4":
        saved["scales"] = generator.integers(120, 124, by_group, np.uint8)
        values, scales = (
            wide(codes.view(ml_dtypes.float4_e2m1fn)),
            2 ** (wide(saved["scales"]) - 127),
        )
    else:
        codes[codes & 0x7F == 0x7F] = 0  # fp8's NaN
        values = wide(codes.view(E4M3 if kind == "fp8" else np.int8))
    saved["codes"] = codes if BITS[kind] == 8 else codes[..., ::2] | codes[..., 1::2] << 4
    return QuantizedWeight.from_dict(saved), values * scales.repeat(_GROUP, -1)[..., :columns]


def dequantize() -> Iterator[Sample]:
    weight, values = random_weight("int4", (77, 168), BFLOAT16)

    def function(data: Any, **options: Any) -> Any:
        return QuantizedWeight(weight._form, data).dequantize(**options)

    yield Sample(
        "dequantize", function, [weight._data], lambda _: Expected(values, BFLOAT16), kind="int4"
    )


def _product(
    title: str,
    kind: str,
    dtype: NumPyDType,
    tokens: int,
    function: Callable[..., Any] = linear,
    **options: Any,
) -> Sample:
    """A sample's arguments are arrays, so the weight is put together inside the call."""
    weight, values = random_weight(kind, (136, 272), FLOAT16 if dtype == FLOAT16 else BFLOAT16)
    form, dense = weight._form, (values.T if function is linear else values).astype(dtype)

    def multiply(x: Any, data: Any, **options: Any) -> Any:
        return function(x, QuantizedWeight(form, data), **options)

    x, is_plain = random((tokens, len(dense)), dtype), not options and function is linear
    return Sample(
        title,
        multiply,
        [x],
        lambda x, data: product(x, dense),
        {"data": weight._data, **options},
        in_table=is_plain and kind == "int4",
    )


def quantized_linear() -> Iterator[Sample]:
    title = "linear, int4 weight"
    for dtype in FLOAT16, BFLOAT16, FLOAT32, FLOAT64:
        yield _product(title, "int4", dtype, 72)
    for kind in "int8", "fp8", "mxfp4":
        yield _product(f"linear, {kind} weight", kind, BFLOAT16, 5)
    yield _product("matmul, int4 weight", "int4", BFLOAT16, 72, matmul)
    for variant in VARIANTS:
        yield _product(f"{title}, {variant.name}", "int4", FLOAT16, 19, version=variant.name)
