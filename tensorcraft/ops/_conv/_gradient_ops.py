"""The two operations that conv2d's gradient calls, and their records.

Both take the gradient of the sums, and the call's `x` and `weight`. Of the one whose gradient they
give, they use only the shape and the order in memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...core._builder import PlanBuilder
from ...core._call import call
from ...core._fill import add_zeros
from ...core._op import Op, Request, Result, Work
from ...core._sample import samples_beside
from ...core._select import Tunable, Variant, select
from ...runtime._dtypes import TF32
from ...runtime._operand import Operand
from ._check import Options, check_convolution, infer_convolution, memory_order
from ._config import ConvVersion
from ._input_gradient import add_input_gradient
from ._problem import Convolution
from ._task import VARIANTS, Convolving
from ._weight_direct import WeightDirect, WeightNaive
from ._weight_product import WEIGHT_PRODUCTS

_FREE_WORKSPACE_BYTES = 64 * 10**6  # for the parts of a split sum
_MANY_CHANNELS = 32  # in a group; from here the direct kernel cannot win
_PLAIN = Options(1, 0, 1, 1, None, None, None, None, "auto", None)


def input_gradient(
    grad: Any, x: Any, weight: Any, *, out: Any = None, stream: Any = None, **options: Any
) -> Any:
    """`options` are conv2d's geometry, `precision`, `version` and `config`."""
    inputs = {"grad": grad, "x": x, "weight": weight}
    return call(INPUT_GRADIENT, _PLAIN._replace(**options), inputs, (out,), stream=stream)[0]


def weight_gradient(
    grad: Any, x: Any, weight: Any, *, out: Any = None, stream: Any = None, **options: Any
) -> Any:
    """`options` are as for `input_gradient`."""
    inputs = {"grad": grad, "x": x, "weight": weight}
    return call(WEIGHT_GRADIENT, _PLAIN._replace(**options), inputs, (out,), stream=stream)[0]


@dataclass(frozen=True)
class _Correlating(Convolving):
    """The convolution's filters are to be filled, from its images and its output."""

    variants: ClassVar[tuple[Variant, ...]] = (*WEIGHT_PRODUCTS, WeightDirect(), WeightNaive())

    @property
    def key(self) -> str:
        return f"gradient of the weight of {super().key}"

    @property
    def workspace_limit(self) -> int:
        return super().workspace_limit + _FREE_WORKSPACE_BYTES

    def allowed(self, version: str, config: Any) -> list[Variant]:
        return Tunable.allowed(self, version, config)

    def suits(self, variant: Variant) -> bool:
        return not isinstance(variant, WeightDirect) or self.conv.group_channels < _MANY_CHANNELS


def _like(request: Request, name: str) -> list[Result]:
    array = request.arrays[name]
    return [Result(array.shape, array.dtype, memory_order(array))]


def _checked(builder: PlanBuilder, request: Request, **result: Operand) -> Convolution:
    """The forward call, with `grad` as its output, and the result in its input's place."""
    arrays = dict(request.arrays)
    grad = arrays.pop("grad")
    forward = request._replace(arrays=arrays, outs=[None])
    ((shape, dtype, _),) = infer_convolution(forward)
    if grad.shape != shape:
        raise ValueError(f"grad has shape {grad.shape}, and the convolution's result {shape}")
    if grad.dtype != dtype:
        raise TypeError(f"grad is {grad.dtype} and x is {dtype}; convert them to one dtype")
    return check_convolution(builder, forward._replace(arrays=arrays | result), grad)


def _plan_input(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    conv, options = _checked(builder, request, x=results[0]), request.options
    if conv.images.size:
        add_input_gradient(builder, conv, ConvVersion(options.version).value, options.config)


def _plan_weight(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    conv, options = _checked(builder, request, weight=results[0]), request.options
    if conv.images.size == 0 or conv.filters.size == 0:
        add_zeros(builder, conv.filters)
    else:
        select(builder, _Correlating(conv), ConvVersion(options.version).value, options.config)


def _work(request: Request, results: Sequence[Operand]) -> Work:
    grad, weight = request.arrays["grad"], request.arrays["weight"]
    dtype = TF32 if request.options.precision == "tf32" else weight.dtype
    return Work(2 * grad.size * weight.size // max(weight.shape[0], 1), dtype, skips_elements=True)


INPUT_GRADIENT = Op(
    name="conv2d_input_gradient",
    inputs=("grad", "x", "weight"),
    outputs=("result",),
    options=Options,
    infer=lambda request: _like(request, "x"),
    plan=_plan_input,
    samples=samples_beside(__name__, "input_gradient_samples"),
    variants=VARIANTS,
    work=_work,
)
WEIGHT_GRADIENT = Op(
    name="conv2d_weight_gradient",
    inputs=("grad", "x", "weight"),
    outputs=("result",),
    options=Options,
    infer=lambda request: _like(request, "weight"),
    plan=_plan_weight,
    samples=samples_beside(__name__, "weight_gradient_samples"),
    variants=_Correlating.variants,
    work=_work,
)
