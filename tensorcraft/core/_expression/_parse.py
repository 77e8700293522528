"""Parses a user's expression into a small tree. No text of theirs ever reaches the compiler."""

import ast
import functools
import warnings
from dataclasses import dataclass

from ._functions import CONSTANTS, FUNCTIONS, OPERATORS, Function

MAX_LENGTH = 4096
MAX_DEPTH = 100


@dataclass(frozen=True, eq=False)
class Call:
    function: Function
    arguments: tuple["Node", ...]
    # `&`, `|` and `~` are logical here. On numbers they would not mean what they do in Python.
    error_unless_bool: str = ""


Node = Call | str | bool | int | float  # a string is an operand's name


@dataclass(frozen=True)
class Expression:
    text: str
    names: tuple[str, ...]

    @property
    def tree(self) -> Node:
        return _parse(self.text, self.names)[0]


def parse(text: str, names: tuple[str, ...], optional: tuple[str, ...] = ()) -> Expression:
    """Checks `text`, which must use each of `names`, may use `optional`, and uses nothing else."""
    if not isinstance(text, str):
        raise TypeError(f"the expression is a {type(text).__name__}; pass a string")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression has {len(text)} characters; the limit is {MAX_LENGTH}")
    used = _parse(text, names + optional)[1]
    for name in names:
        if name not in used:
            raise ValueError(f"{name}= is given, but the expression {text!r} does not use it")
    return Expression(text, names + optional)


@functools.lru_cache(maxsize=1024)
def _parse(text: str, names: tuple[str, ...]) -> tuple[Node, frozenset[str]]:
    parser = _Parser(" ".join(text.split()), names)
    return parser.parse(), frozenset(parser.used)


class _Parser:
    def __init__(self, text: str, names: tuple[str, ...]) -> None:
        self._text = text
        self._names = names
        self.used: set[str] = set()

    def parse(self) -> Node:
        if "#" in self._text:
            raise ValueError(self._pointing("comments are not allowed", self._text.index("#")))
        try:
            with warnings.catch_warnings(action="ignore"):
                body = ast.parse(self._text, mode="eval").body
        except SyntaxError as error:
            column = (error.offset or len(self._text) + 1) - 1
            raise ValueError(self._pointing(error.msg, column)) from None
        except (RecursionError, MemoryError):
            raise ValueError(f"the expression nests more than {MAX_DEPTH} deep") from None
        return self._node(body, 0)

    def _node(self, node: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise ValueError(f"the expression nests more than {MAX_DEPTH} deep")

        def children(*nodes: ast.expr) -> tuple[Node, ...]:
            return tuple(self._node(child, depth + 1) for child in nodes)

        match node:
            case ast.Constant(value=bool() | int() | float() as value):
                if isinstance(value, int) and value >= 2**63:
                    raise ValueError(self._at(node, "this integer needs more than 64 bits"))
                return value
            case ast.Name(id=name) if name in self._names:
                self.used.add(name)
                return name
            case ast.Name(id=name) if name in CONSTANTS:
                return CONSTANTS[name]
            case ast.Name(id=name):
                known = ", ".join(self._names) or "none"
                raise ValueError(self._at(node, f"unknown name {name!r} (the operands: {known})"))
            case ast.UnaryOp(op=ast.UAdd()):
                return children(node.operand)[0]
            case ast.UnaryOp():
                return self._operator(node, node.op, children(node.operand))
            case ast.BinOp():
                return self._operator(node, node.op, children(node.left, node.right))
            case ast.BoolOp():
                return self._chain(node, node.op, children(*node.values))
            case ast.Compare():
                sides = children(node.left, *node.comparators)
                tests = [
                    self._operator(node, op, sides[i : i + 2]) for i, op in enumerate(node.ops)
                ]
                return self._chain(node, ast.And(), tuple(tests))
            case ast.IfExp():
                return Call(FUNCTIONS["where"], children(node.test, node.body, node.orelse))
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return Call(self._function(node, name), children(*node.args))
        allowed = "numbers, operands, arithmetic, comparisons and calls such as where(c, x, y)"
        raise ValueError(self._at(node, f"this syntax is not supported; use {allowed}"))

    def _function(self, node: ast.Call, name: str) -> Function:
        if name not in FUNCTIONS:
            known = ", ".join(sorted(FUNCTIONS))
            raise ValueError(self._at(node.func, f"unknown function {name!r} (known: {known})"))
        function = FUNCTIONS[name]
        if len(node.args) != function.arguments:
            problem = f"{name} takes {function.arguments} argument(s), not {len(node.args)}"
            raise ValueError(self._at(node, problem))
        return function

    def _operator(self, node: ast.expr, operator: ast.AST, arguments: tuple[Node, ...]) -> Call:
        name = type(operator).__name__
        if name not in OPERATORS:
            raise ValueError(self._at(node, "this operator is not supported"))
        logical = name in ("And", "Or", "BitAnd", "BitOr", "Invert")
        problem = "logical operators take comparisons, as in (x > 0) & (y > 0)"
        return Call(OPERATORS[name], arguments, self._at(node, problem) if logical else "")

    def _chain(self, node: ast.expr, operator: ast.AST, terms: tuple[Node, ...]) -> Node:
        if len(terms) == 1:
            return terms[0]
        # Halving keeps a long chain shallow.
        halves = terms[: len(terms) // 2], terms[len(terms) // 2 :]
        return self._operator(node, operator, tuple(self._chain(node, operator, h) for h in halves))

    def _at(self, node: ast.expr, problem: str) -> str:
        encoded = self._text.encode()  # ast counts columns in bytes
        start = len(encoded[: node.col_offset].decode())
        return self._pointing(problem, start, len(encoded[: node.end_col_offset].decode()) - start)

    def _pointing(self, problem: str, column: int, width: int = 1) -> str:
        return f"{problem}\n  {self._text}\n  {' ' * column}{'^' * width}"
