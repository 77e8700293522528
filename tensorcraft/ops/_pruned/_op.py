"""The record of a product of which one operand is a PrunedMatrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._op import Op, Request, Result
from ...core._sample import samples_beside
from ...core._select import Variant
from ...runtime._errors import ConfigError
from ...runtime._operand import Operand
from .._gemm._check import Options, check_product, infer_product
from .._gemm._config import GemmConfig, GemmVersion
from .._gemm._op import GEMM
from .._gemm._packed import Packed
from .._gemm._planner import Product, plan_problem
from ._format import Form, as_matrix, checked_data, dtype_of, expand_into
from ._matrix import PrunedMatrix, form_of
from ._rungs import VARIANTS, PrunedSide


class Pruning(NamedTuple):
    """Takes the place of Options.packing."""

    operand: str  # "a" or "b"
    form: Form


def split_pruned(a: Any, b: Any) -> tuple[Pruning, Any, Any]:
    """What the planner needs to know about the pruned operand, and the two arrays."""
    if isinstance(a, (PrunedMatrix, Packed)) and isinstance(b, (PrunedMatrix, Packed)):
        raise TypeError(
            f"a is a {type(a).__name__} and b is a {type(b).__name__}, but a PrunedMatrix needs a "
            "dense partner; expand one with to_dense() or tc.unpack"
        )
    if isinstance(a, PrunedMatrix):
        return Pruning("a", form_of(a)), a.data, b
    return Pruning("b", form_of(b)), a, b.data


@dataclass(frozen=True)
class _PrunedProduct(Product):
    @property
    def variants(self) -> Sequence[Variant]:
        return VARIANTS


def _as_dense(request: Request, matrix: Operand) -> Request:
    arrays = {**request.arrays, request.options.packing.operand: matrix}
    return request._replace(arrays=arrays, options=request.options._replace(packing=None))


def _infer(request: Request) -> list[Result]:
    name, form = request.options.packing
    _check_axis(name, form, request.options.form)
    return infer_product(_as_dense(request, Operand.contiguous(0, form.shape, dtype_of(form))))


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    (out,), options = results, request.options
    name, form = options.packing
    data = checked_data(builder, f"{name}.data", request.arrays[name], form)
    builder.tuning = None  # the keys of tuning files do not tell a pruned product from a dense one

    version = GemmVersion(options.version)
    is_sparse = any(version == variant.name for variant in VARIANTS)
    if is_sparse or (version == GemmVersion.AUTO and builder.device.features.has_mma):
        problem = check_product(builder, _as_dense(request, as_matrix(data, form)), out)
        # Simplifying may fold batches into the rows of `a`, which only a dense matrix allows.
        problem = (problem.swapped() if name == "a" else problem).simplified()
        problem = replace(problem, b=PrunedSide(problem.b.values))
        product = _PrunedProduct(problem.swapped() if name == "a" else problem)
        plan_problem(builder, product, version, _oriented(options.config, swaps=name == "b"))
    else:
        rows = builder.scratch(form.shape if form.axis == -1 else form.shape[::-1], dtype_of(form))
        dense = rows if form.axis == -1 else rows.transposed()
        problem = check_product(builder, _as_dense(request, dense), out)
        if out.size:
            expand_into(builder, dense, data, form)
        plan_problem(builder, Product(problem.simplified()), version, options.config)
    builder.open_choice = None


PRUNED_GEMM = Op(
    name="pruned_gemm",
    inputs=GEMM.inputs,
    outputs=GEMM.outputs,
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "pruned_gemm"),
    variants=VARIANTS,
    can_be_invariant=True,
)


def _check_axis(name: str, form: Form, product: str) -> None:
    k_axis = -1 if name == "a" or product == "linear" else -2
    if form.axis != k_axis:
        shown = {"a": "x", "b": "weight"}[name] if product == "linear" else name
        raise ValueError(
            f"{shown} is pruned along axis {form.axis}, but the product sums over its axis "
            f"{k_axis}; prune it with axis={k_axis}, or pass {shown}.T if you mean its transpose"
        )


def _oriented(config: Any, swaps: bool) -> Any:
    """The config, with the pruned operand in the only place where tensor cores take one."""
    if config is None:
        return GemmConfig(swap_operands=swaps)
    if not isinstance(config, GemmConfig):
        return config  # for the chooser to refuse
    if config.swap_operands not in (None, swaps):
        raise ConfigError(
            f"swap_operands is {config.swap_operands}, but block_m must run along the pruned "
            "operand; leave swap_operands out"
        )
    return replace(config, swap_operands=swaps)
