"""Differentiates an expression's tree, in reverse mode and with PyTorch's values at kinks."""

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from ._functions import CONSTANTS, ELEMENT, FUNCTIONS, OPERATORS, Kind
from ._parse import Call, Expression, Node, identifiers

SEED = "result.grad"  # what derivatives call the result's gradient; no operand has such a name

# gelu_tanh(a) is a * sigmoid(_INNER).
_GAIN, _CUBIC = math.sqrt(8 / math.pi), 0.044715
_INNER = f"({_GAIN} * a * (1 + {_CUBIC} * a * a))"
_INNER_SLOPE = f"({_GAIN} * (1 + {3 * _CUBIC} * a * a))"

# For y = function(a, b, c), whose gradient is g: that of each argument, or None for zero. A
# function that is not here is a step. sigmoid(-a) stands for 1 - sigmoid(a), which would cancel.
_RULES: dict[str, Sequence[str | None]] = {
    "add": ("g", "g"),
    "subtract": ("g", "-g"),
    "multiply": ("g * b", "g * a"),
    "divide": ("g / b", "g * -(y / b)"),
    "negate": ("-g",),
    "remainder": ("g", "g * -(a // b)"),
    "pow": (
        "where(b == 0, 0, g * (b * a ** (b - 1)))",
        "where((a == 0) & (real(b) >= 0), 0, g * (y * log(a)))",
    ),
    "where": (None, "where(a, g, 0)", "where(a, 0, g)"),
    "minimum": (
        "where(a > b, 0, g * where(a == b, 0.5, 1))",
        "where(a < b, 0, g * where(a == b, 0.5, 1))",
    ),
    "maximum": (
        "where(a < b, 0, g * where(a == b, 0.5, 1))",
        "where(a > b, 0, g * where(a == b, 0.5, 1))",
    ),
    "clamp": (
        "where(b <= a <= c, g, 0)",
        "where(a < b < c, g, 0)",
        "where((a > c) | (b > c), g, 0)",
    ),
    "abs": ("g * sign(a)",),
    "real": ("g",),
    "conj": ("g",),
    "relu": ("where(a <= 0, 0, g)",),
    "leaky_relu": ("g * where(a > 0, 1, b)", "where(a > 0, 0, g * a)"),
    "sigmoid": ("g * (y * sigmoid(-a))",),
    "silu": ("g * (sigmoid(a) * (1 + a * sigmoid(-a)))",),
    "tanh": ("g * (4 * sigmoid(2 * a) * sigmoid(-2 * a))",),
    "gelu": (f"g * (0.5 + 0.5 * erf(a * {0.5**0.5}) + a * exp(-0.5 * a * a) * {math.tau**-0.5})",),
    "gelu_tanh": (f"g * (sigmoid({_INNER}) * (1 + sigmoid(-{_INNER}) * a * {_INNER_SLOPE}))",),
    "softplus": ("g * sigmoid(a)",),
    "erf": (f"g * ({2 / math.sqrt(math.pi)} * exp(-a * a))",),
    "sqrt": ("g / (2 * y)",),
    "rsqrt": ("g * (-0.5 * y ** 3)",),
    "exp": ("g * y",),
    "exp2": (f"g * (y * {math.log(2)})",),
    "expm1": ("g * exp(a)",),
    "log": ("g / a",),
    "log2": (f"g / (a * {math.log(2)})",),
    "log10": (f"g / (a * {math.log(10)})",),
    "log1p": ("g / (1 + a)",),
    "sin": ("g * cos(a)",),
    "cos": ("g * -sin(a)",),
    "tan": ("g * (1 + y * y)",),
    "sinh": ("g * cosh(a)",),
    "cosh": ("g * sinh(a)",),
    "atan2": (
        "where(hypot(a, b) == 0, 0, g * (b / hypot(a, b) / hypot(a, b)))",
        "where(hypot(a, b) == 0, 0, g * -(a / hypot(a, b) / hypot(a, b)))",
    ),
    "hypot": ("g * (a / y)", "g * (b / y)"),
}

# Among complex numbers, the conjugates of the gradients travel down the tree. Those obey the rules
# above wherever a function is holomorphic. Of a real value's gradient only the real part counts.
_COMPLEX_RULES = _RULES | {
    "abs": ("real(g) * conj(sign(a))",),
    "real": ("real(g)",),
    "imag": ("real(g) * -1j",),
    "conj": ("conj(g)",),
    "angle": ("where(a == 0, 0, real(g) * -1j / a)",),
    "sign": ("where(a == 0, 0, (g - conj(y * y * g)) / (2 * abs(a)))",),
    "make_complex": ("real(g)", "-imag(g)"),
}


def derivatives(
    text: str, wanted: Collection[str], given: Collection[str] = (), is_complex: bool = False
) -> dict[str, Node]:
    """The gradients of the `wanted` operands, as trees over the operands and SEED.

    They share their nodes. Of a real operand's gradient, the caller takes the real part.
    given: the other operands, which matter only if one has the name of a constant.
    is_complex: some operand is complex.
    """
    named = (x for x in identifiers(text) if x not in CONSTANTS or x in wanted or x in given)
    return gradients_in(Expression(text, tuple(named)).tree, wanted, is_complex)


def gradients_in(tree: Node, wanted: Collection[str], is_complex: bool = False) -> dict[str, Node]:
    """`derivatives`, for an expression that has been parsed."""
    is_complex = is_complex or any(map(_makes_complex, _bottom_up(tree, set())))

    def conjugated(node: Node) -> Node:
        return Call(FUNCTIONS["conj"], (node,)) if is_complex else node

    terms = _terms(tree, conjugated(SEED), _COMPLEX_RULES if is_complex else _RULES)
    return {name: conjugated(_sum(terms[name])) if name in terms else 0.0 for name in wanted}


def element_gradients(tree: Node, wanted: Collection[str]) -> list[tuple[Call, Node]]:
    """Each indexing of a `wanted` array that a real result depends on, with its gradient."""
    return [
        (node, _sum(terms))
        for node, terms in _terms(tree, SEED, _RULES).items()
        if isinstance(node, Call) and node.function == ELEMENT and node.arguments[0] in wanted
    ]


def _terms(
    tree: Node, seed: Node, rules: Mapping[str, Sequence[str | None]]
) -> dict[Node, list[Node]]:
    """What each node's gradient is the sum of."""
    terms: dict[Node, list[Node]] = {tree: [seed]}
    for node in reversed(list(_bottom_up(tree, set()))):
        if isinstance(node, Call) and node in terms:
            known = {"g": _sum(terms[node]), "y": node, **dict(zip("abc", node.arguments))}
            for argument, rule in zip(node.arguments, _rules_for(node, rules)):
                if rule is not None:
                    terms.setdefault(argument, []).append(_bound(_tree_of(rule), known))
    return terms


@functools.lru_cache(maxsize=1024)
def names_read(text: str, wanted: tuple[str, ...]) -> tuple[str, ...]:
    """The operands that those gradients may need, whatever their dtypes."""
    trees = derivatives(text, wanted, CONSTANTS, is_complex=True).values()
    return tuple(sorted(names_in_trees(trees) - {SEED}))


def names_in_trees(trees: Collection[Node]) -> set[str]:
    seen: set[Call] = set()
    return {x for tree in trees for x in _bottom_up(tree, seen) if isinstance(x, str)}


def _rules_for(node: Call, rules: Mapping[str, Sequence[str | None]]) -> Sequence[str | None]:
    exponent = node.arguments[-1]
    if node.function == FUNCTIONS["pow"] and type(exponent) is int:  # it stays a repeated product
        return [f"g * ({exponent} * a ** {exponent - 1})" if exponent else None]
    return rules.get(node.function.cpp, ())


def _bottom_up(node: Node, seen: set[Call]) -> Iterator[Node]:
    """Each call comes once, after its arguments."""
    if isinstance(node, Call):
        if node in seen:
            return
        seen.add(node)
        for argument in node.arguments:
            yield from _bottom_up(argument, seen)
    yield node


def _makes_complex(node: Node) -> bool:
    is_call = isinstance(node, Call) and node.function.gives == Kind.COMPLEX
    return is_call or isinstance(node, complex)


def _tree_of(rule: str) -> Node:
    return Expression(rule, ("g", "y", "a", "b", "c")).tree


def _bound(node: Node, known: Mapping[str, Node]) -> Node:
    if isinstance(node, Call):
        return Call(node.function, tuple(_bound(argument, known) for argument in node.arguments))
    return known[node] if isinstance(node, str) else node


def _sum(terms: Sequence[Node]) -> Node:
    """Halving keeps the tree shallow."""
    half = len(terms) // 2
    return Call(OPERATORS["Add"], (_sum(terms[:half]), _sum(terms[half:]))) if half else terms[0]
