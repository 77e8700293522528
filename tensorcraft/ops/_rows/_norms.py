"""tc.layer_norm, tc.rms_norm, and their forms that add a residual first."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from ...core._autocast import narrowed
from ...core._builder import PlanBuilder, Struct
from ...core._call import call
from ...core._expression._operands import as_number
from ...core._op import Autocast, AxisRoles, NoOptions, Op, Request, Result, along_last_axes
from ...core._sample import samples_beside
from ...runtime._dtypes import FLOAT32, real_of
from ...runtime._operand import Operand
from ...runtime._plan import Address, Scalar
from ._invariant import aligned_input, launch_invariant
from ._launch import RowFunction, launch_rows, require_float
from ._layout import Rows
from ._norm_gradient import norm_gradient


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
    return _normalize(LAYER_NORM, {"x": x}, weight, bias, eps, (out,), stream)[0]


def rms_norm(
    x: Any, weight: Any = None, *, eps: float = 1e-6, out: Any = None, stream: Any = None
) -> Any:
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axis. `out` may be `x`."""
    return _normalize(RMS_NORM, {"x": x}, weight, None, eps, (out,), stream)[0]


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
    normalized, total = _normalize(ADD_LAYER_NORM, inputs, weight, bias, eps, _as_pair(out), stream)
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
    normalized, total = _normalize(ADD_RMS_NORM, inputs, weight, None, eps, _as_pair(out), stream)
    return normalized, total


def _as_pair(out: Any) -> Sequence[Any]:
    if out is None:
        return None, None
    if not isinstance(out, (tuple, list)):
        raise TypeError(f"out is a {type(out).__name__}; pass a pair, (normalized, sum)")
    if len(out) != 2:
        raise ValueError(f"out has {len(out)} items; pass two, (normalized, sum)")
    return out


def _normalize(
    op: Op,
    inputs: dict[str, Any],
    weight: Any,
    bias: Any,
    eps: Any,
    outs: Sequence[Any],
    stream: Any,
) -> Sequence[Any]:
    if weight is not None:
        inputs["weight"] = weight
    if bias is not None:
        inputs["bias"] = bias
    eps = as_number(eps, "eps")
    if not eps >= 0:
        raise ValueError(f"eps is {eps}; pass zero or a positive number")
    return call(op, (), inputs, outs, {"eps": eps}, stream)


def _infer(request: Request) -> list[Result]:
    x = request.arrays["x"]
    return [Result(x.shape, x.dtype)] * len(request.outs)


def _plan(
    name: str, cpp: str, builder: PlanBuilder, request: Request, results: Sequence[Operand]
) -> None:
    operands = request.arrays
    x, residual = operands["x"], operands.get("residual")
    require_float(x, "x")
    if x.ndim == 0:
        raise ValueError("x has no axes, and a norm needs one; pass x.reshape(1)")
    terms = {role: _checked_term(operands.get(role), role, x) for role in ("weight", "bias")}
    if residual:
        if residual.dtype != x.dtype:
            raise TypeError(f"residual is {residual.dtype}, but x is {x.dtype}; convert one")
        residual = residual.broadcast_to(x.shape, "residual")

    for result in results:
        builder.allow_in_place(x, result)
        builder.allow_in_place(residual or x, result)
    if x.size == 0:
        return
    if builder.is_invariant:
        terms = {role: term and aligned_input(builder, term, x) for role, term in terms.items()}
    norm = {
        **{role: _term_struct(term) for role, term in terms.items()},
        "eps": Scalar(0, real_of(x.dtype)),
    }
    total = results[1] if residual else None
    rows = Rows(x, results[0], residual, total, terms["weight"], terms["bias"])
    launch = launch_invariant if builder.is_invariant else launch_rows
    launch(builder, RowFunction(name, "normalization/norm.cuh", cpp, norm), rows)


def _checked_term(term: Operand | None, role: str, x: Operand) -> Operand | None:
    if term is None:
        return None
    if term.shape != x.shape[-1:]:
        raise ValueError(
            f"{role} has shape {term.shape}; pass one of shape {x.shape[-1:]}, x's last axis"
        )
    if term.dtype not in (x.dtype, FLOAT32):
        raise TypeError(
            f"{role} is {term.dtype}; convert it to x's dtype, {x.dtype}, or to float32"
        )
    return term


def _term_struct(term: Operand | None) -> Struct:
    return {"data": Address.of(term), "step": term.strides[0]} if term else {"data": 0, "step": 0}


def _autocast(dtypes: Mapping[str, str], _: str) -> Mapping[str, str]:
    """As PyTorch adds the two."""
    is_mixed = dtypes["x"] != dtypes["residual"]
    return narrowed(dtypes, ("x", "residual"), "float32") if is_mixed else {}


def _axes(ndims: Mapping[str, int], _: NoOptions) -> dict[str, AxisRoles]:
    roles = {name: along_last_axes(ndim, ndims["x"]) for name, ndim in ndims.items()}
    return {
        name: (*x[:-1], None) if name in ("x", "residual") else (None,) for name, x in roles.items()
    }


def _record(name: str, cpp: str) -> Op:
    adds, is_centered = name.startswith("add_"), cpp == "LayerNorm"
    return Op(
        name=name,
        inputs=("x", *["residual"] * adds, "weight", *["bias"] * is_centered),
        outputs=("result", *["sum"] * adds),
        options=NoOptions,
        infer=_infer,
        plan=functools.partial(_plan, name, cpp),
        samples=samples_beside(__name__, name),
        gradient=norm_gradient(is_centered, adds),
        autocast=Autocast(_autocast) if adds else None,
        axes=_axes,
        can_be_invariant=True,
    )


LAYER_NORM = _record("layer_norm", "LayerNorm")
RMS_NORM = _record("rms_norm", "RmsNorm")
ADD_LAYER_NORM = _record("add_layer_norm", "LayerNorm")
ADD_RMS_NORM = _record("add_rms_norm", "RmsNorm")
