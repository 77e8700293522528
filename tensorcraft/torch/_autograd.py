"""Runs a record's gradient for PyTorch's autograd."""

import contextlib
import contextvars
from collections.abc import Collection, Sequence
from typing import Any

import torch

from ..core._call import call
from ..core._op import Call, Saved
from ..runtime._settings import current_settings, using
from ..runtime._torch_private import PrivateTorch

_is_autocasting = PrivateTorch(torch).is_autocasting
# Autograd is recording a gradient's own calls. Most programs never differentiate those, so the
# ones that have no gradient are let through, and raise only if one does.
is_in_gradient = contextvars.ContextVar("tensorcraft_is_in_gradient", default=False)


def lacking_gradient(whole: Call) -> str | None:
    """The first array that requires a gradient and would get none. torch.compile traces this."""
    op, _, inputs, outs, _, stream = whole
    is_plain = stream is None and all(out is None for out in outs)
    having = op.gradient.inputs(whole) if op.gradient is not None and is_plain else ()
    for name, x in inputs.items():
        if x.requires_grad and name not in having:
            return name
    return None


def save(ctx: Any, whole: Call, results: Sequence[Any], needs: Collection[str]) -> None:
    op, options, inputs, _, numbers, _ = whole
    ctx.gradient = op.gradient
    if op.gradient is None or not set(op.gradient.inputs(whole)).issuperset(needs):
        ctx.gradient = None
        return
    options = op.options._make(options)
    arrays = dict(zip(op.outputs, results), **inputs)
    kept = [name for name in op.gradient.keeps(options, needs) if name in arrays]
    ctx.save_for_backward(*[arrays[name] for name in kept])
    shapes = {name: x.shape for name, x in inputs.items()}
    dtypes = {name: x.dtype for name, x in inputs.items()}
    ctx.facts = options, numbers, kept, shapes, dtypes, needs, current_settings()


def backward(ctx: Any, grads: Sequence[Any]) -> list[Any]:
    """One gradient, or None, for each input."""
    if ctx.gradient is None:
        raise RuntimeError(
            "this TensorCraft call has no gradient; if you did not make it yourself, it is part of "
            "a gradient, and TensorCraft does not compute gradients of gradients"
        )
    options, numbers, kept, shapes, dtypes, needs, settings = ctx.facts
    saved = Saved(options, numbers, dict(zip(kept, ctx.saved_tensors)), shapes, dtypes, needs)
    if settings is current_settings() and not _is_autocasting() and not torch.is_grad_enabled():
        found = ctx.gradient.backward(saved, grads)
    else:
        with contextlib.ExitStack() as stack:
            stack.enter_context(using(settings))
            # The casts have been made, and a gradient's float32 sums must stay float32.
            stack.enter_context(torch.autocast(grads[0].device.type, enabled=False))
            stack.callback(is_in_gradient.reset, is_in_gradient.set(True))
            found = ctx.gradient.backward(saved, grads)
    return [found.get(name) for name in shapes]


class Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """The cheapest way into autograd. It takes the call, and then the call's inputs again."""

    @staticmethod
    def forward(ctx: Any, whole: Call, *arrays: Any) -> tuple[Any, ...]:
        results = call(*whole, True)
        needs = [name for name, x in whole.inputs.items() if x.requires_grad]
        save(ctx, whole, results, needs)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, *backward(ctx, grads)
