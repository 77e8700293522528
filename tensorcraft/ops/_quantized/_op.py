"""The record of a product whose second operand is a QuantizedWeight, and its gradient."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...core._autocast import narrowed
from ...core._builder import PlanBuilder, ceil_div
from ...core._call import call
from ...core._fusion import Output
from ...core._op import (
    KEPT,
    Array,
    Autocast,
    AxisRoles,
    Call,
    DTypeLike,
    Gradient,
    Op,
    Request,
    Result,
    Saved,
    Work,
    along_last_axes,
)
from ...core._sample import samples_beside
from ...core._select import Variant
from ...core._structs import axes, matrix
from ...core._task import task_kernel
from ...runtime import _dtypes as dt
from ...runtime._errors import ConfigError
from ...runtime._operand import Operand
from ...runtime._plan import Address
from .._elementwise._evaluate import converted, wide
from .._epilogue_gradient import fused_names, through_epilogue, with_kept
from .._gemm import _check
from .._gemm._config import GemmConfig, GemmVersion
from .._gemm._pack import aligned_scratch
from .._gemm._planner import Product, plan_problem
from .._gemm._problem import Problem, Side
from .._gemm._reduce import reduce_parts
from .._gemm._variants import RungVariant
from .._reduce._sums import sum_terms, sum_to
from ._format import checked_data, checked_order, parsed
from ._rungs import (
    QuantizedDoubleBuffer,
    QuantizedMma,
    QuantizedSide,
    QuantizedTensorCore,
    QuantizedWgmma,
    weight_of,
)
from ._sliced_rung import SlicedK
from ._weight import QuantizedWeight

_THREADS = 256
_REORDERED_ROWS = 4  # for each thread
_SCALES = ("scale_a", "scale_b")


class Options(NamedTuple):
    """gemm's, so that one public function serves both records."""

    form: str
    activation: str | None
    epilogue: str | None
    out_dtype: DTypeLike | None
    precision: str | None
    saturate: bool
    weight: str  # its Form, in the place of `packing`
    bit_op: str | None
    version: str
    config: GemmConfig | None


def split_quantized(a: Any, b: Any) -> tuple[str, dict[str, Any]]:
    """What the planner needs to know about the weight, and the call's first inputs."""
    if type(a) is QuantizedWeight:
        raise TypeError(
            "the first operand is a QuantizedWeight, which can only be the second; use "
            "tc.linear(x, weight), or weight.dequantize()"
        )
    return b._form, {"a": a, **b._inputs("b")}


class _Variant(RungVariant):
    def choices_for(self, problem: Problem, device: Any, given: dict[str, Any]) -> Any:
        if given.get("swap_operands") is False:
            raise ConfigError(
                "swap_operands is False, but block_m must run along the quantized weight; leave "
                "swap_operands out"
            )
        choices = super().choices_for(problem, device, {**given, "swap_operands": True})
        # Each rung is meant for what the ones before it leave, whatever their estimates.
        return [choice._replace(settles=not given) for choice in choices]


VARIANTS = tuple(
    _Variant(rung())
    for rung in (SlicedK, QuantizedWgmma, QuantizedMma, QuantizedTensorCore, QuantizedDoubleBuffer)
)


@dataclass(frozen=True)
class _QuantizedProduct(Product):
    few_tokens: int  # the most for sliced_k

    @property
    def variants(self) -> Sequence[Variant]:
        return VARIANTS

    def suits(self, variant: Variant) -> bool:
        return variant.name != SlicedK.version or self.problem.m <= self.few_tokens

    @property
    def key(self) -> str:
        weight = weight_of(self.problem)
        kind, group, scale = weight.format
        return f"{super().key} {kind}/{group}/{scale}" + "/transposed" * weight.transposed

    def _has_menu(self, sizes: tuple[int, ...]) -> bool:
        return False  # its rungs have few presets


def _as_dense(request: Request) -> Request:
    """With a stand-in for the weight, in x's dtype."""
    x, data, form = request.arrays["a"], request.arrays["b"], parsed(request.options.weight)
    if len(form.shape) != 2:
        raise ValueError(
            f"the weight has shape {form.shape}, but a product takes one matrix; pass an expert's, "
            "weight[i], or use tc.grouped_gemm"
        )
    if x.dtype not in dt.FLOATS:
        raise TypeError(f"x is {x.dtype}; a quantized weight takes one of {dt.names(dt.FLOATS)}")
    if request.options.precision is not None:
        raise TypeError(f"precision is {request.options.precision!r}, but the weight is quantized")
    arrays = {**request.arrays, "b": Operand.contiguous(data.buffer, form.shape, x.dtype)}
    options = _check.Options(*request.options)._replace(packing=None)
    return request._replace(arrays=arrays, options=options)


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    options, form = request.options, parsed(request.options.weight)
    data = checked_data(builder, request.arrays["b"], form)
    order = checked_order(builder, request.arrays.get("order"), form)
    dense = _as_dense(request._replace(arrays={**request.arrays, "b": data}))
    problem = _check.check_product(builder, dense, *results).simplified()
    transposed = options.form != "linear"
    weight = QuantizedSide(problem.b.values, format=form.format, transposed=transposed)
    problem = replace(problem, b=weight)
    few_tokens = 16 if builder.device.features.has_wgmma else 32

    def multiply(problem: Problem) -> None:
        version = GemmVersion(options.version)
        plan_problem(builder, _QuantizedProduct(problem, few_tokens), version, options.config)

    x, out = problem.a.values, problem.out
    if not (order and out.size and problem.k):
        multiply(problem)
    elif transposed:
        stored, sums = (builder.scratch(out.shape, problem.output.sums) for _ in range(2))
        multiply(replace(problem, output=Output(stored, stored.dtype)))
        reorder(builder, sums, stored, order, back=True)
        reduce_parts(builder, sums.with_axis(0), problem.output)
        builder.open_choice = None  # tuning would leave the last two out
    else:
        stored = aligned_scratch(builder, x.shape, x.dtype)
        reorder(builder, stored, x, order, back=False)
        multiply(replace(problem, a=Side(stored.broadcast_to(x.shape, "x"))))


def reorder(
    builder: PlanBuilder, target: Operand, source: Operand, order: Operand, back: bool
) -> None:
    if source.ndim == 2:
        source, target = source.with_axis(0), target.with_axis(0)
    *batches, rows, columns = source.shape
    count = source.size // rows * ceil_div(rows, _REORDERED_ROWS)
    task = {
        "source": matrix(source),
        "target": matrix(target),
        "order": Address.of(order),
        "batches": axes(batches),
        "count": count,
        "rows": rows,
        "columns": columns,
    }
    constants = {"kRank": len(batches), "kRows": _REORDERED_ROWS, "kBack": back}
    kernel = task_kernel("quantized", "reorder", {"Element": source.dtype.cpp}, **constants)
    builder.launch(kernel, ceil_div(count, _THREADS), _THREADS, [task])


def _inputs(whole: Call) -> Collection[str]:
    is_plain = not Options(*whole.options).saturate
    for name in _SCALES:
        is_plain = is_plain and name not in whole.inputs and name not in whole.numbers
    return [name for name in whole.inputs if name not in ("b", "order")] if is_plain else ()


def _keeps(options: Options, needs: Collection[str]) -> Collection[str]:
    fused = fused_names(options, needs)
    return ("b", "order", *fused, *(("a", "c", "bias") if KEPT in fused else ()))


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    options, numbers, arrays, shapes, dtypes, needs = saved

    def product(form: str, given: Mapping[str, Array], scaling: Sequence[str], dtype: Any) -> Array:
        inputs = {name: given[name] for name in ("a", "b", "order", "c", "bias") if name in given}
        plain = (form, None, None, dtype, None, False, options.weight, None, "auto", None)
        factors = {name: numbers[name] for name in scaling if name in numbers}
        return call(QUANTIZED_LINEAR, plain, inputs, (None,), factors)[0]

    if KEPT not in arrays and KEPT in fused_names(options, needs):  # it was traced with no gradient
        kept = product(options.form, arrays, ("beta", "alpha"), wide(arrays["a"]))
        saved = saved._replace(arrays={**arrays, KEPT: kept})
    g, found = through_epilogue(saved, grads[0], dtypes["a"])
    if "a" in needs:
        weight = {name: arrays[name] for name in ("b", "order") if name in arrays}
        other = "matmul" if options.form == "linear" else "linear"
        found["a"] = product(other, {"a": converted(g, dtypes["a"]), **weight}, ("alpha",), None)
    if "c" in needs:
        beta = numbers.get("beta", 0)
        found["c"] = sum_terms("g * beta", g.shape, shapes["c"], dtypes["c"], g=g, beta=beta)
    if "bias" in needs:
        found["bias"] = sum_to(g, shapes["bias"], dtypes["bias"])
    return found


def _autocast(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    return narrowed(dtypes, ("a",), target)


def _axes(ndims: Mapping[str, int], _: Options) -> dict[str, AxisRoles] | None:
    if any(name in ndims for name in _SCALES):
        return None
    roles = {name: along_last_axes(ndim, ndims["a"]) for name, ndim in ndims.items()}
    roles["a"] = (*range(ndims["a"] - 1), None)
    return roles | {name: (None,) * ndims[name] for name in ("b", "order") if name in ndims}


def _work(request: Request, results: Sequence[Operand]) -> Work:
    x = request.arrays["a"]
    return Work(2 * results[0].size * x.shape[-1], x.dtype)


def _infer(request: Request) -> list[Result]:
    return _check.infer_product(_as_dense(request))


QUANTIZED_LINEAR = Op(
    name="quantized_linear",
    inputs=("a", "b", "order", "c", "bias", *_SCALES),
    outputs=("result", KEPT),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "quantized_linear"),
    variants=VARIANTS,
    gradient=Gradient(_inputs, _keeps, _backward, with_kept),
    autocast=Autocast(_autocast),
    axes=_axes,
    work=_work,
    can_be_invariant=True,
)
