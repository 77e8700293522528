"""How the arrays of a row operation lie against the result's vectors."""

import math
from dataclasses import dataclass

from ...runtime._operand import ALIGNMENT, Operand


@dataclass(frozen=True)
class Rows:
    """The arrays of one row operation. `x`, `out`, `residual` and `sum` have one shape.

    `out` may have a narrower dtype than `x`.
    """

    x: Operand
    out: Operand
    residual: Operand | None = None
    sum: Operand | None = None  # receives x + residual
    weight: Operand | None = None
    bias: Operand | None = None
    scales: Operand | None = None  # receives a number for each row
    is_scalar: bool = False  # it uses no vectors, even where the layouts allow them

    @property
    def length(self) -> int:
        return self.out.shape[-1]

    @property
    def count(self) -> int:
        return math.prod(self.out.shape[:-1])

    @property
    def terms(self) -> list[Operand]:
        return [term for term in (self.weight, self.bias) if term]

    @property
    def width(self) -> int:
        """The elements in a vector: 16 bytes of `x`, or one if the layouts allow no more."""
        if self.is_scalar:
            return 1
        arrays = (self.x, self.out, self.residual, self.sum, *self.terms)
        dense = all(array.is_dense(-1) for array in arrays if array)
        storable = self.sum is None or self._in_phase(self.sum)
        return ALIGNMENT // self.x.dtype.size if dense and storable else 1

    def shifts(self, source: Operand | None) -> bool:
        """Whether this input is misaligned at some column where the result is aligned."""
        return source is not None and self.width > 1 and not self._in_phase(source)

    @property
    def shifts_terms(self) -> bool:
        aligned = all(array.alignment(-1) == ALIGNMENT for array in (self.out, *self.terms))
        return bool(self.terms) and self.width > 1 and not aligned

    @property
    def margins(self) -> tuple[int, int]:
        """The columns at each end of a row whose aligned surroundings may leave a shifted input."""
        shifted = [x for x in (self.x, self.residual) if x and self.shifts(x)]
        before = after = 0
        for source in shifted + (self.terms if self.shifts_terms else []):
            unit = ALIGNMENT // source.dtype.size
            if source.alignment(-1) == ALIGNMENT:
                after = max(after, self.length % unit)
            else:
                before, after = max(before, unit - 1), max(after, unit - 1)
        return before, after

    def most_edges(self, alignment: int) -> int:
        """A bound on a row's elements outside vectors that start at a multiple of `alignment`."""
        before, after = self.margins
        if alignment == self.width and self.out.alignment(-1) >= self.width * self.out.dtype.size:
            head = before + -before % self.width
        else:
            head = before + alignment - 1
        bound = head + after + self.width - 1
        return bound - (bound - self.length) % self.width

    def _in_phase(self, array: Operand) -> bool:
        out, size = self.out, array.dtype.size
        start = array.misalignment - out.misalignment * size // out.dtype.size
        drifts = [(a - b) * size for a, b in zip(array.strides[:-1], out.strides)]
        return all(distance % ALIGNMENT == 0 for distance in (start, *drifts))
