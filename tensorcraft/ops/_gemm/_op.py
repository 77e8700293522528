"""The record of gemm, matmul and linear."""

from collections.abc import Mapping, Sequence

from ...core._autocast import narrowed
from ...core._builder import PlanBuilder
from ...core._op import KEPT, SUMMED, Autocast, AxisRoles, Op, Request, Work, along_last_axes
from ...core._sample import samples_beside
from ...runtime._dtypes import COMPLEXES, CONJUGATED, PART_OF, TF32
from ...runtime._operand import Operand
from . import _gradient
from ._check import Options, check_product, infer_product
from ._complex import plan_complex
from ._emulated import plan_emulated
from ._in_order import require_invariant_form
from ._planner import Product, plan_problem
from ._problem import Problem
from ._variants import VARIANTS


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    problem = check_product(builder, request, *results).simplified()
    options = request.options
    if builder.is_invariant:
        require_invariant_form(problem, options.precision)

    def plan_real(real: Problem) -> None:
        if options.precision == "emulated":
            plan_emulated(builder, real, options.version, options.config)
        else:
            plan_problem(builder, Product(real), options.version, options.config)

    if problem.a.dtype.kind == "complex":
        plan_complex(builder, problem, options, plan_real)
    else:
        plan_real(problem)


def _autocast(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    is_narrow = dtypes["a"] == dtypes["b"] and dtypes["a"] != "float32"
    return narrowed(dtypes, ("a", "b"), dtypes["a"] if is_narrow else target)


def _axes(ndims: Mapping[str, int], options: Options) -> dict[str, AxisRoles] | None:
    a, b = ndims["a"], ndims["b"]
    if "scale_a" in ndims or "scale_b" in ndims or options.packing is not None:
        return None
    is_linear = options.activation is None and options.epilogue is None and not options.saturate
    k = SUMMED if is_linear else None
    batches = max(a, b, 2) - 2
    m, n = (batches,) * (a > 1), (batches + (a > 1),) * (b > 1)
    roles = {name: along_last_axes(x, batches + len(m + n)) for name, x in ndims.items()}
    roles["a"] = (*along_last_axes(max(a - 2, 0), batches), *m, k)
    roles["b"] = (*along_last_axes(max(b - 2, 0), batches), k, *n)
    if options.form == "linear":
        roles["b"] = (*n, k)
    return roles


def _work(request: Request, results: Sequence[Operand]) -> Work | None:
    a, options = request.arrays["a"], request.options
    if options.packing is not None:
        return None
    flops = (8 if a.dtype.kind == "complex" else 2) * results[0].size * a.shape[-1]
    return Work(flops, TF32 if options.precision == "tf32" else PART_OF.get(a.dtype.plain, a.dtype))


GEMM = Op(
    name="gemm",
    inputs=("a", "b", "c", "bias", "scale_a", "scale_b"),
    outputs=("result", KEPT),
    options=Options,
    infer=infer_product,
    plan=_plan,
    samples=samples_beside(__name__, "gemm"),
    variants=VARIANTS,
    gradient=_gradient.GRADIENT,
    autocast=Autocast(_autocast, drops=("precision", "tf32")),
    axes=_axes,
    work=_work,
    rare_dtypes=(*COMPLEXES, *CONJUGATED.values()),
    can_be_invariant=True,
)
