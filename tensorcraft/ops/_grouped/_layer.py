"""A checked layer of experts, for tc.moe and its gradient."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...core._builder import PlanBuilder
from ...core._expression._functions import ACTIVATIONS
from ...runtime._operand import Operand
from .._attention._check import require_one_float
from .._gemm._pack import aligned_scratch
from .._rows._launch import require_float
from ._check import require_countable, require_indices, require_sizes
from ._op import VARIANTS
from ._problem import Grouped, Method, Shape

INPUTS = ("x", "gate_up", "down", "experts", "weights")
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
    gate_up: Operand
    down: Operand
    experts: Operand
    weights: Operand

    @classmethod
    def of(cls, arrays: Mapping[str, Operand], activation: str) -> "Layer":
        layer = cls(*(arrays[name] for name in INPUTS))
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
        self, name: str, shapes: list[Shape], steps: Callable[[PlanBuilder, Method], None]
    ) -> Grouped:
        return Grouped(name, VARIANTS, self.x.dtype, self.rows, self.number, tuple(shapes), steps)
