"""Subclasses of PyTorch's modules, so the parameters, their keys and their start are the same."""

from typing import Any

import torch

from ..core._autocast import target_dtype
from ..ops._conv._api import conv2d
from ..ops._gemm._api import linear
from ..ops._rows._norms import layer_norm, rms_norm
from ._version import require_recent


class Linear(torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear`, with one of `tc.linear`'s activations fused in if you name it."""

    # `tc.linear` lets two float16 or two bfloat16 operands be. A patched layer casts as it did.
    _always_autocasts = False

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.activation = activation

    def forward(self, input: Any) -> Any:
        if self._always_autocasts and input.dtype in (torch.float16, torch.bfloat16):
            target = target_dtype(torch, input.device.type)
            if target is not None and target != input.dtype:
                input = input.to(target)
        return linear(input, self.weight, self.bias, activation=self.activation)

    def extra_repr(self) -> str:
        fused = f", activation={self.activation!r}" if self.activation else ""
        return f"{super().extra_repr()}{fused}"


class Conv2d(torch.nn.Conv2d):  # type: ignore[misc]
    """`torch.nn.Conv2d`, with one of `tc.conv2d`'s activations fused in if you name it."""

    activation: str | None = None

    def __init__(self, *args: Any, activation: str | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.activation = activation

    def forward(self, input: Any) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros":
            sides = self._reversed_padding_repeated_twice
            input, padding = torch.nn.functional.pad(input, sides, self.padding_mode), 0
        return conv2d(
            input,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=padding,
            dilation=self.dilation,
            groups=self.groups,
            activation=self.activation,
        )

    def extra_repr(self) -> str:
        fused = f", activation={self.activation!r}" if self.activation else ""
        return f"{super().extra_repr()}{fused}"


class LayerNorm(torch.nn.LayerNorm):  # type: ignore[misc]
    """`torch.nn.LayerNorm`, by `tc.layer_norm`."""

    def forward(self, input: Any) -> Any:
        rows = _as_rows(self.normalized_shape, input, self.weight, self.bias)
        return layer_norm(*rows, eps=self.eps).view(input.shape)


class _MissingModule(torch.nn.Module):  # type: ignore[misc]
    """Stands for a base class that an old PyTorch lacks, so that the rest can be imported."""

    def __init__(self, *args: Any, **options: Any) -> None:
        require_recent()


class RMSNorm(getattr(torch.nn, "RMSNorm", _MissingModule)):  # type: ignore[misc]
    """`torch.nn.RMSNorm`, by `tc.rms_norm`."""

    def forward(self, x: Any) -> Any:
        # PyTorch's default is the epsilon of the dtype that it computes in.
        real = torch.float64 if x.dtype == torch.float64 else torch.float32
        eps = torch.finfo(real).eps if self.eps is None else self.eps
        return rms_norm(*_as_rows(self.normalized_shape, x, self.weight), eps=eps).view(x.shape)


def _as_rows(shape: tuple[int, ...], x: Any, *terms: Any) -> list[Any]:
    """The tensors with the normalized axes as one."""
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"the input has shape {tuple(x.shape)}, but must end in {shape}")
    given = (x, *(None if t is None else as_norm_term(t, x) for t in terms))
    return [None if t is None else t.flatten(-len(shape)) for t in given]


def as_norm_term(term: Any, x: Any) -> Any:
    """Under autocast, a 16-bit weight can meet an input of another dtype. A norm takes float32."""
    return term.float() if term.dtype != x.dtype and term.dtype.itemsize == 2 else term
