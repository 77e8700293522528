"""Samples of grouped_gemm, moe and their gradients."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core._sample import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    Expected,
    HostArray,
    NumPyDType,
    Sample,
    random,
    roundoff,
    unit_roundoff,
    wide,
)
from .._quantized._samples import random_weight
from .._quantized._weight import QuantizedWeight
from ._moe import moe
from ._moe_gradient import moe_gradient
from ._op import grouped_gemm, weight_gradient

# The first two rows and the last five are in no group, and one group is empty.
_STARTS = np.array([2, 5, 5, 75, 94], np.int32)
_ROWS, _K, _N = 99, 72, 136
_TOKENS, _EXPERTS, _HIDDEN, _INNER = 21, 5, 72, 40


def _groups(starts: HostArray) -> list[slice]:
    return [slice(*pair) for pair in itertools.pairwise(starts)]


def _product(a: HostArray, b: HostArray, starts: HostArray) -> Expected:
    values, sizes = np.zeros((2, len(a), b.shape[2]))
    for rows, matrix in zip(_groups(starts), wide(b)):
        values[rows], sizes[rows] = wide(a[rows]) @ matrix, abs(wide(a[rows])) @ abs(matrix)
    return Expected(values, a.dtype, 16 * roundoff(a) * sizes)


def _sums(grad: HostArray, a: HostArray, b: HostArray, starts: HostArray) -> Expected:
    pairs = [(wide(a[rows]).T, wide(grad[rows])) for rows in _groups(starts)]
    values, sizes = np.stack([(x @ y, abs(x) @ abs(y)) for x, y in pairs], 1)
    return Expected(values, a.dtype, 16 * roundoff(a) * sizes)


def _operands(dtype: NumPyDType) -> list[HostArray]:
    return [random((_ROWS, _K), dtype), random((len(_STARTS) - 1, _K, _N), dtype, 1), _STARTS]


def _quantized_sample() -> Sample:
    """A sample's arguments are arrays, so the weight is put together inside the call."""
    weight, values = random_weight("int4", (len(_STARTS) - 1, _N, _K), FLOAT16)

    def multiply(a: Any, starts: Any, data: Any, **options: Any) -> Any:
        return grouped_gemm(
            a, QuantizedWeight(weight._form, data).swapaxes(1, 2), starts, **options
        )

    def expected(a: HostArray, starts: HostArray, data: HostArray) -> Expected:
        return _product(a, values.swapaxes(1, 2).astype(FLOAT16), starts)

    arguments, options = [random((_ROWS, _K), FLOAT16), _STARTS], {"data": weight._data}
    return Sample("grouped_gemm, int4 weight", multiply, arguments, expected, options)


def samples() -> Iterator[Sample]:
    for dtype in FLOATS:
        yield Sample("grouped_gemm", grouped_gemm, _operands(dtype), _product, in_table=True)
    for version in "mma", "tensor_core":
        arguments, options = _operands(FLOAT16), {"version": version}
        yield Sample(f"grouped_gemm, {version}", grouped_gemm, arguments, _product, options)
    yield _quantized_sample()


def weight_gradient_samples() -> Iterator[Sample]:
    def sample(dtype: NumPyDType, title: str = "", **options: Any) -> Sample:
        arguments = [random((_ROWS, _N), dtype, 2), *_operands(dtype)]
        name = f"grouped_gemm_weight_gradient{title}"
        return Sample(name, weight_gradient, arguments, _sums, options)

    yield from map(sample, FLOATS)
    for version in "mma", "tensor_core":
        yield sample(FLOAT16, f", {version}", version=version)


def _layer(dtype: NumPyDType) -> list[HostArray]:
    shapes = (_EXPERTS, 2 * _INNER, _HIDDEN), (_EXPERTS, _HIDDEN, _INNER)
    gate_up, down = ((wide(random(x, dtype, i)) / 8).astype(dtype) for i, x in enumerate(shapes, 1))
    generator = np.random.default_rng(3)
    experts = generator.integers(-1, _EXPERTS + 1, (_TOKENS, 3))  # both ends name no expert
    weights = generator.random(experts.shape).astype(np.promote_types(dtype, FLOAT32))
    return [random((_TOKENS, _HIDDEN), dtype), gate_up, down, experts, weights]


def _with_slack(values: HostArray, dtype: NumPyDType, like: HostArray) -> Expected:
    """Several products are rounded on the way, so errors follow the largest element."""
    error = 2 * unit_roundoff(like.dtype) + 16 * roundoff(like)
    return Expected(values, dtype, error * abs(values).max())


def _through_layer(grad: HostArray, *arrays: HostArray) -> list[HostArray]:
    """The result, and the gradients."""
    x, gate_up, down, _, weights = map(wide, arrays)
    found = out, dx, d_gate_up, d_down, d_weights = [
        np.zeros_like(each) for each in (x, x, gate_up, down, weights)
    ]
    for (token, choice), expert in np.ndenumerate(arrays[3]):
        if not 0 <= expert < len(down):
            continue
        gate, up = np.split(gate_up[expert] @ x[token], 2)
        opening, weight = 1 / (1 + np.exp(-gate)), weights[token, choice]
        gated, seed = gate * opening * up, wide(grad[token]) @ down[expert]
        slopes = [up * opening * (1 + gate * (1 - opening)), gate * opening]
        d_products = np.concatenate([weight * seed * slope for slope in slopes])
        out[token] += weight * (down[expert] @ gated)
        dx[token] += d_products @ gate_up[expert]
        d_gate_up[expert] += np.outer(d_products, x[token])
        d_down[expert] += np.outer(wide(grad[token]), weight * gated)
        d_weights[token, choice] = seed @ gated
    return found


def _mixture(x: HostArray, *others: HostArray) -> Expected:
    return _with_slack(_through_layer(np.zeros_like(x), x, *others)[0], x.dtype, x)


def _mixture_gradients(grad: HostArray, *arrays: HostArray) -> list[Expected]:
    dtypes = (x.dtype for x in (*arrays[:3], arrays[4]))
    return [_with_slack(*each, grad) for each in zip(_through_layer(grad, *arrays)[1:], dtypes)]


def moe_samples() -> Iterator[Sample]:
    for dtype in FLOATS:
        yield Sample("moe", moe, _layer(dtype), _mixture, in_table=True)
    yield Sample("moe, tensor_core", moe, _layer(FLOAT16), _mixture, {"version": "tensor_core"})


def moe_gradient_samples() -> Iterator[Sample]:
    for dtype in BFLOAT16, FLOAT32:
        arguments = [random((_TOKENS, _HIDDEN), dtype, 4), *_layer(dtype)]
        yield Sample("moe_gradient", moe_gradient, arguments, _mixture_gradients)
