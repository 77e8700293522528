"""A checked layer of experts, for tc.moe and its gradient."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._expression._functions import ACTIVATIONS
from ...core._op import Request
from ...core._require import require_indices, require_one_float
from ...runtime._operand import Operand
from .._gemm._pack import aligned_scratch
from .._rows._launch import require_float
from ._check import require_countable, require_sizes
from ._op import QUANTIZED_VARIANTS, VARIANTS
from ._problem import Grouped, Method, Shape
from ._weights import Quantized, Weights, as_dense, checked_weights, split_weight

INPUTS = ("x", "gate_up", "down", "experts", "weights")
ORDERS = ("gate_up_order", "down_order")  # of quantized weights with reordered columns
DIFFERENTIABLE = ("x", "gate_up", "down", "weights")
_AXES = {
    "x": "tokens, hidden",
    "gate_up": "experts, 2 x inner, hidden",
    "down": "experts, hidden, inner",
    "experts": "tokens, chosen",
    "weights": "tokens, chosen",
    "grad": "tokens, hidden",
    "products": "tokens x chosen, 2 x inner",
}


def split_layer(
    x: Any, gate_up: Any, down: Any, experts: Any, weights: Any
) -> tuple[tuple[str | None, str | None], dict[str, Any]]:
    """The Forms of the two weights, which are the records' last options, and the inputs."""
    first, is_first_swapped, firsts = split_weight(gate_up, "gate_up")
    second, is_second_swapped, seconds = split_weight(down, "down")
    if is_first_swapped or is_second_swapped:
        raise TypeError("moe cannot take a quantized weight with swapped axes; pass it as it is")
    if (first is None) != (second is None):
        quantized, dense = ("gate_up", "down") if second is None else ("down", "gate_up")
        raise TypeError(f"{quantized} is quantized, but {dense} is not; quantize both or neither")
    return (first, second), {"x": x, **firsts, **seconds, "experts": experts, "weights": weights}


def dense_arrays(request: Request) -> dict[str, Operand]:
    """With stand-ins for quantized weights."""
    arrays = {name: x for name, x in request.arrays.items() if name not in ORDERS}
    for name, form in zip(INPUTS[1:3], request.options[-2:]):
        arrays[name] = as_dense(arrays[name], form, arrays["x"].dtype)
    return arrays


def check_shapes(arrays: Mapping[str, Operand]) -> None:
    sizes = require_sizes(arrays, _AXES)
    if sizes["2 x inner"] != 2 * sizes["inner"]:
        raise ValueError(
            f"gate_up has shape {arrays['gate_up'].shape} and down {arrays['down'].shape}; pass "
            f"({_AXES['gate_up']}) and ({_AXES['down']})"
        )
    if "products" in arrays and sizes["tokens x chosen"] != arrays["experts"].size:
        raise ValueError(
            f"products has shape {arrays['products'].shape}; pass a row for each choice"
        )


class Layer(NamedTuple):
    x: Operand
    gate_up: Weights
    down: Weights
    experts: Operand
    weights: Operand

    @classmethod
    def of(cls, builder: PlanBuilder, request: Request) -> "Layer":
        arrays, activation = dense_arrays(request), request.options.activation
        gate_up, down = (
            checked_weights(builder, request.arrays, name, form, arrays["x"].dtype)
            for name, form in zip(INPUTS[1:3], request.options[-2:])
        )
        layer = cls(arrays["x"], gate_up, down, arrays["experts"], arrays["weights"])
        require_one_float({name: x for name, x in arrays.items() if name not in INPUTS[3:]})
        require_indices(layer.experts, "experts")
        require_float(layer.weights, "weights")
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}; use one of {', '.join(ACTIVATIONS)}")
        require_countable(layer.rows, "choices of an expert")
        require_countable(layer.number, "experts")
        return layer

    @property
    def rows(self) -> int:
        return self.experts.size

    @property
    def number(self) -> int:
        """Of experts."""
        return self.down.shape[0]

    @property
    def is_empty(self) -> bool:
        """Then the result and all the gradients are zeros."""
        return not self.rows or not self.down.size

    def scratch(self, builder: PlanBuilder, width: int) -> Operand:
        """With a row for each choice."""
        return aligned_scratch(builder, (self.rows, width), self.x.dtype)

    def problem(
        self, name: str, shapes: list[Shape], steps: Callable[[PlanBuilder, Method], None] | None
    ) -> Grouped:
        variants = QUANTIZED_VARIANTS if isinstance(self.down, Quantized) else VARIANTS
        return Grouped(name, variants, self.x.dtype, self.rows, self.number, tuple(shapes), steps)
