"""The launches that both losses make, for all rows or for a run of them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div, next_power_of_two
from ...core._expression._operands import as_number
from ...core._nested import add_step
from ...core._op import Result
from ...core._structs import axes
from ...core._task import task_kernel
from ...runtime._dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, real_of
from ...runtime._operand import ALIGNMENT, Operand, merge_axes
from ...runtime._plan import Address, Scalar, Word
from ...runtime._sizes import concrete
from .._reduce._op import REDUCE
from .._rows._launch import RowFunction, launch_rows
from .._rows._layout import Rows

_REDUCTIONS = ("mean", "sum", "none")
_THREADS = 256
_LONG_ROW_THREADS = 512
_IN_FLIGHT = 4  # as in kernels/loss/row_losses.cuh
_REDUCER_BYTES = 1280
_JOBS = {FLOAT32: DType("job", "Job", 48, "packed"), FLOAT64: DType("job", "Job", 72, "packed")}


def smoothing_number(label_smoothing: float) -> dict[str, float]:
    if not 0 <= as_number(label_smoothing, "label_smoothing") <= 1:
        raise ValueError(f"label_smoothing is {label_smoothing}; pass a number from 0 to 1")
    return {"smoothing": float(label_smoothing)} if label_smoothing != 0 else {}


def loss_result(target: Operand, dtype: DType, reduction: str) -> Result:
    if reduction not in _REDUCTIONS:
        raise ValueError(f'reduction is {reduction!r}; use "mean", "sum" or "none"')
    return Result(target.shape if reduction == "none" else (), real_of(dtype))


def check_target(target: Operand, rows: Operand, name: str, ignore_index: Any) -> None:
    """`rows` has one row for each target."""
    if target.dtype not in (INT32, INT64):
        raise TypeError(f"target is {target.dtype}; pass class numbers as int32 or int64")
    if rows.ndim == 0 or target.shape != rows.shape[:-1]:
        raise ValueError(
            f"{name} has shape {rows.shape} and target {target.shape}; target must have the shape "
            f"of {name} without its last axis"
        )
    bits = 8 * target.dtype.size
    if not -(2 ** (bits - 1)) < ignore_index < 2 ** (bits - 1):
        raise ValueError(f"ignore_index is {ignore_index}, beyond the range of {target.dtype}")


def counted(ignore_index: int) -> str:
    """The expression for the number of rows in a mean."""
    return f"sum(target != {ignore_index})"


class Losses(NamedTuple):
    """Adds the launches for the rows whose targets start at the one numbered `first`."""

    builder: PlanBuilder
    target: Operand
    ignore_index: int
    numbers: Mapping[str, type]  # "smoothing" and "cap", if the call has them
    first: int = 0

    def room(self, out: Operand, reduction: str) -> Operand:
        """For each row's loss."""
        return out if reduction == "none" else self.builder.scratch(self.target.shape, out.dtype)

    def add_total(self, losses: Operand, out: Operand, reduction: str) -> None:
        if reduction == "sum":
            self._reduce("sum(losses)", out, losses=losses)
        elif reduction == "mean":
            mean = f"sum(losses) / {counted(self.ignore_index)}"
            self._reduce(mean, out, losses=losses, target=self.target)

    def add_count(self) -> Operand:
        count = self.builder.scratch((), INT64)
        self._reduce(counted(self.ignore_index), count, target=self.target)
        return count

    def add_losses(self, logits: Operand, losses: Operand) -> None:
        *leading, classes = logits.shape
        rows = math.prod(leading)
        width = ALIGNMENT // logits.dtype.size if logits.strides[-1] == 1 else 1
        wanted = concrete(next_power_of_two(ceil_div(classes, width * _IN_FLIGHT)))
        lanes = wanted if wanted <= 32 else 0
        threads = _THREADS if lanes else min(wanted, _LONG_ROW_THREADS)
        fields = {
            "logits": numbered(logits, len(leading)),
            "step": logits.strides[-1],
            "targets": self._targets(logits),
            "losses": numbered(losses, losses.ndim, self.first),
            "rows": rows,
        }
        kernel = task_kernel(
            "loss",
            "row_losses",
            {"Element": logits.dtype.cpp, "Target": self.target.dtype.cpp},
            kWidth=width,
            kLanes=lanes,
            kSmooths="smoothing" in self.numbers,
            kRank=rank(fields["logits"]),
            kTargetRank=rank(numbered(self.target, self.target.ndim)),
            kLossRank=rank(fields["losses"]),
        )
        blocks = ceil_div(rows, threads // lanes) if lanes else rows
        shared_bytes = 0 if lanes else _REDUCER_BYTES
        self.builder.launch(kernel, blocks, threads, [fields], shared_bytes=shared_bytes)

    def add_gradient(
        self,
        logits: Operand,
        out: Operand,
        *,
        gain: int = 1,
        grad: Operand | None = None,
        count: Operand | None = None,
        losses: Operand | None = None,
    ) -> None:
        """Weighs each row by `gain * grad / count`. `out` may be `logits`."""
        leading, real = logits.shape[:-1], real_of(logits.dtype)
        rows, jobs = math.prod(leading), self.builder.scratch((*leading, 1), _JOBS[real])
        grad = grad and grad.broadcast_to(self.target.shape, "grad")
        fields = {
            "targets": self._targets(logits),
            "gain": gain,
            "grads": numbered(grad, self.target.ndim, self.first),
            "count": Address.of(count) if count else 0,
            "losses": numbered(losses, self.target.ndim, self.first),
            "logits": numbered(logits, len(leading)),
            "step": logits.strides[-1],
            "cap": self._number("cap", real),
            "jobs": Address.of(jobs),
            "rows": rows,
        }
        kernel = task_kernel(
            "loss",
            "list_jobs",
            {
                "Element": logits.dtype.cpp,
                "Target": self.target.dtype.cpp,
                "Grad": (grad.dtype if grad else real).cpp,
            },
            kJobBytes=jobs.dtype.size,
            kRank=rank(fields["logits"]),
            kTargetRank=rank(numbered(self.target, self.target.ndim)),
            kGradRank=rank(fields["grads"]),
            kLossRank=rank(fields["losses"]),
        )
        self.builder.launch(kernel, ceil_div(rows, _THREADS), _THREADS, [fields])
        flags = losses is not None and "smoothing" in self.numbers, "cap" in self.numbers
        cpp = f"LossGradient<{', '.join(str(flag).lower() for flag in flags)}>::Operation"
        function = RowFunction("loss_gradient", "loss/gradient.cuh", cpp)
        launch_rows(self.builder, function, Rows(logits, out, scales=jobs))

    def _targets(self, logits: Operand) -> Struct:
        return {
            "values": numbered(self.target, self.target.ndim, self.first),
            "ignored": self.ignore_index,
            "classes": logits.shape[-1],
            "smoothing": self._number("smoothing", real_of(logits.dtype)),
        }

    def _number(self, name: str, real: DType) -> Word:
        return Scalar([*self.numbers].index(name), real) if name in self.numbers else 0

    def _reduce(self, expression: str, out: Operand, **arrays: Operand) -> None:
        options = {"expression": expression, "keepdims": False, "dropped": 0}
        add_step(self.builder, REDUCE, arrays, {}, out, **options)


def numbered(x: Operand | None, leading_axes: int, first: int = 0) -> Struct:
    """A loss::Numbered."""
    if x is None:
        return {"data": 0, "first": 0, "shape": axes([1]), "strides": axes([0])}
    (merged,) = merge_axes([x], leading_axes)
    count = merged.ndim - (x.ndim - leading_axes)
    return {
        "data": Address.of(x),
        "first": first,
        "shape": axes(merged.shape[:count]),
        "strides": axes(merged.strides[:count]),
    }


def rank(struct: Any) -> int:
    """Of a loss::Numbered."""
    return len(struct["shape"]["at"])
