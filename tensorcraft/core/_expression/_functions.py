"""What an expression may call. Each function is defined in kernels/fusion/functions.cuh."""

import enum
import math
from dataclasses import dataclass


class Kind(enum.IntEnum):
    """The type of a value. Mixing two gives the greater."""

    BOOL = 0
    INT = 1
    REAL = 2

    @property
    def cpp(self) -> str:
        """Kernels define Int and Real, as wide as their operands need."""
        return ("bool", "Int", "Real")[self]


@dataclass(frozen=True)
class Function:
    cpp: str
    arguments: int
    least: Kind = Kind.REAL  # arguments are converted to their common kind, and at least to this
    gives_bool: bool = False


ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu", "sigmoid", "tanh")
CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}

_REAL_FUNCTIONS = (
    *("gelu", "gelu_tanh", "silu", "sigmoid", "tanh", "softplus", "erf", "sqrt", "rsqrt"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
)
FUNCTIONS = {
    **{name: Function(name, 1) for name in _REAL_FUNCTIONS},
    **{name: Function(name, 1, Kind.INT) for name in ("relu", "abs", "sign")},
    **{name: Function(name, 1, Kind.INT) for name in ("floor", "ceil", "round")},
    **dict.fromkeys(("min", "minimum"), Function("minimum", 2, Kind.INT)),
    **dict.fromkeys(("max", "maximum"), Function("maximum", 2, Kind.INT)),
    **dict.fromkeys(("clip", "clamp"), Function("clamp", 3, Kind.INT)),
    "leaky_relu": Function("leaky_relu", 2),
    "pow": Function("pow", 2),
    "isnan": Function("is_nan", 1, gives_bool=True),
    "isinf": Function("is_inf", 1, gives_bool=True),
    "where": Function("where", 3, Kind.BOOL),
}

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
    "Lt": Function("less", 2, Kind.INT, gives_bool=True),
    "LtE": Function("less_equal", 2, Kind.INT, gives_bool=True),
    "Gt": Function("greater_than", 2, Kind.INT, gives_bool=True),
    "GtE": Function("greater_equal", 2, Kind.INT, gives_bool=True),
    "Eq": Function("equal", 2, Kind.INT, gives_bool=True),
    "NotEq": Function("not_equal", 2, Kind.INT, gives_bool=True),
    **dict.fromkeys(("And", "BitAnd"), Function("both", 2, Kind.BOOL)),
    **dict.fromkeys(("Or", "BitOr"), Function("either", 2, Kind.BOOL)),
    **dict.fromkeys(("Not", "Invert"), Function("opposite", 1, Kind.BOOL)),
}
