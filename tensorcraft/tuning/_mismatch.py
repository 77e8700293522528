"""Compares results with a reference where they lie: on the host, that would take most of a run."""

from typing import Any

import numpy as np

from ..core._op import Request
from ..core._planning import Planner
from ..ops._elementwise._op import ELEMENTWISE
from ..runtime import _dtypes as dt
from ..runtime._operand import Operand
from ._agreement import default_rtol
from ._workbench import Workbench

_DIFFERS = (
    "not (got == want or (isnan(got) and isnan(want))"
    " or abs(got - want) - rtol * abs(want) <= atol)"
)
_SAMPLES = 2**20
# Tensor cores round these factors, or their sums, about as these types do.
_ROUNDS_LIKE = {dt.TF32: dt.FLOAT16, dt.E4M3: dt.BFLOAT16, dt.E5M2: dt.BFLOAT16}


class Reference:
    """The right value of one result, which lies at `pointer`."""

    def __init__(
        self,
        bench: Workbench,
        executor: Any,
        result: Operand,
        pointer: int,
        precision: dt.DType,
        tolerances: tuple[float | None, float | None],
    ) -> None:
        self._bench, self._pointer, self._size = bench, pointer, result.size
        operands = {"got": result._replace(buffer=0), "want": result._replace(buffer=1)}
        expression, numbers = "got != want", {}
        if result.dtype.kind == "float":
            rtol, atol = tolerances
            if rtol is None:
                dtypes = result.dtype, _ROUNDS_LIKE.get(precision, precision)
                rtol = max(default_rtol(x.numpy) for x in dtypes if x.kind == "float")
            # Not by a typical element: causal attention's first rows are far above the others.
            atol = rtol * self._largest(result) / 4 if atol is None else atol
            expression, numbers = _DIFFERS, {"rtol": rtol, "atol": atol}
        self._numbers = tuple(numbers.values())
        options = ELEMENTWISE.options(expression, None)
        request = Request(operands, dict.fromkeys(numbers, float), [None], options)
        plan = Planner(ELEMENTWISE, executor.device).plan(request).plan
        self._program, _ = executor.load(plan, list(operands.values()))
        self._flags = bench.allocate(result.size)

    def problem_with(self, pointer: int) -> str | None:
        self._program.run((pointer, self._pointer, self._flags), self._numbers, self._bench.stream)
        count = np.count_nonzero(self._bench.read(self._flags, self._size))
        return f"{count} of {self._size} elements differ from the untuned answer" if count else None

    def _largest(self, result: Operand) -> float:
        low, high = result.span
        values = self._bench.read(self._pointer + low, high - low).view(result.dtype.numpy)
        with np.errstate(invalid="ignore"):  # any gaps hold poison
            sizes = np.abs(values[:: values.size // _SAMPLES | 1].astype(np.float64))
        return float(sizes[np.isfinite(sizes)].max(initial=0))
