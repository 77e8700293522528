"""The gradients of tc.moe, as one record. It sorts the choices again, to the same rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._call import NO_NUMBERS, call
from ...core._fill import add_zeros
from ...core._op import Array, Op, Request, Result, Saved
from ...core._sample import samples_beside
from ...core._select import select
from ...runtime._operand import Operand
from ._gate import add_gate_gradient
from ._layer import DIFFERENTIABLE, INPUTS, ORDERS, Layer, check_shapes, dense_arrays, split_layer
from ._op import add_weight_gradient, like_weight
from ._problem import Method, Product, Shape
from ._routing import Routing
from ._weights import joined_weight


def moe_gradient(
    grad: Any,
    *arrays: Any,
    activation: str = "silu",
    needs: Sequence[str] = DIFFERENTIABLE,
    out: Any = None,
    stream: Any = None,
) -> tuple[Any, ...]:
    """The gradients of `needs`. `arrays` are tc.moe's, and then its products if it kept them."""
    forms, layer = split_layer(*arrays[:5])
    inputs = {"grad": grad, **layer, **dict(zip(["products"], arrays[5:]))}
    outs = (None,) * len(needs) if out is None else out
    options = activation, " ".join(needs), *forms
    return tuple(call(MOE_GRADIENT, options, inputs, outs, NO_NUMBERS, stream))


def backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    arrays = [saved.arrays[name] for name in (*INPUTS, "products") if name in saved.arrays]
    arrays[1] = joined_weight(saved.arrays, "gate_up", saved.options.gate_up_form)
    arrays[2] = joined_weight(saved.arrays, "down", saved.options.down_form)
    needs = [name for name in DIFFERENTIABLE if name in saved.needs]
    found = moe_gradient(grads[0], *arrays, activation=saved.options.activation, needs=needs)
    return dict(zip(needs, found))


class Options(NamedTuple):
    activation: str
    needs: str  # the names of the results' inputs
    gate_up_form: str | None
    down_form: str | None


def _infer(request: Request) -> list[Result]:
    check_shapes(dense_arrays(request))
    wanted = (request.arrays[name] for name in request.options.needs.split())
    return [like_weight(x) if x.ndim == 3 else Result(x.shape, x.dtype) for x in wanted]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    activation, needs, *_ = request.options
    layer, found = Layer.of(builder, request), dict(zip(needs.split(), results))
    if layer.is_empty:
        for result in results:
            add_zeros(builder, result)
        return
    _, hidden, inner = layer.down.shape
    routing, kept = (
        Routing.sort(builder, layer.experts, layer.number),
        request.arrays.get("products"),
    )
    # `seeds` has each row's share of `grad` but for its weight, and at the end its share of x's.
    seeds, gated = layer.scratch(builder, hidden), layer.scratch(builder, inner)
    d_products = layer.scratch(builder, 2 * inner)
    tokens = layer.scratch(builder, hidden) if "gate_up" in found or not kept else None
    through_down = Product(seeds, layer.down.transposed(), gated)
    through_gate_up = Product(d_products, layer.gate_up.transposed(), seeds)

    def steps(builder: PlanBuilder, method: Method) -> None:
        groups = method.tiled(builder, routing.groups, layer.rows)
        routing.gather(builder, request.arrays["grad"], seeds, groups)
        method.multiply(builder, through_down, groups, 0)
        if tokens:
            routing.gather(builder, layer.x, tokens, routing.groups)
        if tokens and not kept:
            method.multiply(builder, Product(tokens, layer.gate_up, d_products), groups, 1)
        add_gate_gradient(
            builder,
            activation,
            routing,
            products=kept or d_products,
            inner=gated,
            d_products=d_products,
            weights=layer.weights,
            d_weights=found.get("weights"),
        )
        if "down" in found:
            add_weight_gradient(builder, Product(gated, found["down"], seeds), groups)
        if tokens and "gate_up" in found:
            add_weight_gradient(builder, Product(tokens, found["gate_up"], d_products), groups)
        if "x" in found:
            method.multiply(builder, through_gate_up, groups, 2)
            routing.combine(builder, seeds, found["x"])

    shapes = [through_down.shape, through_gate_up.shape]
    if request.options.gate_up_form and not kept:  # its blocks limit the tiles in another way
        shapes.append(Shape.of(layer.gate_up))
    select(builder, layer.problem("moe_gradient", shapes, steps), "auto", None)
    builder.open_choice = None


MOE_GRADIENT = Op(
    name="moe_gradient",
    inputs=("grad", *INPUTS, "products", *ORDERS),
    outputs=("first", "second", "third", "fourth"),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "moe_gradient_samples"),
)
