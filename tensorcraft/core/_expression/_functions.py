"""What an expression may call. Each function is defined in kernels/fusion/."""

import enum
import math
from dataclasses import dataclass


class Kind(enum.IntEnum):
    """The type of a value. Mixing two gives the greater."""

    BOOL = 0
    INT = 1
    REAL = 2
    COMPLEX = 3

    @property
    def cpp(self) -> str:
        """Kernels define Int and Real, as wide as their operands need."""
        return ("bool", "Int", "Real", "Complex<Real>")[self]


@dataclass(frozen=True)
class Function:
    cpp: str
    arguments: int
    least: Kind = Kind.REAL  # arguments are converted to their common kind, and at least to this
    gives: Kind | None = None  # by default, that common kind

    @property
    def takes_complex(self) -> bool:
        return self.cpp in _OF_COMPLEX

    def result_kind(self, kind: Kind) -> Kind:
        if self.gives is not None:
            return self.gives
        return min(kind, Kind.REAL) if self.cpp in _PARTS else kind


_PARTS = ("real", "imag", "abs", "angle")
_OF_COMPLEX = (
    *_PARTS,
    *("add", "subtract", "multiply", "divide", "negate", "pow", "conj", "sign", "round"),
    *("equal", "not_equal", "is_nan", "is_inf", "where", "opposite", "sqrt", "rsqrt", "sigmoid"),
    *("exp", "log", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh"),
)


ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
# Of one argument, in tc.reduce. They are defined in kernels/reduce/states.cuh.
REDUCTIONS = (
    *("sum", "mean", "prod", "var", "max", "min", "argmax", "argmin"),
    *("any", "all", "logsumexp"),
)
CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}

_REAL_FUNCTIONS = (
    *("gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "softplus", "erf", "sqrt", "rsqrt"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
    *("sinh", "cosh", "angle"),
)
FUNCTIONS = {
    **{name: Function(name, 1) for name in _REAL_FUNCTIONS},
    **{name: Function(name, 1, Kind.INT) for name in ("relu", "abs", "sign")},
    **{name: Function(name, 1, Kind.INT) for name in ("floor", "ceil", "round", "real", "imag")},
    **dict.fromkeys(("min", "minimum"), Function("minimum", 2, Kind.INT)),
    **dict.fromkeys(("max", "maximum"), Function("maximum", 2, Kind.INT)),
    **dict.fromkeys(("clip", "clamp"), Function("clamp", 3, Kind.INT)),
    **dict.fromkeys(("conj", "conjugate"), Function("conj", 1, Kind.INT)),
    **{name: Function(name, 2) for name in ("leaky_relu", "pow", "atan2", "hypot")},
    "complex": Function("make_complex", 2, gives=Kind.COMPLEX),
    "isnan": Function("is_nan", 1, gives=Kind.BOOL),
    "isinf": Function("is_inf", 1, gives=Kind.BOOL),
    "where": Function("where", 3, Kind.BOOL),
}

# Of an array's name and its indices. They are defined in kernels/attention/expression.cuh.
ELEMENT, PLACE = Function("element", 1), Function("place", 1, gives=Kind.INT)

# By the name of the operator's class in Python's ast module.
OPERATORS = {
    "Add": Function("add", 2, Kind.INT),
    "Sub": Function("subtract", 2, Kind.INT),
    "Mult": Function("multiply", 2, Kind.INT),
    "Div": Function("divide", 2),
    "FloorDiv": Function("floor_divide", 2, Kind.INT),
    "Mod": Function("remainder", 2, Kind.INT),
    "Pow": FUNCTIONS["pow"],
    "USub": Function("negate", 1, Kind.INT),
    "Lt": Function("less", 2, Kind.INT, gives=Kind.BOOL),
    "LtE": Function("less_equal", 2, Kind.INT, gives=Kind.BOOL),
    "Gt": Function("greater_than", 2, Kind.INT, gives=Kind.BOOL),
    "GtE": Function("greater_equal", 2, Kind.INT, gives=Kind.BOOL),
    "Eq": Function("equal", 2, Kind.INT, gives=Kind.BOOL),
    "NotEq": Function("not_equal", 2, Kind.INT, gives=Kind.BOOL),
    **dict.fromkeys(("And", "BitAnd"), Function("both", 2, Kind.BOOL)),
    **dict.fromkeys(("Or", "BitOr"), Function("either", 2, Kind.BOOL)),
    **dict.fromkeys(("Not", "Invert"), Function("opposite", 1, Kind.BOOL)),
}
