"""tc.gated_linear, its record and its gradient."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ...core._autocast import narrowed
from ...core._builder import PlanBuilder
from ...core._call import NO_NUMBERS, call
from ...core._copy import copy_into
from ...core._expression._functions import ACTIVATIONS
from ...core._nested import add_step
from ...core._op import Array, Autocast, Call, Gradient, Op, Request, Result, Saved, Work
from ...core._sample import samples_beside
from ...core._select import Unsupported
from ...runtime._dtypes import real_of
from ...runtime._operand import Operand
from .._elementwise._evaluate import wide
from .._elementwise._gradient import expression_gradients
from .._elementwise._op import ELEMENTWISE
from .._epilogue import PREFIX
from .._gemm._api import gemm, linear
from .._gemm._op import GEMM
from .._rows._launch import require_float
from . import _fused

_INPUTS = ("x", "gate_weight", "up_weight")
_VERSIONS = ("auto", "wgmma", "separate")


def gated_linear(
    x: Any,
    gate_weight: Any,
    up_weight: Any,
    *,
    activation: str = "silu",
    version: str = "auto",
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`activation(x @ gate_weight.T) * (x @ up_weight.T)`, the first half of a gated MLP.

    Both weights are (out, in).

    activation: one of `linear`'s. "silu" gives SwiGLU, and "gelu" or "gelu_tanh" GeGLU.
    version: "wgmma" is one Hopper kernel for 16-bit floats, and "separate" is two products.
    """
    inputs = {"x": x, "gate_weight": gate_weight, "up_weight": up_weight}
    return call(GATED_LINEAR, (activation, version), inputs, (out,), NO_NUMBERS, stream)[0]


class Options(NamedTuple):
    activation: str
    version: str


def _infer(request: Request) -> list[Result]:
    x, gate_weight, up_weight = (request.arrays[name] for name in _INPUTS)
    if gate_weight.ndim != 2 or gate_weight.shape != up_weight.shape:
        raise ValueError(
            f"gate_weight has shape {gate_weight.shape} and up_weight {up_weight.shape}; pass two "
            "matrices of one shape, (out, in)"
        )
    if x.shape[-1:] != gate_weight.shape[1:]:
        raise ValueError(
            f"x has shape {x.shape} and the weights {gate_weight.shape}; their last axes must match"
        )
    return [Result((*x.shape[:-1], gate_weight.shape[0]), x.dtype)] * len(request.outs)


def _check(x: Operand, weights: Sequence[Operand], options: Options) -> None:
    require_float(x, "x")
    for name, weight in zip(_INPUTS[1:], weights):
        if weight.dtype != x.dtype:
            raise TypeError(f"x is {x.dtype} and {name} is {weight.dtype}; convert one of them")
    for name, known in ("activation", ACTIVATIONS), ("version", _VERSIONS):
        if getattr(options, name) not in known:
            raise ValueError(f"{name} is {getattr(options, name)!r}; use one of {', '.join(known)}")


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    x, *weights = (request.arrays[name] for name in _INPUTS)
    activation, version = request.options
    _check(x, weights, request.options)
    x, *results = _fused.as_matrices(x, results)
    obstacle = _fused.obstacle(builder.device, x, weights, results)
    if version == "wgmma" and obstacle:
        raise Unsupported(f"wgmma needs {obstacle}")
    if version == "auto" and not obstacle:
        version = "wgmma" if _fused.pays(builder.device, x.shape[0], *weights[0].shape) else version
    if version == "wgmma":
        _fused.add_fused(builder, activation, x, weights, results)
        return

    def multiply(weight: Operand, out: Operand, epilogue: str | None = None, **more: Any) -> None:
        arrays = {"a": x, "b": weight, **{PREFIX + name: array for name, array in more.items()}}
        add_step(builder, GEMM, arrays, {}, out, form="linear", epilogue=epilogue, version="auto")

    out, *kept = results
    if builder.is_invariant:
        _gate_unrounded(builder, multiply, activation, weights, results)
    elif kept:
        for weight, product in zip(weights, kept):
            multiply(weight, product)
        products = dict(zip(("gate", "up"), kept))
        add_step(builder, ELEMENTWISE, products, {}, out, expression=f"{activation}(gate) * up")
    else:
        multiply(weights[1], out)
        multiply(weights[0], out, f"{activation}(acc) * up", up=out)


def _gate_unrounded(
    builder: PlanBuilder,
    multiply: Callable[..., None],
    activation: str,
    weights: Sequence[Operand],
    results: Sequence[Operand],
) -> None:
    """Gives the fused kernel's bits, since neither product is rounded before the gate."""
    out, *kept = results
    up = builder.scratch(out.shape, real_of(out.dtype))
    multiply(weights[1], up)
    if not kept:
        multiply(weights[0], out, f"{activation}(acc) * up", up=up)
        return
    gate = builder.scratch(out.shape, up.dtype)
    multiply(weights[0], gate)
    products = {"gate": gate, "up": up}
    add_step(builder, ELEMENTWISE, products, {}, out, expression=f"{activation}(gate) * up")
    for target, product in zip(kept, products.values()):
        copy_into(builder, target, product)


def _for_training(whole: Call, _: Collection[str]) -> Call:
    return Call(whole.op, whole.options, whole.inputs, (None,) * 3, whole.numbers, whole.stream)


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    (activation, _), _, arrays, shapes, _, needs = saved
    x, gate_weight, up_weight = (arrays[name] for name in _INPUTS)
    if "gate" in arrays:
        gate, up = arrays["gate"], arrays["up"]
    else:
        gate, up = linear(x, gate_weight), linear(x, up_weight)
    products = {"gate": gate, "up": up}
    wanted = dict.fromkeys(products, (gate.shape, gate.dtype))
    inner = expression_gradients(f"{activation}(gate) * up", grads[0], products, {}, wanted)

    rows, (columns, features) = math.prod(shapes["x"][:-1]), gate_weight.shape
    d_gate, d_up = (inner[name].reshape(rows, columns) for name in products)
    found = {}
    if "x" in needs:
        half = gemm(d_gate, gate_weight, out_dtype=wide(x))
        found["x"] = gemm(d_up, up_weight, bias=half).reshape(shapes["x"])
    for name, d in ("gate_weight", d_gate), ("up_weight", d_up):
        if name in needs:
            found[name] = gemm(d.swapaxes(0, 1), x.reshape(rows, features))
    return found


def _autocast(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    return narrowed(dtypes, _INPUTS, target)


def _work(request: Request, results: Sequence[Operand]) -> Work:
    x = request.arrays["x"]
    return Work(4 * results[0].size * x.shape[-1], x.dtype)


GATED_LINEAR = Op(
    name="gated_linear",
    inputs=_INPUTS,
    outputs=("result", "gate", "up"),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__),
    gradient=Gradient(
        lambda _: _INPUTS, lambda *_: (*_INPUTS, "gate", "up"), _backward, _for_training
    ),
    autocast=Autocast(_autocast),
    work=_work,
    can_be_invariant=True,
)
