"""Builds cases from the arguments of recorded float16 calls."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import tensorcraft as tc

from ..cases import Case, Expected, Work
from ..timing import Inputs
from . import conv, gemm
from ._memory_bound import random

Shape = tuple[int, ...]


class Array(NamedTuple):
    shape: Shape
    strides: Shape | None = None  # None if it is contiguous

    def __str__(self) -> str:
        strides = f" by {','.join(map(str, self.strides))}" if self.strides else ""
        return _sizes(self.shape) + strides

    def make(self, device: str) -> Any:
        if self.strides is None:
            return random(self.shape, "fp16", device)
        reach = 1 + sum((n - 1) * stride for n, stride in zip(self.shape, self.strides))
        return random((reach,), "fp16", device).as_strided(self.shape, self.strides)


def _sizes(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _inputs(arrays: tuple[Array, ...], device: str) -> Inputs:
    return tuple(array.make(device) for array in arrays)


def product(a: Array, b: Array) -> Case:
    shape = (*a.shape[:-1], b.shape[-1], a.shape[-1])
    return replace(
        gemm.product_case(shape, "fp16", "nn"),
        name=f"{a} @ {b}",
        make_inputs=functools.partial(_inputs, (a, b)),
    )


def biased_product(a: Array, b: Array) -> Case:
    plain = product(a, b)

    def reference(a: Any, b: Any, bias: Any) -> Expected:
        want = plain.reference(a, b)
        assert isinstance(want, Expected)
        return replace(want, value=want.value + bias)

    return replace(
        plain,
        name=f"{plain.name} + bias",
        make_inputs=functools.partial(_inputs, (a, b, Array(b.shape[-1:]))),
        ours=lambda a, b, bias: tc.gemm(a, b, bias=bias),
        peers={"cuBLAS": lambda a, b, bias: torch.addmm(bias, a, b)},
        reference=reference,
    )


@dataclass(frozen=True, kw_only=True)
class _AnyLayer(conv.Layer):
    """A layer that need not be square, with any padding."""

    x_shape: Shape
    weight_shape: Shape
    strides: Shape
    paddings: Shape

    @property
    def name(self) -> str:
        name = f"{_sizes(self.x_shape)} * {_sizes(self.weight_shape)}"
        return f"{name}, stride {_sizes(self.strides)}, padding {_sizes(self.paddings)}"

    @property
    def geometry(self) -> dict[str, Any]:
        return {"stride": self.strides, "padding": self.paddings, "groups": self.groups}

    @property
    def result_shape(self) -> Shape:
        axes = zip(self.x_shape[2:], self.weight_shape[2:], self.strides, self.paddings)
        sides = ((n + 2 * padding - taps) // stride + 1 for n, taps, stride, padding in axes)
        return self.x_shape[0], self.filters, *sides

    @property
    def depth(self) -> int:
        return math.prod(self.weight_shape[1:])

    def operands(self, device: str) -> Inputs:
        weight = self.random(self.weight_shape, device, self.depth**-0.5)
        return self.random(self.x_shape, device), weight


def convolution(x: Shape, weight: Shape, stride: Shape = (1, 1), padding: Shape = (0, 0)) -> Case:
    layer = _AnyLayer(
        channels=x[1],
        filters=weight[0],
        side=x[2],
        groups=x[1] // weight[1],
        x_shape=x,
        weight_shape=weight,
        strides=stride,
        paddings=padding,
    )
    return conv.plain_case(layer)


def softmax(x: Array, axis: int) -> Case:
    def reference(x: Any) -> Expected:
        value = x.double().softmax(axis)
        return Expected(value, x.dtype, value * 4e-6)

    return Case(
        name=f"softmax {x}, axis {axis}",
        make_inputs=functools.partial(_inputs, (x,)),
        ours=functools.partial(tc.softmax, axis=axis),
        peers={"eager": lambda x: torch.softmax(x, axis)},
        reference=reference,
        work=Work.bytes_moved(4 * math.prod(x.shape)),
    )


def layer_norm(x: Array, eps: float) -> Case:
    def eager(x: Any, weight: Any, bias: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def reference(*inputs: Any) -> Expected:
        return Expected(eager(*(array.double() for array in inputs)), torch.float16, 1e-5)

    term = Array(x.shape[-1:])
    return Case(
        name=f"layer_norm {x}",
        make_inputs=functools.partial(_inputs, (x, term, term)),
        ours=functools.partial(tc.layer_norm, eps=eps),
        peers={"eager": eager},
        reference=reference,
        work=Work.bytes_moved(4 * math.prod(x.shape)),
    )
