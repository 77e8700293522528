"""tc.cross_entropy, and the operation that is its gradient."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._call import call
from ...core._expression._operands import as_integer
from ...core._op import Array, Gradient, Op, Request, Result, Saved
from ...core._sample import samples_beside
from ...runtime._operand import Operand
from .._rows._launch import require_float
from ._rows import Losses, check_target, loss_result, smoothing_number


def cross_entropy(
    logits: Any,
    target: Any,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`-log_softmax(logits)[target]`, in float32 or wider. The classes are the last axis.

    `target` has the other axes. A row whose target is `ignore_index` has no loss and does not count
    in the mean; any other target outside the classes gives NaN.

    label_smoothing: the share of each target that is spread evenly over all classes.
    reduction: "mean", "sum", or "none" for each row's loss.
    """
    options = as_integer(ignore_index, "ignore_index"), reduction
    numbers = smoothing_number(label_smoothing)
    inputs = {"logits": logits, "target": target}
    return call(CROSS_ENTROPY, options, inputs, (out,), numbers, stream)[0]


class Options(NamedTuple):
    ignore_index: int
    reduction: str


def _infer(request: Request) -> list[Result]:
    arrays = request.arrays
    return [loss_result(arrays["target"], arrays["logits"].dtype, request.options.reduction)]


def _checked(builder: PlanBuilder, request: Request) -> Losses:
    arrays, numbers, _, options = request
    logits, target = arrays["logits"], arrays["target"]
    require_float(logits, "logits")
    check_target(target, logits, "logits", options.ignore_index)
    if logits.shape[-1] == 0:
        raise ValueError(f"logits has shape {logits.shape}; it needs at least one class")
    return Losses(builder, target, options.ignore_index, numbers)


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    rows, (out,), reduction = _checked(builder, request), results, request.options.reduction
    losses = rows.room(out, reduction)
    if losses.size:
        rows.add_losses(request.arrays["logits"], losses)
    rows.add_total(losses, out, reduction)


def _plan_gradient(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    rows, (out,), arrays = _checked(builder, request), results, request.arrays
    require_float(arrays["grad"], "grad")
    if out.size:
        count = rows.add_count() if request.options.reduction == "mean" else None
        rows.add_gradient(arrays["logits"], out, grad=arrays["grad"], count=count)


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    arrays = saved.arrays
    inputs = {"logits": arrays["logits"], "target": arrays["target"], "grad": grads[0]}
    options = tuple(saved.options)
    return {"logits": call(CROSS_ENTROPY_GRADIENT, options, inputs, (None,), saved.numbers)[0]}


CROSS_ENTROPY = Op(
    name="cross_entropy",
    inputs=("logits", "target"),
    outputs=("loss",),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "plain"),
    gradient=Gradient(lambda _: ("logits",), lambda *_: ("logits", "target"), _backward),
)

CROSS_ENTROPY_GRADIENT = Op(
    name="cross_entropy_gradient",
    inputs=("logits", "target", "grad"),
    outputs=("result",),
    options=Options,
    infer=lambda request: [Result(request.arrays["logits"].shape, request.arrays["logits"].dtype)],
    plan=_plan_gradient,
    samples=samples_beside(__name__, "gradients"),
)
