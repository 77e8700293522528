"""The groups' matrices, which are an array or a QuantizedWeight."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ...core._builder import PlanBuilder
from ...runtime._dtypes import DType
from ...runtime._operand import Operand
from .._quantized._format import Format, checked_data, checked_order, parsed
from .._quantized._rungs import QuantizedSide
from .._quantized._weight import QuantizedWeight, SwappedWeight


@dataclass(frozen=True)
class Quantized:
    """Stands in for the Operand that holds its values."""

    values: Operand  # has the blocks' buffer, the activations' dtype, and strides that mean nothing
    format: Format
    order: Operand | None
    is_swapped: bool  # the stored rows run along its second axis, not its last

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def size(self) -> int:
        return self.values.size

    def transposed(self) -> "Quantized":
        return replace(self, values=self.values.transposed(), is_swapped=not self.is_swapped)

    @property
    def side(self) -> QuantizedSide:
        """Of the first group."""
        first = self.values.view((1, *self.shape[1:]), (0, *self.values.strides[1:]))
        return QuantizedSide(first, format=self.format, transposed=self.is_swapped)


Weights = Operand | Quantized


def split_weight(weight: Any, name: str) -> tuple[str | None, bool, dict[str, Any]]:
    """Its Form if it is quantized, whether its axes are swapped, and the call's inputs for it."""
    is_swapped = type(weight) is SwappedWeight
    if is_swapped:
        weight = weight.swapaxes(1, 2)
    if type(weight) is not QuantizedWeight:
        return None, False, {name: weight}
    order = {} if weight._order is None else {f"{name}_order": weight._order}
    return weight._form, is_swapped, {name: weight._data, **order}


def joined_weight(arrays: Mapping[str, Any], name: str, form: str | None) -> Any:
    """The way back from a call's inputs."""
    if form is None:
        return arrays[name]
    return QuantizedWeight(form, arrays[name], arrays.get(f"{name}_order"))


def as_dense(data: Operand, form: str | None, dtype: DType, is_swapped: bool = False) -> Operand:
    """For checks of shapes and dtypes."""
    if form is None:
        return data
    values = Operand.contiguous(data.buffer, parsed(form).shape, dtype)
    return values.transposed() if is_swapped else values


def checked_weights(
    builder: PlanBuilder,
    arrays: Mapping[str, Operand],
    name: str,
    form: str | None,
    dtype: DType,
    is_swapped: bool = False,
) -> Weights:
    if form is None:
        return arrays[name]
    data = checked_data(builder, arrays[name], parsed(form))
    order = checked_order(builder, arrays.get(f"{name}_order"), parsed(form))
    values = as_dense(data, form, dtype, is_swapped)
    return Quantized(values, parsed(form).format, order, is_swapped)
