"""tc.grouped_gemm, its record and its gradient."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core._autocast import narrowed
from ...core._builder import PlanBuilder
from ...core._call import NO_NUMBERS, call
from ...core._fill import add_zeros
from ...core._memory_order import order_like
from ...core._op import Array, Autocast, Gradient, Op, Request, Result, Saved, Work
from ...core._require import require_indices, require_one_float
from ...core._sample import samples_beside
from ...core._select import select
from ...runtime._operand import Operand
from ._check import require_countable, require_sizes
from ._config import GroupedConfig
from ._groups import Groups, read_starts
from ._hopper import Hopper
from ._invariant import invariant_choice
from ._problem import Grouped, Method, Product
from ._quantized_rungs import OF_QUANTIZED
from ._rungs import ALONG_K, OF_ROWS
from ._weights import as_dense, checked_weights, joined_weight, split_weight

VARIANTS = (Hopper(), *OF_ROWS)
QUANTIZED_VARIANTS = (Hopper(), *OF_QUANTIZED)
_AXES = {"a": "rows, K", "b": "groups, K, N", "starts": "groups + 1", "grad": "rows, N"}


def grouped_gemm(
    a: Any,
    b: Any,
    starts: Any,
    *,
    version: str = "auto",
    config: GroupedConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Rows `starts[g]:starts[g + 1]` of `a` times `b[g]`, for each group g.

    `a` is (rows, K), `b` (groups, K, N) and the result (rows, N). Rows in no group are zeros.

    b: may be a `QuantizedWeight`. For one of shape (groups, N, K), pass `weight.swapaxes(1, 2)`.
    starts: groups + 1 integers, int32 or int64. They are read on the device, where each is clamped
        to the rows and raised to the one before it.
    version: "wgmma", "mma", "tensor_core" or "double_buffer".
    """
    form, is_swapped, weights = split_weight(b, "b")
    inputs, options = {"a": a, **weights, "starts": starts}, (version, config, form, is_swapped)
    return call(GROUPED_GEMM, options, inputs, (out,), NO_NUMBERS, stream)[0]


def weight_gradient(
    grad: Any,
    a: Any,
    b: Any,
    starts: Any,
    *,
    version: str = "auto",
    config: GroupedConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """The gradient of `b`, of which it uses only the shape and the order in memory."""
    inputs = {"grad": grad, "a": a, "b": b, "starts": starts}
    return call(WEIGHT_GRADIENT, (version, config), inputs, (out,), NO_NUMBERS, stream)[0]


class Options(NamedTuple):
    version: str
    config: GroupedConfig | None
    form: str | None  # of a quantized `b`
    is_swapped: bool


class WeightOptions(NamedTuple):
    version: str
    config: GroupedConfig | None


def _dense_arrays(request: Request) -> dict[str, Operand]:
    arrays, options = request.arrays, request.options
    b = as_dense(arrays["b"], options.form, arrays["a"].dtype, options.is_swapped)
    return {"a": arrays["a"], "b": b, "starts": arrays["starts"]}


def _infer(request: Request) -> list[Result]:
    sizes = require_sizes(_dense_arrays(request), _AXES)
    return [Result((sizes["rows"], sizes["N"]), request.arrays["a"].dtype)]


def _infer_weight(request: Request) -> list[Result]:
    require_sizes(request.arrays, _AXES)
    return [like_weight(request.arrays["b"])]


def like_weight(b: Operand) -> Result:
    """Its gradient: matrices one after another, each transposed if its own are."""
    is_transposed = order_like([b.view(b.shape[1:], b.strides[1:])]) == [1, 0]
    return Result(b.shape, b.dtype, (0, 2, 1) if is_transposed else None)


def _checked(arrays: Mapping[str, Operand]) -> tuple[Operand, Operand, Operand]:
    a, b, starts = (arrays[name] for name in ("a", "b", "starts"))
    require_one_float({name: x for name, x in arrays.items() if name != "starts"})
    require_indices(starts, "starts")
    if starts.size != b.shape[0] + 1:
        raise ValueError(
            f"starts has {starts.size} elements, and b has {b.shape[0]} groups; pass "
            f"{b.shape[0] + 1}: the row at which each group starts, and then the last one's end"
        )
    require_countable(a.shape[0], "rows")
    require_countable(b.shape[0], "groups")
    return a, b, starts


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    (a, _, starts), (out,) = _checked(_dense_arrays(request)), results
    version, config, form, is_swapped = request.options
    b = checked_weights(builder, request.arrays, "b", form, a.dtype, is_swapped)
    product, rows, count = Product(a, b.transposed(), out), a.shape[0], b.shape[0]

    def steps(builder: PlanBuilder, method: Method) -> None:
        groups = method.tiled(builder, Groups.of(builder, count), rows)
        read_starts(builder, starts, a, groups, out)
        method.multiply(builder, product, groups, 0)

    variants = QUANTIZED_VARIANTS if form else VARIANTS
    problem = Grouped("grouped_gemm", variants, a.dtype, rows, count, (product.shape,), steps)
    if not a.size or not b.size:
        problem.allowed(version, config)
        return add_zeros(builder, out)
    select(builder, problem, version, config, invariant_choice)


def _plan_weight(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    (a, b, starts), (out,) = _checked(request.arrays), results
    if not a.size or not b.size:
        return add_zeros(builder, out)
    groups = Groups.of(builder, b.shape[0])
    read_starts(builder, starts, a, groups)
    product = Product(a, out.transposed(), request.arrays["grad"])
    add_weight_gradient(builder, product, groups, *request.options)


def add_weight_gradient(
    builder: PlanBuilder,
    product: Product,
    groups: Groups,
    version: str = "auto",
    config: GroupedConfig | None = None,
) -> None:
    """Fills the product's `b` with its gradient. Its `out` has the result's."""
    if not product.shape.is_k_major:  # kernels store best along rows
        product = Product(product.out, product.b.transposed(), product.a)

    def steps(builder: PlanBuilder, method: Method) -> None:
        method.multiply(builder, product, groups, 0)

    a, name = product.a, WEIGHT_GRADIENT.name
    problem = Grouped(name, ALONG_K, a.dtype, a.shape[0], groups.number, (product.shape,), steps)
    select(builder, problem, version, config)


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    arrays, found = saved.arrays, {}
    if "a" in saved.needs:
        b = joined_weight(arrays, "b", saved.options.form)
        turned = b if saved.options.is_swapped else b.swapaxes(1, 2)
        found["a"] = grouped_gemm(grads[0], turned, arrays["starts"])
    if "b" in saved.needs:
        found["b"] = weight_gradient(grads[0], arrays["a"], arrays["b"], arrays["starts"])
    return found


def _autocast(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    return narrowed(dtypes, ("a",) if dtypes["b"] == "uint8" else ("a", "b"), target)


def _work(request: Request, results: Sequence[Operand]) -> Work:
    a = request.arrays["a"]  # both records' results end in the axis N
    return Work(2 * a.size * results[0].shape[-1], a.dtype, skips_elements=True)


GROUPED_GEMM = Op(
    name="grouped_gemm",
    inputs=("a", "b", "starts", "b_order"),
    outputs=("result",),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__),
    variants=VARIANTS,
    gradient=Gradient(
        lambda _: ("a", "b"),
        lambda _, needs: ("b", "b_order", "starts", *(["a"] if "b" in needs else [])),
        _backward,
    ),
    autocast=Autocast(_autocast),
    work=_work,
    can_be_invariant=True,
)
WEIGHT_GRADIENT = Op(
    name="grouped_gemm_weight_gradient",
    inputs=("grad", "a", "b", "starts"),
    outputs=("result",),
    options=WeightOptions,
    infer=_infer_weight,
    plan=_plan_weight,
    samples=samples_beside(__name__, "weight_gradient_samples"),
    variants=ALONG_K,
    work=_work,
)
