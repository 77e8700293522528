"""Empty results, with the shapes, strides and dtypes that the planners give theirs.

The planners need sizes that are numbers, and these work on symbolic ones too. They check only what
they need in order to have a shape.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..ops._attention._check import Options as AttentionOptions
from ..ops._builder import ceil_div
from ..ops._conv._check import Options as ConvOptions
from ..ops._conv._problem import has_channels_last
from ..ops._gemm._check import Options as ProductOptions
from ..ops._gemm._check import result_dtype
from ..runtime._dtypes import as_dtype
from ..runtime._operand import Operand
from ._library import wide

Inputs = Mapping[str, Any]


def product_shape(form: str, a: Any, b: Any) -> tuple[int, ...]:
    if form == "linear":
        b = b.mT
    torch._check(
        a.shape[-1] == b.shape[max(b.ndim - 2, 0)],
        lambda: f"the inner sizes of {a.shape} and {b.shape} must match",
    )
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def product(inputs: Inputs, fields: Any) -> list[Any]:
    a, options = inputs["a"], ProductOptions(*fields)
    shape = product_shape(options.form, a, inputs["b"])
    return [a.new_empty(shape, dtype=_product_dtype(a, options.out_dtype))]


def convolution(inputs: Inputs, fields: Any) -> list[Any]:
    x, weight, options = inputs["x"], inputs["weight"], ConvOptions(*fields)
    shape = [*x.shape[:-3], weight.shape[0], *x.shape[-2:]]
    if options.padding != "same":
        given = options.stride, 0 if options.padding == "valid" else options.padding
        for axis in (-2, -1):
            stride, padding, dilation = (_along(axis, n) for n in (*given, options.dilation))
            reach = dilation * (weight.shape[axis] - 1) + 1
            shape[axis] = (x.shape[axis] + 2 * padding - reach) // stride + 1
            torch._check(shape[axis] > 0)
    images = operand(x if x.ndim == 4 else x.unsqueeze(0))
    order = (-2, -1, -3) if has_channels_last(images) else ()
    return [_empty(x, shape, _product_dtype(x, options.out_dtype), order)]


def attention(inputs: Inputs, fields: Any) -> list[Any]:
    """The result and the log-sum-exp."""
    q, form = inputs["q"], AttentionOptions(*fields).form
    shape = (*q.shape[:-1], inputs["v_cache" if form == "paged" else "v"].shape[-1])
    if form == "varlen":
        tokens, heads, _ = shape
        return [q.new_empty(shape), q.new_empty((heads, tokens), dtype=wide(q))]
    _, head_stride, token_stride, _ = _strides(q)
    order = (-2, -3, -1) if token_stride > head_stride > 0 else ()
    return [_empty(q, shape, q.dtype, order), q.new_empty(shape[:-1], dtype=wide(q))]


def quantized(inputs: Inputs, options: Any) -> list[Any]:
    x, (dtype, block) = inputs["x"], options
    strides = _strides(x)
    order = (-1, -2) if x.ndim >= 2 and 0 < strides[-2] < strides[-1] else ()
    values = _empty(x, x.shape, getattr(torch, as_dtype(dtype, "dtype").name), order)
    shape = []
    if block is not None:
        counts = [1 if block[i] is None else ceil_div(x.shape[i], block[i]) for i in (-2, -1)]
        shape = [*x.shape[:-2], *counts]
    return [values, x.new_empty(shape, dtype=torch.float32)]


def operand(x: Any, buffer: int = 0) -> Operand:
    return Operand(buffer, tuple(x.shape), _strides(x), as_dtype(x.dtype, "an operand"))


def _strides(x: Any) -> tuple[int, ...]:
    """As a planner sees them: zero where no step is ever taken."""
    return tuple(0 if n == 1 else stride for n, stride in zip(x.shape, x.stride()))


def _empty(like: Any, shape: Sequence[int], dtype: Any, order: Sequence[int]) -> Any:
    """`order` has the last axes, as they lie in memory."""
    layout = [*range(len(shape) - len(order)), *(len(shape) + axis for axis in order)]
    return torch.empty_permuted(shape, layout, dtype=dtype, device=like.device)


def _along(axis: int, option: Any) -> Any:
    return option[axis % len(option)] if isinstance(option, tuple) else option


def _product_dtype(x: Any, out_dtype: Any) -> Any:
    return getattr(torch, result_dtype(as_dtype(x.dtype, "an operand"), None, out_dtype).name)
