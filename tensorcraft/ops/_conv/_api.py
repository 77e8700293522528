"""tc.conv2d. It only sorts its arguments; the planner checks them, once."""

from collections.abc import Sequence
from typing import Any

from ...core._call import NO_NUMBERS, call
from .._epilogue import Epilogue
from .._gemm._config import GemmConfig
from ._config import ConvVersion, DirectConvConfig, DirectMmaConvConfig
from ._op import CONV2D


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    activation: str | None = None,
    epilogue: Epilogue | None = None,
    out_dtype: Any = None,
    precision: str | None = None,
    version: ConvVersion | str = "auto",
    config: GemmConfig | DirectConvConfig | DirectMmaConvConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`activation(convolution + bias)`, with the meaning of `torch.nn.functional.conv2d`.

    `x` is (images, channels, height, width) and `weight` is (filters, channels / groups, height,
    width), both with any strides. A new result has channels last in memory if `x` has, and that
    order is the quicker one.

    stride, padding, dilation: a number, or (down, across). `padding` may be "same" or "valid".
    activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh".
    epilogue: your own expression, in place of bias and activation. Its arrays broadcast against
        the result, so one value for each filter has shape (filters, 1, 1).
    out_dtype: by default `out`'s, else `x`'s.
    precision: "tf32" lets float32 operands be rounded to 10 mantissa bits.
    version, config: a kernel, and its tiles.
    stream: a CuPy or PyTorch stream, or a handle; by default the library's current one.
    """
    inputs = {"x": x, "weight": weight}
    if bias is not None:
        inputs["bias"] = bias
    expression = None
    numbers = NO_NUMBERS
    if epilogue is not None:
        if not isinstance(epilogue, Epilogue):
            raise TypeError(f"epilogue is a {type(epilogue).__name__}; pass a tc.Epilogue")
        expression, numbers = epilogue._expression.text, epilogue._numbers
        inputs.update(epilogue._arrays)
    options = (
        tuple(stride) if type(stride) is list else stride,
        tuple(padding) if type(padding) is list else padding,
        tuple(dilation) if type(dilation) is list else dilation,
        groups,
        activation,
        expression,
        out_dtype,
        precision,
        version,
        config,
    )
    return call(CONV2D, options, inputs, (out,), numbers, stream)[0]
