"""The gradient of attention, and the record of the operation that computes it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._call import call
from ...core._expression._parse import identifiers
from ...core._op import OPS, Array, AxisRoles, Call, Gradient, Op, Request, Result, Saved
from ...core._sample import samples_beside
from ...runtime._imported import imported
from ...runtime._operand import Operand
from ._check import PACKED, check_problem, order_of, standard_view
from ._config import AttentionVersion
from ._expressions import Mask, Score
from ._gradient_launch import Backward, add_launches
from ._gradient_tiling import GradientConfig, choose_tiling
from ._problem import Form

_MAX_OTHERS = 16


class Options(NamedTuple):
    causal: bool | str
    version: str
    config: GradientConfig | None
    max_seqlen_q: int | str | None
    max_seqlen_k: int | str | None
    window: tuple[int | None, ...] | None
    has_positive_scale: bool
    drops: bool
    deterministic: bool
    score: str | None
    rule: str | None
    others: str  # the inputs whose gradients follow those of q, k and v, with spaces between


def _infer(request: Request) -> list[Result]:
    main = (request.arrays[name] for name in "qkv")
    others = (request.arrays[name] for name in request.options.others.split())
    return [
        *(Result(x.shape, x.dtype, order_of(x)) for x in main),
        *(Result(x.shape, x.dtype) for x in others),
    ]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    arrays, options = request.arrays, request.options
    form: Form = "varlen" if "cu_seqlens_q" in arrays else "dense"
    problem = check_problem(
        form, request, (arrays["result"], arrays["lse"]), options.others.split()
    )
    for name, of in ("grad", "result"), ("lse_grad", "lse"):
        if name in arrays and arrays[name].dtype != arrays[of].dtype:
            raise TypeError(
                f"the gradient of the {of} is {arrays[name].dtype}; convert it to "
                f"{arrays[of].dtype}"
            )
    grad, dq, dk, dv = arrays["grad"], *results[:3]
    lse_grad = arrays["lse_grad"].with_axis(-1) if "lse_grad" in arrays else None
    if form == "varlen":
        grad, dq, dk, dv = (standard_view(x, "a gradient", PACKED) for x in (grad, dq, dk, dv))
        lse_grad = lse_grad and lse_grad.with_axis(0)
    others = dict(zip(options.others.split(), results[3:]))
    dmask, dsinks = others.pop("mask", None), others.pop("sinks", None)
    while dmask and dmask.ndim < 4:
        dmask = dmask.with_axis(0)
    if others and options.deterministic:
        raise ValueError(
            f"the gradient of {', '.join(others)} is summed in no fixed order, and so cannot be "
            "deterministic; pass what the score adds as an additive mask"
        )
    version = AttentionVersion(options.version).value
    tiling = choose_tiling(problem, builder.device, version, options.config, options.deterministic)
    add_launches(
        builder, Backward(problem, grad, lse_grad, dq, dk, dv, dmask, dsinks, others), tiling
    )


def batch_axes(ndims: Mapping[str, int], options: Any) -> dict[str, AxisRoles] | None:
    """Dropout and expressions see the place in the batch, which a part of it would not have."""
    has_expression = options.score is not None or options.rule is not None
    if (
        options.drops
        or has_expression
        or any(x in ndims for x in ("mask", "sinks", "cu_seqlens_q"))
    ):
        return None
    return {name: (0, None, None) + (None,) * ("lse" not in name) for name in ndims}


BACKWARD = Op(
    name="attention_backward",
    inputs=(
        *("q", "k", "v", "mask", "sinks", "cu_seqlens_q", "cu_seqlens_k", "seed"),
        *("result", "lse", "grad", "lse_grad"),
    ),
    outputs=("dq", "dk", "dv", *(f"other_{index}" for index in range(_MAX_OTHERS))),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "attention_backward"),
    axes=batch_axes,
    size_options=("max_seqlen_q", "max_seqlen_k"),
)


def _asks_for_determinism(x: Array) -> bool:
    torch = imported.torch
    is_tensor = torch is not None and isinstance(x, torch.Tensor)
    return is_tensor and bool(torch.are_deterministic_algorithms_enabled())


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    options = saved.options
    inputs = {name: saved.arrays[name] for name in saved.shapes}
    result, lse = saved.arrays["result"], saved.arrays.get("lse")
    if lse is None:  # the call was traced while nothing needed a gradient
        forward = OPS["attention_varlen" if "cu_seqlens_q" in inputs else "attention"]
        result, lse = call(forward, tuple(options), inputs, (None, None), saved.numbers)
    inputs |= {"result": result, "lse": lse, **dict(zip(("grad", "lse_grad"), grads))}
    is_ordered = bool(options.deterministic) or _asks_for_determinism(result)
    others = [name for name in saved.needs if name not in ("q", "k", "v")]
    if len(others) > _MAX_OTHERS:
        raise ValueError(
            f"{len(others)} arrays besides q, k and v need gradients, and the limit is "
            f"{_MAX_OTHERS}; stack some of them"
        )
    options = (*options._replace(config=None, deterministic=is_ordered), " ".join(others))
    names = ["q", "k", "v", *others]
    found = call(BACKWARD, options, inputs, [None] * len(names), saved.numbers)
    return {name: x for name, x in zip(names, found) if name in saved.needs}


def _keeps(options: Any, needs: Collection[str]) -> Collection[str]:
    expressions = (Score.prefix, options.score), (Mask.prefix, options.rule)
    operands = (prefix + x for prefix, text in expressions if text for x in identifiers(text))
    return (*BACKWARD.inputs, *operands)


def _differentiable(whole: Call) -> Collection[str]:
    of_score = [name for name in whole.inputs if name.startswith(Score.prefix)]
    return ("q", "k", "v", "mask", "sinks", *of_score)


def _with_lse(whole: Call, needs: Collection[str]) -> Call:
    return Call(whole.op, whole.options, whole.inputs, (None, None), whole.numbers, whole.stream)


GRADIENT = Gradient(
    inputs=_differentiable,
    keeps=_keeps,
    backward=_backward,
    for_training=_with_lse,
    hides_results=False,
)
