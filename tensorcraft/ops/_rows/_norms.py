"""tc.layer_norm, tc.rms_norm, and their forms that add a residual first."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...runtime._dtypes import FLOAT32, FLOAT64
from ...runtime._operand import Operand
from ...runtime._plan import Address, Scalar, Word
from .._builder import PlanBuilder
from .._dispatch import call
from .._expression._operands import as_number
from ._launch import Operation, launch_rows, require_float
from ._layout import Rows

_CPP_NAMES = {"layer_norm": "LayerNorm", "rms_norm": "RmsNorm"}


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` over the last axis. `out` may be `x`."""
    return _normalize("layer_norm", {"x": x}, weight, bias, eps, (out,), stream)[0]


def rms_norm(
    x: Any, weight: Any = None, *, eps: float = 1e-6, out: Any = None, stream: Any = None
) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axis. `out` may be `x`."""
    return _normalize("rms_norm", {"x": x}, weight, None, eps, (out,), stream)[0]


def add_layer_norm(
    x: Any,
    residual: Any,
    weight: Any = None,
    bias: Any = None,
    *,
    eps: float = 1e-5,
    out: tuple[Any, Any] | None = None,
    stream: Any = None,
) -> tuple[Any, Any]:
    """Returns `(layer_norm(x + residual, ...), x + residual)`, reading each input once.

    `out` is a pair, each an array or None. `out=(x, residual)` works in place.
    """
    inputs = {"x": x, "residual": residual}
    normalized, total = _normalize("layer_norm", inputs, weight, bias, eps, _as_pair(out), stream)
    return normalized, total


def add_rms_norm(
    x: Any,
    residual: Any,
    weight: Any = None,
    *,
    eps: float = 1e-6,
    out: tuple[Any, Any] | None = None,
    stream: Any = None,
) -> tuple[Any, Any]:
    """Returns `(rms_norm(x + residual, ...), x + residual)`, reading each input once.

    `out` is a pair, each an array or None. `out=(x, residual)` works in place.
    """
    inputs = {"x": x, "residual": residual}
    normalized, total = _normalize("rms_norm", inputs, weight, None, eps, _as_pair(out), stream)
    return normalized, total


def _as_pair(out: Any) -> Sequence[Any]:
    if out is None:
        return None, None
    if not isinstance(out, tuple | list):
        raise TypeError(f"out is a {type(out).__name__}; pass a pair, (normalized, sum)")
    if len(out) != 2:
        raise ValueError(f"out has {len(out)} items; pass two, (normalized, sum)")
    return out


def _normalize(
    name: str,
    inputs: dict[str, Any],
    weight: Any,
    bias: Any,
    eps: Any,
    outs: Sequence[Any],
    stream: Any,
) -> list[Any]:
    if weight is not None:
        inputs["weight"] = weight
    if bias is not None:
        inputs["bias"] = bias
    eps = as_number(eps, "eps")
    if not eps >= 0:
        raise ValueError(f"eps is {eps}; pass zero or a positive number")
    return call(plan_norm, name, inputs, outs, (eps,), stream)


def plan_norm(builder: PlanBuilder, operands: Mapping[str, Operand], name: str) -> None:
    x, residual = operands["x"], operands.get("residual")
    require_float(x, "x")
    if x.ndim == 0:
        raise ValueError("x has no axes, and a norm needs one; pass x.reshape(1)")
    words: list[Word] = []
    for role in ("weight", "bias"):
        words += _term_words(operands.get(role), role, x)
    words.append(Scalar(0, FLOAT64 if x.dtype == FLOAT64 else FLOAT32))
    if residual:
        if residual.dtype != x.dtype:
            raise TypeError(f"residual is {residual.dtype}, but x is {x.dtype}; convert one")
        residual = residual.broadcast_to(x.shape, "residual")

    results = [builder.result(x.shape, x.dtype, index) for index in range(len(builder.outs))]
    for result in results:
        builder.allow_in_place(x, result)
        builder.allow_in_place(residual or x, result)
    if x.size == 0:
        return
    total = results[1] if residual else None
    rows = Rows(x, results[0], residual, total, operands.get("weight"), operands.get("bias"))
    kernel = f"add_{name}" if residual else name
    operation = Operation(kernel, "normalization/norm.cuh", _CPP_NAMES[name], tuple(words))
    launch_rows(builder, operation, rows)


def _term_words(term: Operand | None, role: str, x: Operand) -> tuple[Word, Word]:
    if term is None:
        return 0, 0
    if term.shape != x.shape[-1:]:
        raise ValueError(
            f"{role} has shape {term.shape}; pass one of shape {x.shape[-1:]}, x's last axis"
        )
    if term.dtype not in (x.dtype, FLOAT32):
        raise TypeError(
            f"{role} is {term.dtype}; convert it to x's dtype, {x.dtype}, or to float32"
        )
    return Address.of(term), term.strides[0]
