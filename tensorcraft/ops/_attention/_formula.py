"""Checks a tc.Score or a tc.Mask, and lowers it for templates/attention_expression.j2."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ...core._builder import Struct
from ...core._expression._differentiate import SEED, element_gradients, gradients_in
from ...core._expression._emit import Emitter, Value, kind_of
from ...core._expression._functions import PLACE, Kind
from ...core._expression._parse import Call, Node, parse_indexing
from ...core._expression._promotion import real_type
from ...core._op import Request
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address, Scalar
from ._expressions import POSITIONS, Mask, Score


class Code(NamedTuple):
    int_type: str
    real_type: str
    tables: tuple[tuple[str, int, bool, str], ...]  # the arguments of each one's Table
    scalar_types: tuple[str, ...]
    methods: tuple[tuple[str, tuple[str, ...], str], ...]  # name, steps and result
    # For each reading of an array whose gradient is wanted: its name, its place and the term.
    uses: tuple[tuple[str, str, str], ...]
    use_steps: tuple[str, ...]


class Formula(NamedTuple):
    code: Code
    real: dt.DType
    positions: frozenset[str]  # those that it depends on
    has_slope: bool  # it does more than add to the score
    arrays: tuple[Operand, ...] = ()
    scalars: tuple[Scalar, ...] = ()
    query_shift: int = 0

    def without_operands(self) -> "Formula":
        return Formula(self.code, self.real, self.positions, self.has_slope)


def formula_of(
    kind: type[Score] | type[Mask],
    text: str,
    request: Request,
    query_shift: int,
    wanted: Collection[str] = (),
) -> Formula:
    """`wanted` are the inputs whose gradients are."""
    arrays = {
        name.removeprefix(kind.prefix): x
        for name, x in request.arrays.items()
        if name.startswith(kind.prefix)
    }
    numbers = {
        name.removeprefix(kind.prefix): (index, type_)
        for index, (name, type_) in enumerate(request.numbers.items())
        if name.startswith(kind.prefix)
    }
    for name, x in arrays.items():
        if x.size == 0 or any(n >= 2**31 for n in x.shape):
            raise ValueError(f"{name} has shape {x.shape}; each axis needs from 1 to {2**31 - 1}")
    axes = tuple((name, x.ndim) for name, x in arrays.items())
    tree, used = parse_indexing(
        text, axes, tuple(numbers), POSITIONS + ("score",) * (kind is Score)
    )

    values = {name: Value(f"at.{name}", Kind.INT) for name in POSITIONS}
    values |= {"query": Value("at.query + query_shift", Kind.INT)}
    values |= {"score": Value("score", Kind.REAL), SEED: Value("seed", Kind.REAL)}
    for i, (name, x) in enumerate(arrays.items()):
        values[name] = Value(f"array{i}", kind_of(x.dtype))
    for i, (name, (_, type_)) in enumerate(numbers.items()):
        values[name] = Value(f"scalar{i}.value", Kind.REAL if type_ is float else Kind.INT)

    emitters = [Emitter()]
    result = emitters[0].emit_tree(tree, values)
    if kind is Mask and result.kind != Kind.BOOL:
        raise TypeError(f"the mask {text!r} is a number; write a condition, or use tc.Score")
    name, result_kind = ("shows", Kind.BOOL) if kind is Mask else ("value", Kind.REAL)
    methods = [(name, tuple(emitters[0].steps), emitters[0].cast(result, result_kind))]
    slope = gradients_in(tree, ["score"])["score"] if kind is Score else SEED
    if slope != SEED:
        emitters.append(emitter := Emitter())
        result = emitter.emit_tree(slope, values | {SEED: Value("1", Kind.REAL)})
        methods.append(("slope", tuple(emitter.steps), emitter.cast(result, Kind.REAL)))
    emitters.append(emitter := Emitter())
    uses = _uses(emitter, tree, values, [x for x in arrays if kind.prefix + x in wanted])

    integers = {value for emitter in emitters for value in emitter.integers}
    dtypes = [x.dtype for x in arrays.values()]
    is_wide = dt.INT64 in dtypes or any(abs(x.whole or 0) >= 2**31 for x in integers)
    integer, real = (
        dt.INT64 if is_wide else dt.INT32,
        real_type([request.arrays["q"].dtype, *dtypes]),
    )
    scalars = tuple(
        Scalar(index, integer if values[name] in integers else real)
        for name, (index, _) in numbers.items()
    )
    tables = tuple(x if x.ndim else x.with_axis(0) for x in arrays.values())
    code = Code(
        integer.cpp,
        real.cpp,
        tuple((x.dtype.cpp, x.ndim, bool(x.is_dense(-1)), _offset_type(x)) for x in tables),
        tuple(x.dtype.cpp for x in scalars),
        tuple(methods),
        uses,
        tuple(emitter.steps),
    )
    return Formula(code, real, used & {*POSITIONS}, slope != SEED, tables, scalars, query_shift)


def _offset_type(x: Operand) -> str:
    first, end = x.span
    return (dt.INT32 if end - first < 2**31 else dt.INT64).cpp


def _uses(
    emitter: Emitter, tree: Node, values: Mapping[str, Value], wanted: Collection[str]
) -> tuple[tuple[str, str, str], ...]:
    uses = []
    for element, gradient in element_gradients(tree, wanted):
        place = emitter.emit_tree(Call(PLACE, element.arguments), values)
        term = emitter.cast(emitter.emit_tree(gradient, values), Kind.REAL)
        uses.append((f"{Score.prefix}{element.arguments[0]}", place.code, term))
    return tuple(uses)


def formula_struct(formula: Formula | None) -> Struct:
    if formula is None:
        return {"unused": 0}
    tables = (
        {"data": Address.of(x), "last": [n - 1 for n in x.shape], "strides": x.strides}
        for x in formula.arrays
    )
    return {
        "query_shift": formula.query_shift,
        **{f"array{i}": table for i, table in enumerate(tables)},
        **{f"scalar{i}": scalar for i, scalar in enumerate(formula.scalars)},
    }


def bindings(**formulas: Formula | None) -> tuple[dict[str, str], tuple[tuple[str, Code], ...]]:
    """For a template: the types that Config has by these aliases, and the structs to define."""
    types = {
        alias: f"{alias}Function" if x else "attention::NoExpression"
        for alias, x in formulas.items()
    }
    return types, tuple((types[alias], x.code) for alias, x in formulas.items() if x)
