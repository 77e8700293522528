"""tc.moe and its record."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ...core._autocast import narrowed
from ...core._builder import PlanBuilder
from ...core._call import NO_NUMBERS, call
from ...core._fill import add_zeros
from ...core._op import Autocast, Call, Gradient, Op, Request, Result, Work
from ...core._sample import samples_beside
from ...core._select import select
from ...runtime._operand import Operand
from ._config import GroupedConfig
from ._gate import add_gate
from ._invariant import invariant_choice
from ._layer import DIFFERENTIABLE, INPUTS, ORDERS, Layer, check_shapes, dense_arrays, split_layer
from ._moe_gradient import backward
from ._op import VARIANTS
from ._problem import Method, Product, Shape
from ._routing import Routing


def moe(
    x: Any,
    gate_up: Any,
    down: Any,
    experts: Any,
    weights: Any,
    *,
    activation: str = "silu",
    version: str = "auto",
    config: GroupedConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """A mixture of gated MLPs: for each token, the weighted sum of its chosen experts' results.

    Expert e gives `(activation(x @ gate.T) * (x @ up.T)) @ down[e].T`, where `gate` and `up` are
    the halves of `gate_up[e]`. `x` and the result are (tokens, hidden).

    gate_up: (experts, 2 x inner, hidden), with the gate's rows first.
    down: (experts, hidden, inner). It and `gate_up` are both arrays or both `QuantizedWeight`s.
    experts: (tokens, chosen), int32 or int64. A number that names no expert adds nothing.
    weights: (tokens, chosen), in any float dtype.
    activation: one of `linear`'s.
    version: as for `grouped_gemm`. It and `config` apply to both products.
    """
    forms, inputs = split_layer(x, gate_up, down, experts, weights)
    return call(MOE, (activation, version, config, *forms), inputs, (out,), NO_NUMBERS, stream)[0]


class Options(NamedTuple):
    activation: str
    version: str
    config: GroupedConfig | None
    gate_up_form: str | None
    down_form: str | None


def _infer(request: Request) -> list[Result]:
    arrays = dense_arrays(request)
    check_shapes(arrays)
    x, gate_up, _, experts, _ = (arrays[name] for name in INPUTS)
    products = Result((experts.size, gate_up.shape[1]), x.dtype)
    return [Result(x.shape, x.dtype), products][: len(request.outs)]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    (activation, version, config, *_), (out, *kept) = request.options, results
    layer = Layer.of(builder, request)
    if layer.is_empty:
        layer.problem("moe", [], None).allowed(version, config)
        return add_zeros(builder, out)
    _, hidden, inner = layer.down.shape
    routing = Routing.sort(builder, layer.experts, layer.number)
    # The second product overwrites the gathered tokens.
    gathered, gated = layer.scratch(builder, hidden), layer.scratch(builder, inner)
    # A fused gate rounds once less, and whether a tiling can fuse it depends on the rows.
    may_fuse = not kept and not builder.is_invariant

    def steps(builder: PlanBuilder, method: Method) -> None:
        groups = method.tiled(builder, routing.groups, layer.rows)
        routing.gather(builder, layer.x, gathered, groups)
        fused = Product(gathered, layer.gate_up, gated, activation)
        if may_fuse and method.can_gate(fused):
            method.multiply(builder, fused, groups, 0)
        else:
            products = kept[0] if kept else layer.scratch(builder, 2 * inner)
            method.multiply(builder, Product(gathered, layer.gate_up, products), groups, 0)
            add_gate(builder, activation, products, gated, groups)
        method.multiply(builder, Product(gated, layer.down, gathered), groups, 1)
        routing.combine(builder, gathered, out, layer.weights)

    shapes = [Shape.of(layer.gate_up, gates=may_fuse), Shape.of(layer.down)]
    select(builder, layer.problem("moe", shapes, steps), version, config, invariant_choice)


def _for_training(whole: Call, _: Collection[str]) -> Call:
    return Call(whole.op, whole.options, whole.inputs, (None, None), whole.numbers, whole.stream)


def _autocast(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    return narrowed(dtypes, INPUTS[:1] if dtypes["down"] == "uint8" else INPUTS[:3], target)


def _work(request: Request, results: Sequence[Operand]) -> Work:
    down, experts = dense_arrays(request)["down"], request.arrays["experts"]
    return Work(6 * experts.size * down.shape[1] * down.shape[2], down.dtype, skips_elements=True)


MOE = Op(
    name="moe",
    inputs=(*INPUTS, *ORDERS),
    outputs=("result", "products"),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "moe_samples"),
    variants=VARIANTS,
    gradient=Gradient(
        lambda _: DIFFERENTIABLE, lambda *_: (*INPUTS, *ORDERS, "products"), backward, _for_training
    ),
    autocast=Autocast(_autocast),
    work=_work,
    can_be_invariant=True,
)
