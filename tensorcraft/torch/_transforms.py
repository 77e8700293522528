"""Calls under torch.vmap, torch.func.grad and the other transforms of torch.func."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..core._call import call
from ..core._op import SUMMED, Call
from . import _autograd


class _Held:
    """The transforms would look for tensors inside a plain Call."""

    def __init__(self, whole: Call) -> None:
        self._whole = whole._replace(inputs=dict.fromkeys(whole.inputs))

    def with_inputs(self, arrays: Sequence[Any]) -> Call:
        return self._whole._replace(inputs=dict(zip(self._whole.inputs, arrays)))


class _Unwrapping:
    """A context that has outlived its transform, as torch.func.vjp's does, holds its wrappers."""

    def __init__(self, ctx: Any) -> None:
        self._ctx = ctx
        self.saved_tensors = [x.view_as(x) for x in ctx.saved_tensors]  # any operator drops them

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ctx, name)


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """Each transform unwraps the inputs in turn. It costs five times as much as Differentiable."""

    @staticmethod
    def forward(held: _Held, run: Any, *arrays: Any) -> tuple[Any, ...]:
        return tuple(run(held.with_inputs(arrays)))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        whole = inputs[0].with_inputs(inputs[2:])
        needs = [name for name, needed in zip(whole.inputs, ctx.needs_input_grad[2:]) if needed]
        _autograd.save(ctx, whole, output, needs)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, None, *_autograd.backward(_Unwrapping(ctx), grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise no_tangent("a TensorCraft operation")

    @staticmethod
    def vmap(info: Any, axes: Any, held: _Held, run: Any, *arrays: Any) -> tuple[Any, int]:
        whole = held.with_inputs(
            [x if axis is None else x.movedim(axis, 0) for x, axis in zip(arrays, axes[2:])]
        )
        mapped = {name: axis is not None for name, axis in zip(whole.inputs, axes[2:])}
        if _takes_batch(whole, mapped):
            return tuple(call(*whole)), 0
        if (
            info.batch_size == 0
        ):  # one item gives the shapes, and a sum keeps it in autograd's graph
            inputs = {n: x.sum(0).to(x.dtype) if mapped[n] else x for n, x in whole.inputs.items()}
            return tuple(y[None][:0] for y in call(*whole._replace(inputs=inputs))), 0

        def one(index: int) -> Sequence[Any]:
            inputs = {name: x[index] if mapped[name] else x for name, x in whole.inputs.items()}
            return call(*whole._replace(inputs=inputs))

        return tuple(map(torch.stack, zip(*map(one, range(info.batch_size))))), 0


def transformed(whole: Call, run: Any) -> Sequence[Any]:
    """`run` takes the call once no transform is left."""
    return _Transformed.apply(_Held(whole), run, *whole.inputs.values())  # type: ignore[no-any-return]


def no_tangent(name: str) -> ValueError:
    return ValueError(
        f"an input of {name} has a forward-mode tangent, which would be lost; use reverse mode, as "
        "torch.func.vjp and jacrev do"
    )


def _takes_batch(whole: Call, mapped: Mapping[str, bool]) -> bool:
    """Whether the new first axis of the mapped inputs would simply be the results' first."""
    op, ndims = whole.op, {name: x.ndim for name, x in whole.inputs.items()}
    single_ndims = {name: ndim - mapped[name] for name, ndim in ndims.items()}
    if op.axes is None or any(mapped[name] and not single_ndims[name] for name in ndims):
        return False  # with no axes, an input would not have the same say in the result's dtype
    options = op.options._make(whole.options)
    single = op.axes(single_ndims, options)
    return single is not None and op.axes(ndims, options) == {
        name: (0,) * mapped[name] + tuple(x if x in (None, SUMMED) else x + 1 for x in roles)
        for name, roles in single.items()
    }
