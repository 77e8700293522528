"""tc.Score and tc.Mask: what a caller writes, and how it travels through a call."""

from typing import Any, ClassVar

from ...core._expression._operands import split_operands

POSITIONS = ("batch", "head", "query", "key")


class _Expression:
    prefix: ClassVar[str]  # of its operands' names in a call

    def __init__(self, expression: str, /, **operands: Any) -> None:
        if not isinstance(expression, str):
            raise TypeError(f"the expression is a {type(expression).__name__}; pass a string")
        for name in operands:
            if name in POSITIONS or name == "score":
                raise ValueError(f"{name} has a meaning of its own here; rename the operand")
        arrays, numbers = split_operands(operands)
        self._text = expression
        self._arrays = {self.prefix + name: x for name, x in arrays.items()}
        self._numbers = {self.prefix + name: x for name, x in numbers.items()}

    def __repr__(self) -> str:
        names = (name.removeprefix(self.prefix) for name in (*self._arrays, *self._numbers))
        operands = "".join(f", {name}=..." for name in names)
        return f"tc.{type(self).__name__}({self._text!r}{operands})"


class Score(_Expression):
    """An expression that replaces each of attention's scaled and capped scores.

    >>> tc.Score("score + slopes[head] * (key - query)", slopes=slopes)

    It may use `score`, `batch`, `head`, `query` and `key`, and its operands: numbers, and arrays
    with one index for each axis. An index is clamped to its axis.
    """

    prefix = "score."


class Mask(_Expression):
    """A condition that is true where a query attends to a key.

    >>> tc.Mask("doc[batch, query] == doc[batch, key]", doc=doc)

    It may use `batch`, `head`, `query` and `key`, and operands as a `tc.Score` does.
    """

    prefix = "mask."


def add_operands(expression: _Expression, inputs: dict[str, Any], numbers: dict[str, Any]) -> str:
    """Adds them to a call's, and returns the text."""
    inputs.update(expression._arrays)
    numbers.update(expression._numbers)
    return expression._text
