"""tc.prune and its result, tc.PrunedMatrix."""

import operator
from dataclasses import dataclass, field, replace
from typing import Any

from ...core._call import call
from ...runtime._dtypes import as_dtype
from ._format import EXPAND, PRUNE, Form


@dataclass(frozen=True, eq=False)
class PrunedMatrix:
    """A matrix that keeps two of every four elements along `axis`; see `prune`.

    `tc.linear` takes it as the weight, and `tc.gemm` and `tc.matmul` as either operand. `data` is
    a uint8 array whose layout is the same for every GPU, so the four fields may be saved and put
    together again anywhere.
    """

    data: Any = field(repr=False)
    shape: tuple[int, int]
    dtype: str  # "float16" or "bfloat16"
    axis: int = -1

    def __post_init__(self) -> None:
        shape = tuple(map(operator.index, self.shape))
        if len(shape) != 2 or min(shape) < 0:
            raise ValueError(f"shape is {shape}; a PrunedMatrix has two lengths, of 0 or more")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dtype", as_dtype(self.dtype, "dtype").name)
        object.__setattr__(self, "axis", _matrix_axis(self.axis))

    @property
    def T(self) -> "PrunedMatrix":
        """The transpose, which shares `data`."""
        return replace(self, shape=(self.shape[1], self.shape[0]), axis=-3 - self.axis)

    def to_dense(self, *, out: Any = None, stream: Any = None) -> Any:
        """The matrix as an array of `data`'s library, with zeros for what was pruned."""
        return call(EXPAND, form_of(self), {"data": self.data}, (out,), stream=stream)[0]


def prune(weight: Any, axis: int = -1, *, stream: Any = None) -> PrunedMatrix:
    """Keeps the two largest magnitudes of every four along `axis`, for sparse tensor cores.

    `weight` is a float16 or bfloat16 matrix, and `axis` the one that products will sum over. The
    earlier element wins a tie, and NaN counts as largest. A matrix that already has two zeros in
    every four loses nothing. The result is a compressed copy.
    """
    axis = _matrix_axis(axis)
    data = call(PRUNE, (axis,), {"weight": weight}, stream=stream)[0]
    return PrunedMatrix(data, weight.shape, weight.dtype, axis)


def form_of(matrix: PrunedMatrix) -> Form:
    return Form(matrix.shape, matrix.dtype, matrix.axis)


def _matrix_axis(axis: Any) -> int:
    if operator.index(axis) not in (-2, -1, 0, 1):
        raise ValueError(f"axis is {axis}, but a matrix has two; use -1 or -2")
    return operator.index(axis) % 2 - 2
