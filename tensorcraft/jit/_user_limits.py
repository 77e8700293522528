"""A Jinja environment that refuses a runaway template. It stops mistakes, and not attackers."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_STEPS = 1_000_000  # turns of loops, calls, and _LENGTH_PER_STEP of each long value
MAX_LENGTH = 16_000_000  # of the output, and of any string or list on the way
MAX_BITS = 65_536  # of an integer
_LENGTH_PER_STEP = 1000

_SEQUENCES = (str, bytes, list, tuple)
# Filters and methods whose result is as long as a number says.
_PADDERS = {"batch", "slice", "center", "indent", "ljust", "rjust", "zfill", "expandtabs"}
# Filters that do not walk through a range.
_PEEKERS = {"length", "count", "first", "last", "random", "default", "d"}


@dataclass
class _Budget:
    steps: int = MAX_STEPS

    def require(self, steps: int) -> None:
        if steps > self.steps:
            raise OverflowError(
                f"the template takes more than the limit of {MAX_STEPS:,} steps (turns of loops, "
                "and calls); write a long loop in C++"
            )

    def spend(self, steps: int) -> None:
        self.require(steps)
        self.steps -= steps


_budget: contextvars.ContextVar[_Budget] = contextvars.ContextVar("tensorcraft_template_budget")


@contextlib.contextmanager
def fresh_budget() -> Iterator[None]:
    """Goes around each rendering."""
    token = _budget.set(_Budget())
    try:
        yield
    finally:
        _budget.reset(token)


class LimitedEnvironment(SandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.globals["range"] = range  # what counts is how much of one is used
        self.filters = {name: _limited(name, function) for name, function in self.filters.items()}
        self.filters |= {"_counted": _counted, "_checked": _checked}

    def limited_template(self, source: str) -> jinja2.Template:
        return self.from_string(_AddChecks().visit(self.parse(source)).set_environment(self))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return True  # the template is the caller's own

    def call(self, context: Context, function: Any, /, *args: Any, **options: Any) -> Any:
        _budget.get().spend(1)
        if not isinstance(function, jinja2.runtime.Macro | jinja2.Undefined):
            _check_arguments(getattr(function, "__name__", ""), (*args, *options.values()))
            if isinstance(owner := getattr(function, "__self__", None), list):
                _require_length(len(owner))  # which may grow in place
        return _checked(context.call(function, *args, **options))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _require_bits(max(left.bit_length() - 1, 0) * right)
        elif operator == "*":
            for sequence, count in (left, right), (right, left):
                if isinstance(sequence, _SEQUENCES) and isinstance(count, int):
                    _require_length(len(sequence) * count)
        return _checked(self.binop_table[operator](left, right))

    @staticmethod
    def concat(pieces: Iterable[str]) -> str:
        """Jinja joins the output with this, and also that of each macro and block."""
        kept, length = [], 0
        for piece in pieces:
            kept.append(piece)
            _require_length(length := length + len(piece))
        return "".join(kept)


class _AddChecks(NodeTransformer):
    """The sandbox has no hook for loops, nor for the operator ~."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        runs_to_end = nodes.Const(node.find(nodes.Break) is None)
        node.iter = _through("_counted", node.iter, runs_to_end)
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        return _through("_checked", node)


def _through(name: str, node: nodes.Node, *args: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(args), [], None, None, lineno=node.lineno)


@jinja2.pass_context  # or Jinja would try it while compiling
def _counted(context: Context, items: Iterable[Any], runs_to_end: bool) -> Iterator[Any]:
    budget = _budget.get()
    if runs_to_end and isinstance(items, range):
        budget.require(_turns(items))
    for item in items:
        budget.spend(1)
        yield item


def _limited(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def limited(*args: Any, **options: Any) -> Any:
        _check_arguments(name, (*args, *options.values()))
        return _checked(function(*args, **options))

    return limited


def _check_arguments(name: str, arguments: Iterable[Any]) -> None:
    for argument in arguments:
        if isinstance(argument, range) and name not in _PEEKERS:
            _budget.get().spend(_turns(argument))
        elif isinstance(argument, int) and name in _PADDERS:
            _require_length(argument)


def _turns(items: range) -> int:
    return len(items[: MAX_STEPS + 1])  # the whole length may not fit in 64 bits


def _checked(value: Any) -> Any:
    if isinstance(value, int):
        _require_bits(value.bit_length())
    elif isinstance(value, _SEQUENCES) and len(value) >= _LENGTH_PER_STEP:
        _require_length(len(value))
        _budget.get().spend(len(value) // _LENGTH_PER_STEP)
    return value


def _require_length(length: int) -> None:
    if length > MAX_LENGTH:
        raise OverflowError(
            f"the template makes a text or list longer than the limit of {MAX_LENGTH:,}; pass "
            "large data to the kernel as an array"
        )


def _require_bits(bits: int) -> None:
    if bits > MAX_BITS:
        raise OverflowError(f"the template makes an integer beyond the limit of {MAX_BITS:,} bits")
