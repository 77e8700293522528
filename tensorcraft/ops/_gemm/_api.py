"""The public matrix products. They only sort their arguments; the planner checks them, once."""

from collections.abc import Callable
from typing import Any

from ...core._call import call
from ...core._expression._operands import as_number
from ...core._op import Op
from ...runtime._libraries import is_array
from ...runtime._plan import Number
from .._epilogue import Epilogue
from .._pruned._matrix import PrunedMatrix
from .._pruned._op import PRUNED_GEMM, split_pruned
from .._quantized._op import QUANTIZED_LINEAR, split_quantized
from .._quantized._weight import QuantizedWeight
from .._scaling import add_scaling
from ._config import GemmConfig, GemmVersion
from ._op import GEMM
from ._packed import Packed, packing_of

# PyTorch 2.6's compiler cannot trace a frozenset.
_COMPRESSED = (Packed, PrunedMatrix, QuantizedWeight)


def _product(form: str) -> Callable[..., Any]:
    """The three forms share all their options, and differ only in how they read the shapes."""

    def gemm(
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: complex = 1.0,
        beta: complex | None = None,
        bias: Any = None,
        activation: str | None = None,
        epilogue: Epilogue | None = None,
        scale_a: Any = None,
        scale_b: Any = None,
        out_dtype: Any = None,
        precision: str | None = None,
        saturate: bool = False,
        bit_op: str | None = None,
        version: GemmVersion | str = "auto",
        config: GemmConfig | None = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """`activation(alpha * a @ b + beta * c + bias)`, in one pass over the result.

        Leading axes are batches, and broadcast; `c` and `bias` broadcast against the result. The
        result is an array of the operands' library: `out` if given, which may be `c`. One of `a`
        and `b` may be a matrix from `prune`, or `b` one from `quantize_weight`.

        activation: "relu", "gelu", "gelu_tanh", "silu", "sigmoid" or "tanh".
        epilogue: your own expression, in place of alpha, c, bias and activation.
        scale_a, scale_b: real value = stored value x scale; see `quantize`.
        out_dtype: by default `out`'s, else the operands' (bfloat16 for fp8, int32 for integers).
        precision: "tf32" lets float32 operands be rounded to 10 mantissa bits. "emulated"
            multiplies float64 on int8 tensor cores, as accurately. Both take complex operands too.
        saturate: clamp to the result's finite range, and turn NaN into 0.
        bit_op: "xor" or "and", for operands packed as bits; see `pack`.
        version, config: a rung of the ladder, and its tiles.
        stream: a CuPy or PyTorch stream, or a handle; by default the library's current one.
        """
        op, packing, inputs = GEMM, None, {"a": a, "b": b}
        if type(a) in _COMPRESSED or type(b) in _COMPRESSED:
            op, packing, inputs = _unwrap(a, b)
        numbers: dict[str, Number] = {}
        if c is not None or beta is not None or type(alpha) is not float or alpha != 1.0:
            add_scaling(inputs, numbers, alpha, beta, c)
        if bias is not None:
            inputs["bias"] = bias
        expression = None
        if epilogue is not None:
            if not isinstance(epilogue, Epilogue):
                raise TypeError(f"epilogue is a {type(epilogue).__name__}; pass a tc.Epilogue")
            expression = epilogue._expression.text
            inputs.update(epilogue._arrays)
            numbers.update(epilogue._numbers)
        if scale_a is not None or scale_b is not None:
            _add_scales(inputs, numbers, scale_a=scale_a, scale_b=scale_b)

        options = (
            form,
            activation,
            expression,
            out_dtype,
            precision,
            saturate,
            packing,
            bit_op,
            version,
            config,
        )
        return call(op, options, inputs, (out,), numbers, stream)[0]

    gemm.__qualname__ = "gemm"  # so that it pickles by name
    return gemm


def _unwrap(a: Any, b: Any) -> tuple[Op, Any, dict[str, Any]]:
    """The record for compressed operands, what it needs to know about them, and their arrays."""
    if type(b) is QuantizedWeight or type(a) is QuantizedWeight:
        return QUANTIZED_LINEAR, *split_quantized(a, b)
    if type(a) is PrunedMatrix or type(b) is PrunedMatrix:
        pruning, a, b = split_pruned(a, b)
        return PRUNED_GEMM, pruning, {"a": a, "b": b}
    return GEMM, packing_of(a, b), {"a": a.data, "b": b.data}


def _add_scales(inputs: dict[str, Any], numbers: dict[str, Number], **scales: Any) -> None:
    for name, scale in scales.items():
        if is_array(scale):
            inputs[name] = scale
        elif scale is not None:
            numbers[name] = float(as_number(scale, name))


gemm = _product("gemm")
_matmul = _product("matmul")
_linear = _product("linear")


def matmul(a: Any, b: Any, **options: Any) -> Any:
    """`a @ b` by NumPy's rules: a 1-D operand is a vector. Takes `gemm`'s keyword options."""
    return _matmul(a, b, **options)


def linear(
    x: Any, weight: Any, bias: Any = None, *, activation: str | None = None, **options: Any
) -> Any:
    """`activation(x @ weight.T + bias)`, with `weight` of shape (out, in).

    `weight` is dense, from `prune`, or a `QuantizedWeight`. Takes `gemm`'s other keyword options.
    `scale_b` is laid out like `weight`.
    """
    return _linear(x, weight, bias=bias, activation=activation, **options)


def fused_gemm_bias_act(
    a: Any, b: Any, bias: Any = None, activation: str | None = "relu", **options: Any
) -> Any:
    """`activation(a @ b + bias)` in one launch. Takes `gemm`'s other keyword options."""
    return gemm(a, b, bias=bias, activation=activation, **options)
