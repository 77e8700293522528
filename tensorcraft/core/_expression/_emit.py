"""Types an expression's tree and lowers it to a list of calls, which a template spells out."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ...runtime._dtypes import DType
from ...runtime._operand import Operand
from ._functions import ELEMENT, FUNCTIONS, OPERATORS, PLACE, Kind
from ._operands import IMAGINARY
from ._parse import Call, Expression, Node

# Whole powers up to this are repeated products: exact for integers, and far cheaper than pow.
_MAX_PRODUCT_POWER = 64

# Arithmetic on integer literals is done here, as Python would: in a kernel, 10**30 would wrap.
_EXACT: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "floor_divide": lambda a, b: b and a // b,
    "remainder": lambda a, b: b and a % b,
}


@dataclass(frozen=True)
class Value:
    """A C++ variable or literal."""

    code: str
    kind: Kind
    whole: int | None = None  # the value of an integer literal


def kind_of(dtype: DType) -> Kind:
    kinds = {"bool": Kind.BOOL, "float": Kind.REAL, "complex": Kind.COMPLEX}
    return kinds.get(dtype.kind, Kind.INT)


def operand_values(arrays: Mapping[str, Operand], numbers: Mapping[str, type]) -> dict[str, Value]:
    """For a kernel that has the arrays' elements as `x0`, ... and the numbers as `scalar0`, ..."""
    values = {
        name: Value(f"widen(x{i})", kind_of(x.dtype)) for i, (name, x) in enumerate(arrays.items())
    }
    for i, (name, kind) in enumerate(numbers.items()):
        whole = name.removesuffix(IMAGINARY)
        if whole != name and whole in values:
            code = f"Complex<Real>({values[whole].code}, scalar{i}.value)"
            values[whole] = Value(code, Kind.COMPLEX)
        else:
            values[name] = Value(f"scalar{i}.value", Kind.REAL if kind is float else Kind.INT)
    return values


class Emitter:
    """Collects the steps of one or more expressions. Step i defines the variable `t<i>`."""

    def __init__(self) -> None:
        self.steps: list[str] = []
        self.integers: set[Value] = set()  # those used as Int, which they must fit

    def emit(self, expression: Expression, values: Mapping[str, Value]) -> Value:
        return self.emit_tree(expression.tree, values)

    def emit_tree(self, tree: Node, values: Mapping[str, Value]) -> Value:
        return self._value(tree, values, {})

    def _value(self, node: Node, values: Mapping[str, Value], done: dict[Call, Value]) -> Value:
        if isinstance(node, str):
            return values[node]
        if not isinstance(node, Call):
            return _literal(node)
        if node not in done:  # a chained comparison names its middle terms twice
            arguments = [self._value(argument, values, done) for argument in node.arguments]
            done[node] = self._call(node, arguments)
        return done[node]

    def _call(self, node: Call, arguments: list[Value]) -> Value:
        function = node.function
        if function in (ELEMENT, PLACE):
            return self._indexed(node, *arguments)
        if node.error_unless_bool and any(value.kind != Kind.BOOL for value in arguments):
            raise ValueError(node.error_unless_bool)
        name, least, prefix = function.cpp, function.least, []
        exponent = node.arguments[-1]
        if function == FUNCTIONS["where"]:
            prefix = [self.cast(arguments.pop(0), Kind.BOOL)]
        elif function == OPERATORS["Not"]:
            arguments = [Value(self.cast(arguments[0], Kind.BOOL), Kind.BOOL)]
        elif function == FUNCTIONS["pow"] and _is_small_whole(exponent):
            name, least, arguments = f"power<{exponent}>", Kind.INT, arguments[:1]
        kind = max(least, *(value.kind for value in arguments))
        if kind == Kind.COMPLEX and not function.takes_complex:
            raise TypeError(node.error_if_complex)
        wholes = [value.whole for value in arguments if value.whole is not None]
        if kind == Kind.INT and len(wholes) == len(arguments):
            if name in _EXACT:
                return _literal(_EXACT[name](*wholes))
            if function == FUNCTIONS["pow"] and isinstance(exponent, int):
                return _literal(wholes[0] ** exponent)
        codes = prefix + [self.cast(value, kind) for value in arguments]
        self.steps.append(f"fn::{name}({', '.join(codes)})")
        return Value(f"t{len(self.steps) - 1}", function.result_kind(kind))

    def _indexed(self, node: Call, array: Value, *indices: Value) -> Value:
        if any(index.kind > Kind.INT for index in indices):
            raise TypeError(node.error_if_real)
        codes = [array.code, *(self.cast(index, Kind.INT) for index in indices)]
        self.steps.append(f"fn::{node.function.cpp}({', '.join(codes)})")
        return Value(f"t{len(self.steps) - 1}", node.function.result_kind(array.kind))

    def cast(self, value: Value, kind: Kind) -> str:
        if kind == Kind.INT:
            require_fit(value, 64)
            self.integers.add(value)
        return f"{kind.cpp}({value.code})"


def require_fit(value: Value, bits: int) -> None:
    """Refuses an integer literal that a signed integer of this size cannot hold."""
    if value.whole is not None and not -(2 ** (bits - 1)) <= value.whole < 2 ** (bits - 1):
        wider = "use int64 arrays, or " if bits < 64 else ""
        raise ValueError(
            f"{value.whole} does not fit in int{bits}, in which this expression computes; "
            f"{wider}write it as a float"
        )


def _is_small_whole(node: Node) -> bool:
    return type(node) is int and node <= _MAX_PRODUCT_POWER


def _literal(number: bool | int | float | complex) -> Value:
    if isinstance(number, complex):  # Python's literals have no real part
        return Value(f"Complex<Real>(0, {_literal(number.imag).code})", Kind.COMPLEX)
    if isinstance(number, bool):
        return Value(str(number).lower(), Kind.BOOL)
    if isinstance(number, int):
        if number.bit_length() >= 1024:
            raise ValueError("an integer in the expression is too large for float64; write inf")
        # Past 63 bits only a conversion to Real is left, or to Int of -2**63, which is exact.
        code = f"{number}LL" if number.bit_length() < 64 else repr(float(number))
        return Value(code, Kind.INT, number)
    if math.isfinite(number):
        return Value(repr(number), Kind.REAL)
    return Value("fn::not_a_number()" if math.isnan(number) else "fn::infinity()", Kind.REAL)
