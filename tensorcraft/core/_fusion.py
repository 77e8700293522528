"""What happens to a product's sums on their way out, and how that is bound into a kernel."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from ..runtime._dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from ..runtime._operand import ALIGNMENT, Operand
from ..runtime._plan import Scalar
from ._builder import Struct
from ._expression._emit import Emitter, Value, kind_of
from ._expression._functions import Kind
from ._expression._parse import Expression, parse
from ._op import KEPT
from ._structs import matrix


class Stage(NamedTuple):
    """Gives `acc` a new value. The expression's other names, with the prefix, are operands'."""

    expression: Expression
    prefix: str = ""

    @classmethod
    def of(cls, text: str, *names: str) -> "Stage":
        return cls(parse(text, names, optional=("acc",)))


class OutputSpec(NamedTuple):
    """The values of templates/output.j2."""

    element: str
    rank: int
    vector: int
    saturates: bool
    real: str
    arrays: tuple[tuple[str, ...], ...]  # element, row step, column step
    scalars: tuple[str, ...]
    steps: tuple[str, ...]
    value: str
    result: str
    kept: tuple[str, ...] = ()  # as an array's, and then its value
    layout: str = ""  # the C++ type of `out`, if it is no Matrix


@dataclass(frozen=True)
class Output:
    """A result of shape (batches..., m, n), and the expression that is fused into storing it."""

    out: Operand
    sums: DType
    stages: tuple[Stage, ...] = ()
    # Each is broadcast to the result's shape. KEPT is written: it gets the last stage's `acc`.
    arrays: tuple[tuple[str, Operand], ...] = ()
    numbers: tuple[tuple[str, type], ...] = ()  # the items of Request.numbers
    saturates: bool = False
    scatters: ClassVar[bool] = False  # then `out` does not tell where the rows lie

    @property
    def operands(self) -> list[Operand]:
        return [self.out, *(array for _, array in self.arrays)]

    def with_operands(self, operands: list[Operand]) -> "Output":
        names = (name for name, _ in self.arrays)
        return replace(self, out=operands[0], arrays=tuple(zip(names, operands[1:], strict=True)))

    def mapped(self, change: Callable[[Operand], Operand]) -> "Output":
        return self.with_operands([change(operand) for operand in self.operands])

    @functools.cached_property
    def operations(self) -> int:
        """Roughly, the instructions that the expression takes for each element."""
        cheap = ("fn::add(", "fn::subtract(", "fn::multiply(", "fn::relu(")
        return self.loads + sum(1 if step.startswith(cheap) else 8 for step in self._lower()[0])

    @functools.cached_property
    def loads(self) -> int:
        """Those of `operations` that stand for reading matrices, with the latency."""
        # On an H200, loads down a column add five times as much.
        matrices = [array for _, array in self.arrays if all(array.strides[-2:])]
        return sum(8 if array.strides[-1] == 1 else 40 for array in matrices)

    def is_real(self) -> bool:
        """Whether the expression's value may have a fraction."""
        return self._lower()[1].kind == Kind.REAL

    def widest_store(self, limit: int) -> int:
        """How many neighbours in a row, up to `limit`, one instruction may store."""
        out, width = self.out, limit
        while width > 1 and (
            out.strides[-1] != 1
            or out.shape[-1] % width
            or out.alignment(-1) % min(width * out.dtype.size, ALIGNMENT)
        ):
            width //= 2
        return width

    def spec(self, vector: int) -> OutputSpec:
        steps, value, entering = self._lower()
        kept = self.kept
        # A float result is rounded from Real even if the expression has only integers.
        kind = Kind.INT if self.out.dtype == INT32 else Kind.REAL
        return OutputSpec(
            element=self.out.dtype.cpp,
            rank=self.out.ndim - 2,
            vector=vector,
            saturates=self.saturates,
            real=self._real.cpp,
            arrays=tuple((x.dtype.cpp, *_steps(x)) for _, x in self._inputs),
            scalars=tuple(scalar.dtype.cpp for scalar in self._scalars()),
            steps=steps,
            value=value.code,
            result=kind.cpp,
            kept=(kept.dtype.cpp, *_steps(kept), entering.code) if kept else (),
        )

    def struct(self) -> Struct:
        """The Output of templates/output.j2."""
        return {
            "m": self.out.shape[-2],
            "n": self.out.shape[-1],
            "out": matrix(self.out),
            **{f"array{i}": {"matrix": matrix(x)} for i, (_, x) in enumerate(self._inputs)},
            **{name: {"matrix": matrix(x)} for name, x in self.arrays if name == KEPT},
            **{f"scalar{scalar.index}": scalar for scalar in self._scalars()},
        }

    @property
    def kept(self) -> Operand | None:
        return dict(self.arrays).get(KEPT)

    @property
    def _inputs(self) -> list[tuple[str, Operand]]:
        return [(name, x) for name, x in self.arrays if name != KEPT]

    @property
    def _real(self) -> DType:
        return FLOAT64 if FLOAT64 in (self.sums, self.out.dtype) else FLOAT32

    def _scalars(self) -> list[Scalar]:
        # Only beside other integers does 2 differ from 2.0. Otherwise the two share a kernel.
        exact = any(dtype.kind == "int" for dtype in (self.sums, *(x.dtype for x in self.operands)))
        return [
            Scalar(index, INT64 if exact and kind is int else self._real)
            for index, (_, kind) in enumerate(self.numbers)
        ]

    def _lower(self) -> tuple[tuple[str, ...], Value, Value]:
        """The steps, their value, and the one that enters the last stage."""
        values = {
            name: Value(f"x{i}", kind_of(x.dtype)) for i, (name, x) in enumerate(self._inputs)
        }
        for (name, _), scalar in zip(self.numbers, self._scalars()):
            values[name] = Value(f"scalar{scalar.index}.value", kind_of(scalar.dtype))
        emitter, acc = Emitter(), Value("acc", kind_of(self.sums))
        entering = acc
        for expression, prefix in self.stages:
            entering = acc
            names = (name for name in expression.names if name != "acc")
            acc = emitter.emit(expression, {"acc": acc, **{n: values[prefix + n] for n in names}})
        return tuple(emitter.steps), acc, entering


def _steps(array: Operand) -> tuple[str, str]:
    """The row and column tc::Step."""
    down, along = ("Zero" if s == 0 else "One" if s == 1 else "Any" for s in array.strides[-2:])
    pair_bytes = 2 * array.dtype.size
    if along == "One" and array.shape[-1] % 2 == 0 and array.alignment(-1) % pair_bytes == 0:
        along = "Paired"
    return down, along
