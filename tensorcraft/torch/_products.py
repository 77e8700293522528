"""The operator behind tc.gemm, tc.matmul and tc.linear, and its gradient."""

import math
from collections.abc import Callable
from typing import Any

from ..ops._gemm import _api
from ._derivatives import ACTIVATIONS
from ._elementwise import evaluate
from ._library import define, wide
from ._results import product_shape
from ._sums import sum_to

_FORMS: dict[str, Callable[..., Any]] = {
    "gemm": _api.gemm,
    "matmul": _api.matmul,
    "linear": _api.linear,
}
_OPTIONS = ("c", "bias", "alpha", "beta", "activation", "out_dtype", "precision", "version")


def _run(form: str, a: Any, b: Any, *options: Any) -> Any:
    return _FORMS[form](a, b, **dict(zip(_OPTIONS, options)))


def _fake(form: str, a: Any, b: Any, *options: Any) -> Any:
    shape = product_shape(form, a, b)
    return a.new_empty(shape, dtype=options[_OPTIONS.index("out_dtype")])


product = define(
    "product",
    "(str form, Tensor a, Tensor b, Tensor? c, Tensor? bias, float alpha, float? beta, "
    "str? activation, ScalarType? out_dtype, str? precision, str version) -> Tensor",
    _run,
    _fake,
)


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.form, a, b, c, bias, ctx.alpha, ctx.beta, ctx.activation, _, ctx.precision, _ = inputs
    ctx.kinds = [None if x is None else (x.shape, x.dtype) for x in (c, bias)]
    if ctx.activation is None:
        ctx.save_for_backward(a, b)
    elif ctx.activation == "relu":
        ctx.save_for_backward(a, b, output)
    else:
        ctx.save_for_backward(a, b, c, bias)


def _backward(ctx: Any, g: Any) -> tuple[Any, ...]:
    a, b, *saved = ctx.saved_tensors
    _, needs_a, needs_b, needs_c, needs_bias, *_ = ctx.needs_input_grad
    if ctx.activation == "relu":
        g = evaluate(ACTIVATIONS["relu"], g.dtype, g=g, x=saved[0])
    elif ctx.activation is not None:
        # The fused kernel never stored the activation's argument, so it is computed again.
        x = product(
            ctx.form, a, b, *saved, ctx.alpha, ctx.beta, None, wide(a, g), ctx.precision, "auto"
        )
        g = evaluate(ACTIVATIONS[ctx.activation], x.dtype, g=g, x=x)

    da = db = dc = dbias = None
    if needs_a or needs_b:
        da, db = _operand_gradients(ctx, g.to(a.dtype), a, b, needs_a, needs_b)
    if needs_c:
        total = g if g.shape == ctx.kinds[0][0] else sum_to(g, ctx.kinds[0][0], wide(g))
        dc = evaluate("g * beta", ctx.kinds[0][1], g=total, beta=ctx.beta)
    if needs_bias:
        dbias = sum_to(g, *ctx.kinds[1])
    return None, da, db, dc, dbias, *[None] * 6


def _operand_gradients(
    ctx: Any, g: Any, a: Any, b: Any, needs_a: bool, needs_b: bool
) -> tuple[Any, Any]:
    def multiply(left: Any, right: Any, like: Any) -> Any:
        dtype = like.dtype if like.shape[:-2] == g.shape[:-2] else wide(like)
        options = ctx.alpha, None, None, dtype, ctx.precision, "auto"
        return sum_to(product("gemm", left, right, None, None, *options), like.shape, like.dtype)

    a_shape, b_shape = a.shape, b.shape
    if ctx.form == "linear":
        b = b.mT
    if b.ndim == 1:
        b, g = b.unsqueeze(-1), g.unsqueeze(-1)
    if a.ndim == 1:
        a, g = a.unsqueeze(0), g.unsqueeze(-2)
    if b.ndim == 2:  # with the batches as rows, the product itself sums over them
        rows = math.prod(a.shape[:-1])
        a, g = a.reshape(rows, a.shape[-1]), g.reshape(rows, g.shape[-1])

    da = multiply(g, b.mT, a).reshape(a_shape) if needs_a else None
    if not needs_b:
        return da, None
    if ctx.form == "linear":
        return da, multiply(g.mT, a, b.mT)
    return da, multiply(a.mT, g, b).reshape(b_shape)


product.register_autograd(_backward, setup_context=_save)
