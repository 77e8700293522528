"""Where a call goes if its tensors need more than their memory read, outside torch.compile."""

import sys
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from ..core import _shortcuts
from ..core._call import call
from ..core._op import Call, in_training
from ..runtime._settings import current_settings
from ..runtime._torch_arrays import TorchLibrary, no_gradient
from ._autograd import Node, in_gradient_of, lacking_gradient
from ._transforms import no_tangent, transformed
from ._version import IS_RECENT, require_recent

_library = TorchLibrary(torch)
is_watched = _library.is_watched


def route(whole: Call, arrays: Sequence[Any], hint: Hashable) -> Sequence[Any]:
    if not IS_RECENT:
        require_recent()
    needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in arrays)
    name = lacking_gradient(whole) if needs_gradient else None
    if name and not in_gradient_of.get():
        raise no_gradient(name)
    if needs_gradient and name is None:
        whole = in_training(whole, [name for name, x in whole.inputs.items() if x.requires_grad])
    is_wrapped = any(map(_library.is_wrapper, arrays))
    has_outs = len(arrays) > len(whole.inputs)
    if not is_wrapped and not _library.is_watched():
        if has_outs:  # one of them requires the gradient, and the call says so
            return call(*whole, True)
        node = Node(whole, [name for name, x in whole.inputs.items() if x.requires_grad])
        results = node(arrays, whole.numbers)
        settings = current_settings()
        if hint and name is None and settings.on_plan is None:
            _shortcuts.offer(settings, _library, hint, whole, arrays, node.repeat)
        return results

    if torch.jit.is_tracing():
        raise RuntimeError(
            "torch.jit.trace cannot record TensorCraft's operations, and would keep this result "
            "as a constant; use torch.export or torch.compile"
        )
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed and any(isinstance(x, distributed.DTensor) for x in arrays):
        from ._sharded import call_on_shards

        return call_on_shards(whole)
    if _library.private.may_have_tangents() and any(map(_library.has_tangent, arrays)):
        raise no_tangent(whole.op.name)  # an operator would drop it
    if _library.private.is_transforming() and not has_outs:
        return transformed(whole, _through_operator)
    if needs_gradient and has_outs:
        return call(*whole, True)
    return _through_operator(whole)


def by_operator(whole: Call) -> Sequence[Any] | None:
    """The results, or None if no operator can take the call."""
    require_recent()
    from ._operators import OPERATORS

    arrays = [x for x in (*whole.inputs.values(), *whole.outs) if x is not None]
    if any(x.layout != torch.strided or x.is_nested for x in arrays):
        return None
    if torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in whole.outs):
        return None
    return OPERATORS[whole.op.name].call(whole)


def _through_operator(whole: Call) -> Sequence[Any]:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    results = by_operator(whole)
    if results is not None:
        return results
    if get_proxy_mode() is not None:
        raise TypeError(
            f"a tracer cannot record this call of {whole.op.name}: it has stream=, an operand that "
            "is packed, pruned or not dense, or an argument of the wrong type"
        )
    return call(*whole, True)  # it raises for a tensor whose memory is not its value
