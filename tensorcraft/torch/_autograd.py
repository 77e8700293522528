"""Runs a record's gradient for PyTorch's autograd."""

import contextlib
import contextvars
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch

from ..core._call import call
from ..core._op import Call, Saved
from ..core._prepared import Prepared
from ..core._rehearsal import prepared_for
from ..runtime._settings import current_settings, using
from ..runtime._torch_arrays import TorchLibrary
from ._tape import Tape, record

_library = TorchLibrary(torch)
# The operation whose gradient's own calls autograd is recording. Most programs never differentiate
# those, so the ones that have no gradient are let through, and raise only if one does.
in_gradient_of = contextvars.ContextVar("tensorcraft_in_gradient_of", default="")


def _no_second_derivative(name: str) -> RuntimeError:
    return RuntimeError(
        f"{name} has no second derivative here: TensorCraft does not compute these gradients of "
        "gradients; use PyTorch's own operation in its place"
    )


def lacking_gradient(whole: Call) -> str | None:
    """The first array that requires a gradient and would get none. torch.compile traces this."""
    op, _, inputs, outs, _, stream = whole
    is_plain = stream is None and all(out is None for out in outs)
    having = op.gradient.inputs(whole) if op.gradient is not None and is_plain else ()
    for name, x in inputs.items():
        if x.requires_grad and name not in having:
            return name
    return None


class Node:
    """What autograd keeps of a call, besides its arrays and numbers. Equal calls share one."""

    def __init__(self, whole: Call, needs: Collection[str]) -> None:
        op, options, inputs, outs, _, _ = whole
        self._op, self._options, self._outs = op, options, outs
        self._names, self._needs = tuple(inputs), needs
        self._shapes = {name: x.shape for name, x in inputs.items()}
        self._dtypes = {name: x.dtype for name, x in inputs.items()}
        self._settings = current_settings()
        self._gradient, self._origin = op.gradient, in_gradient_of.get()
        self._kept: dict[str, int] = {}  # by name, the place among the inputs and then the results
        if op.gradient is None or not set(op.gradient.inputs(whole)).issuperset(needs):
            self._gradient = None
        else:
            read = op.gradient.keeps(op.options._make(options), needs)
            names = (*self._names, *op.outputs[: len(outs)])
            # An expression's operand may have a result's name, and comes first.
            self._kept = {name: names.index(name) for name in names if name in read}
        self._has_private_results = len(outs) > 1 and bool(
            op.gradient and op.gradient.for_training and op.gradient.hides_results
        )
        self._prepared: Prepared | None = None
        self._tape: Tape | None = None
        self._runs = 0

    def __call__(self, arrays: Sequence[Any], numbers: Mapping[str, Any]) -> Sequence[Any]:
        return _Differentiable.apply(self, numbers, None, *arrays)  # type: ignore[no-any-return]

    def repeat(self, arrays: Sequence[Any], numbers: Mapping[str, Any], pointers: list[int]) -> Any:
        """For arrays that a guard has found to be like the first ones."""
        return _apply_to_plain(self, numbers, pointers, *arrays)

    def forward(
        self, ctx: Any, numbers: Mapping[str, Any], pointers: list[int] | None, *arrays: Any
    ) -> Any:
        if pointers and self._prepared and self._prepared.needs_no_checks:
            results: Sequence[Any] = self._prepared.run(pointers, self._outs, [*numbers.values()])
        else:
            inputs = dict(zip(self._names, arrays))
            whole = Call(self._op, self._options, inputs, self._outs, numbers, None)
            if pointers and not self._prepared:
                self._prepared = prepared_for(whole, current_settings())
            results = call(*whole, True)
        self.save(ctx, (*arrays, *results), numbers)
        return tuple(results)

    def save(self, ctx: Any, arrays: Sequence[Any], numbers: Mapping[str, Any]) -> None:
        ctx.save_for_backward(*map(arrays.__getitem__, self._kept.values()))
        ctx.node, ctx.numbers = self, numbers
        if self._has_private_results:
            ctx.set_materialize_grads(False)  # they are large, and their gradients would be zeros

    def backward(self, ctx: Any, grads: Sequence[Any]) -> list[Any]:
        """One gradient, or None, for each input."""
        gradient = self._gradient
        if self._has_private_results:
            grads, others = grads[:1], grads[1:]
            if any(x is not None for x in others):  # only a gradient's own gradient reaches them
                raise _no_second_derivative(self._op.name)
            if grads[0] is None:
                return [None] * len(self._names)
        arrays, numbers = (*ctx.saved_tensors, *grads), ctx.numbers
        if gradient and self._tape and (found := self._tape.replay(arrays, numbers)):
            return found
        if gradient is None:
            if self._origin:
                raise _no_second_derivative(self._origin)
            raise RuntimeError(
                f"this call of {self._op.name} has no gradient; if you did not make it yourself, "
                "it is part of a gradient, and TensorCraft does not compute gradients of gradients"
            )
        options, kept = self._op.options._make(self._options), dict(zip(self._kept, arrays))
        saved = Saved(options, numbers, kept, self._shapes, self._dtypes, self._needs)

        def compute() -> list[Any]:
            found = gradient.backward(saved, grads)
            return [found.get(name) for name in self._names]

        is_plain = not _library.private.is_autocasting() and not torch.is_grad_enabled()
        with contextlib.ExitStack() as stack:
            stack.enter_context(using(self._settings))
            if not is_plain:
                # The casts have been made, and a gradient's float32 sums must stay float32.
                stack.enter_context(torch.autocast(grads[0].device.type, enabled=False))
                stack.callback(in_gradient_of.reset, in_gradient_of.set(self._op.name))
            self._runs += is_plain
            if is_plain and self._runs == 2:
                found, self._tape = record(_library, compute, arrays, numbers)
                return found
            return compute()


def save(ctx: Any, whole: Call, results: Sequence[Any], needs: Collection[str]) -> None:
    Node(whole, needs).save(ctx, (*whole.inputs.values(), *results), whole.numbers)


def backward(ctx: Any, grads: Sequence[Any]) -> list[Any]:
    return ctx.node.backward(ctx, grads)  # type: ignore[no-any-return]


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    """The cheapest way into autograd."""

    @staticmethod
    def forward(ctx: Any, node: Node, *arguments: Any) -> Any:
        return node.forward(ctx, *arguments)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        return None, None, None, *ctx.node.backward(ctx, grads)


# Function.apply only deals with torch.func's transforms and wrappers, and then calls this.
_apply_to_plain = super(torch.autograd.Function, _Differentiable).apply
