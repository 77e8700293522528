"""Parses a user's expression into a small tree. No text of theirs ever reaches the compiler."""

import ast
import functools
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from ._functions import CONSTANTS, ELEMENT, FUNCTIONS, OPERATORS, REDUCTIONS, Function

MAX_LENGTH = 4096
MAX_DEPTH = 100
MAX_REDUCTIONS = 16  # and results
_NO_COMPLEX = "this takes no complex numbers; use real(), imag() or abs() of them"


@dataclass(frozen=True, eq=False)
class Call:
    function: Function
    arguments: tuple["Node", ...]
    # `&`, `|` and `~` are logical here. On numbers they would not mean what they do in Python.
    error_unless_bool: str = ""
    error_if_complex: str = ""
    error_if_real: str = ""  # of an index


Node = Call | str | bool | int | float | complex  # a string is an operand's name


@dataclass(frozen=True)
class Expression:
    text: str
    names: tuple[str, ...]

    @property
    def tree(self) -> Node:
        return _parse(self.text, self.names)[0]


def parse(
    text: str, names: tuple[str, ...], optional: tuple[str, ...] = (), takes_complex: bool = False
) -> Expression:
    """Checks `text`, which must use each of `names`, may use `optional`, and uses nothing else.

    takes_complex: its kernel includes fusion/complex_functions.cuh.
    """
    if not isinstance(text, str):
        raise TypeError(f"the expression is a {type(text).__name__}; pass a string")
    _, used, error_unless_complex = _parse(text, names + optional)
    if error_unless_complex and not takes_complex:
        raise ValueError(error_unless_complex)
    _require_used(text, names, used)
    return Expression(text, names + optional)


class Reduction(NamedTuple):
    key: str  # what the results' trees call its value; no operand has such a name
    name: str
    argument: Node
    error_if_complex: str


class Reduced(NamedTuple):
    tree: Node
    names: frozenset[str]  # the keys of its reductions, and all its operands


class Reducing(NamedTuple):
    reductions: tuple[Reduction, ...]
    results: tuple[Reduced, ...]


@functools.lru_cache(maxsize=1024)
def parse_reducing(text: str, arrays: tuple[str, ...], numbers: tuple[str, ...]) -> Reducing:
    """For an expression, or a tuple of them, that uses its arrays only inside reductions."""
    parsed = _ReducingParser(text, arrays, numbers).parse_results()
    _require_used(text, arrays + numbers, {name for x in parsed.results for name in x.names})
    return parsed


@functools.lru_cache(maxsize=1024)
def parse_indexing(
    text: str,
    arrays: tuple[tuple[str, int], ...],
    numbers: tuple[str, ...],
    optional: tuple[str, ...],
) -> tuple[Node, frozenset[str]]:
    """For an expression that indexes its arrays, each given with its number of axes.

    Returns its tree, and the names that it uses.
    """
    parser = _IndexingParser(text, dict(arrays), numbers + optional)
    tree = parser.parse()
    if parser.error_unless_complex:
        raise ValueError(parser.error_unless_complex)
    _require_used(text, (*dict(arrays), *numbers), parser.used)
    return tree, frozenset(parser.used)


@functools.lru_cache(maxsize=1024)
def tuple_length(text: str) -> int | None:
    """None if the expression is no tuple."""
    body = _Parser(text, ()).syntax()
    return len(body.elts) if isinstance(body, ast.Tuple) else None


@functools.lru_cache(maxsize=1024)
def identifiers(text: str) -> tuple[str, ...]:
    """The names in an expression, other than those that it calls."""
    nodes = list(ast.walk(_Parser(text, ()).syntax()))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return tuple({x.id: None for x in nodes if isinstance(x, ast.Name) and x not in called})


def _require_used(text: str, names: tuple[str, ...], used: Collection[str]) -> None:
    for name in names:
        if name not in used:
            raise ValueError(f"{name}= is given, but the expression {text!r} does not use it")


@functools.lru_cache(maxsize=1024)
def _parse(text: str, names: tuple[str, ...]) -> tuple[Node, frozenset[str], str]:
    parser = _Parser(text, names)
    return parser.parse(), frozenset(parser.used), parser.error_unless_complex


class _Parser:
    _MORE_FUNCTIONS: tuple[str, ...] = ()

    def __init__(self, text: str, names: tuple[str, ...]) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(
                f"the expression has {len(text)} characters; the limit is {MAX_LENGTH}"
            )
        self._text = " ".join(text.split())
        self._names = names
        self.used: set[str] = set()
        self.error_unless_complex = ""

    def parse(self) -> Node:
        return self._node(self.syntax(), 0)

    def syntax(self) -> ast.expr:
        if "#" in self._text:
            raise ValueError(self._pointing("comments are not allowed", self._text.index("#")))
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self._text, mode="eval").body
        except SyntaxError as error:
            column = (error.offset or len(self._text) + 1) - 1
            raise ValueError(self._pointing(error.msg, column)) from None
        except (RecursionError, MemoryError):
            raise ValueError(f"the expression nests more than {MAX_DEPTH} deep") from None

    def _node(self, node: ast.expr, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise ValueError(f"the expression nests more than {MAX_DEPTH} deep")

        def children(*nodes: ast.expr) -> tuple[Node, ...]:
            return tuple(self._node(child, depth + 1) for child in nodes)

        match node:
            case ast.Constant(value=complex()) | ast.Call(func=ast.Name(id="complex")):
                problem = "complex numbers are not supported here; use tc.elementwise"
                self.error_unless_complex = self._at(node, problem)
        match node:
            case ast.Constant(value=bool() | int() | float() | complex() as value):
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
                return self._call(node, self._function(node, name), children(*node.args))
        allowed = "numbers, operands, arithmetic, comparisons and calls such as where(c, x, y)"
        raise ValueError(self._at(node, f"this syntax is not supported; use {allowed}"))

    def _function(self, node: ast.Call, name: str) -> Function:
        if name in REDUCTIONS and len(node.args) == 1:
            raise ValueError(
                self._at(node, f"{name} of one argument is a reduction; use tc.reduce")
            )
        if name not in FUNCTIONS:
            known = ", ".join(sorted({*FUNCTIONS, *self._MORE_FUNCTIONS}))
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
        return self._call(node, OPERATORS[name], arguments, problem if logical else "")

    def _call(
        self, node: ast.expr, function: Function, arguments: tuple[Node, ...], unless_bool: str = ""
    ) -> Call:
        problems = unless_bool, "" if function.takes_complex else _NO_COMPLEX
        return Call(function, arguments, *(x and self._at(node, x) for x in problems))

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


class _IndexingParser(_Parser):
    def __init__(self, text: str, axes: dict[str, int], others: tuple[str, ...]) -> None:
        super().__init__(text, (*axes, *others))
        self._axes = axes

    def _node(self, node: ast.expr, depth: int) -> Node:
        match node:
            case ast.Name(id=name) if name in self._axes:
                return self._element(node, name, [], depth)
            case ast.Subscript(value=ast.Name(id=name), slice=index) if name in self._axes:
                indices = index.elts if isinstance(index, ast.Tuple) else [index]
                return self._element(node, name, indices, depth)
            case ast.Subscript():
                super()._node(node.value, depth + 1)  # an unknown name says so
                raise ValueError(self._at(node, "only an array can be indexed, as in x[i, j]"))
        return super()._node(node, depth)

    def _element(self, node: ast.expr, name: str, indices: list[ast.expr], depth: int) -> Call:
        if len(indices) != self._axes[name]:
            problem = (
                f"{name} has {self._axes[name]} axes and {len(indices)} indices; give each one"
            )
            raise ValueError(self._at(node, problem))
        self.used.add(name)
        arguments = name, *(self._node(index, depth + 1) for index in indices)
        problem = "an index is a float; use integers, and // to divide"
        return Call(ELEMENT, arguments, error_if_real=self._at(node, problem))


class _ReducingParser(_Parser):
    _MORE_FUNCTIONS = REDUCTIONS

    def __init__(self, text: str, arrays: tuple[str, ...], numbers: tuple[str, ...]) -> None:
        super().__init__(text, arrays + numbers)
        self._arrays = arrays
        self._reductions: dict[str, Reduction] = {}
        self._is_inside = False

    def parse_results(self) -> Reducing:
        body, results = self.syntax(), []
        for node in body.elts if isinstance(body, ast.Tuple) and body.elts else [body]:
            self.used = set()
            results.append(Reduced(self._node(node, 0), frozenset(self.used)))
            if not self.used & self._reductions.keys():
                raise ValueError(self._at(node, "this has no reduction, such as sum(x)"))
        if max(len(results), len(self._reductions)) > MAX_REDUCTIONS:
            raise ValueError(
                f"the expression has {len(self._reductions)} reductions and {len(results)} "
                f"results, and the limit for each is {MAX_REDUCTIONS}; split it into several calls"
            )
        return Reducing(tuple(self._reductions.values()), tuple(results))

    def _node(self, node: ast.expr, depth: int) -> Node:
        match node:
            case ast.Name(id=name) if name in self._arrays and not self._is_inside:
                problem = f"the array {name} is outside every reduction; only numbers may be"
                raise ValueError(self._at(node, problem))
            case ast.Call(func=ast.Name(id=name)) if name in REDUCTIONS:
                if len(node.args) == 1 or name not in FUNCTIONS:  # max(x, y) is elementwise
                    return self._reduction(node, name, depth)
        return super()._node(node, depth)

    def _reduction(self, node: ast.Call, name: str, depth: int) -> str:
        if len(node.args) != 1 or node.keywords:
            raise ValueError(self._at(node, f"{name} takes one argument; pass axis= to tc.reduce"))
        if self._is_inside:
            raise ValueError(self._at(node, "reductions cannot be nested; make two calls"))
        self._is_inside = True
        argument = self._node(node.args[0], depth + 1)
        self._is_inside = False
        key = ast.unparse(node)
        self._reductions.setdefault(
            key, Reduction(key, name, argument, self._at(node, _NO_COMPLEX))
        )
        self.used.add(key)
        return key
