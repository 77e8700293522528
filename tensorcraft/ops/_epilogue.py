"""tc.Epilogue: the user's own expression, applied to a product before it is stored."""

from typing import Any

from ..core._bridge import is_compiling
from ..core._expression._operands import split_operands
from ..core._expression._parse import Expression, parse

# Sets an epilogue's operands apart from the operation's own, in plans and in error messages.
PREFIX = "epilogue."


class Epilogue:
    """An expression over `acc`, the product, and the arrays and numbers given by keyword.

    >>> tc.gemm(a, b, epilogue=tc.Epilogue("silu(acc + bias) * gate", bias=bias, gate=gate))

    Arrays broadcast against the result. Other arrays of the same layout, or other numbers, reuse
    the compiled kernel.
    """

    __slots__ = ("_arrays", "_expression", "_numbers")

    def __init__(self, expression: str, /, **operands: Any) -> None:
        if "acc" in operands:
            raise ValueError("acc names the product; give this operand another name")
        if is_compiling():  # it cannot trace the parser; a plan will
            self._expression = Expression(expression, (*operands, "acc"))
        else:
            self._expression = parse(expression, tuple(operands), optional=("acc",))
        arrays, numbers = split_operands(operands)
        self._arrays = {PREFIX + name: array for name, array in arrays.items()}
        self._numbers = {PREFIX + name: number for name, number in numbers.items()}

    def __repr__(self) -> str:
        operands = "".join(f", {name}=..." for name in self._expression.names if name != "acc")
        return f"Epilogue({self._expression.text!r}{operands})"
