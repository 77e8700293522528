"""The gradients of the named elementwise operations, as expressions. `g` is the result's."""

import math

# gelu_tanh(x) is x * sigmoid(_INNER).
_GAIN, _CUBIC = math.sqrt(8 / math.pi), 0.044715
_INNER = f"({_GAIN} * x * (1 + {_CUBIC} * x * x))"
_INNER_SLOPE = f"({_GAIN} * (1 + {3 * _CUBIC} * x * x))"

# sigmoid(-x) stands for 1 - sigmoid(x), which would cancel.
ACTIVATIONS = {
    "relu": "where(x <= 0, 0, g)",
    "silu": "g * sigmoid(x) * (1 + x * sigmoid(-x))",
    "sigmoid": "g * sigmoid(x) * sigmoid(-x)",
    "tanh": "g * (4 * sigmoid(2 * x) * sigmoid(-2 * x))",
    "gelu": f"g * (0.5 + 0.5 * erf(x * {0.5**0.5}) + x * exp(-0.5 * x * x) * {math.tau**-0.5})",
    "gelu_tanh": f"g * sigmoid({_INNER}) * (1 + sigmoid(-{_INNER}) * x * {_INNER_SLOPE})",
}

# By the operation's expression, then by operand.
DERIVATIVES = {
    **{f"{name}(x)": {"x": derivative} for name, derivative in ACTIVATIONS.items()},
    "a + b": {"a": "g", "b": "g"},
    "a - b": {"a": "g", "b": "-g"},
    "a * b": {"a": "g * b", "b": "g * a"},
    "a / b": {"a": "g / b", "b": "-g * (a / b / b)"},
    "leaky_relu(x, slope)": {"x": "where(x > 0, g, g * slope)", "slope": "where(x > 0, 0, g * x)"},
    "silu(gate) * up": {
        "gate": "g * up * sigmoid(gate) * (1 + gate * sigmoid(-gate))",
        "up": "g * silu(gate)",
    },
}
