"""The operators behind the dense calls that have no gradient. They run a planner by its name."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..ops._attention._append import plan_append
from ..ops._attention._planner import plan_attention
from ..ops._builder import PlanBuilder, Planner
from ..ops._conv._planner import plan_convolution
from ..ops._dispatch import call
from ..ops._elementwise._plan import plan_expression
from ..ops._elementwise._rope import plan_rope
from ..ops._gemm._planner import plan_product
from ..ops._gemm._quantize import plan_quantize
from ..ops._rows._norms import plan_norm
from ..ops._rows._softmax import plan_softmax
from ..runtime._arch import DEVICES, CudaArch
from ..runtime._arrays import GradientError
from . import _results
from ._library import define
from ._options import decode, encode

_PLANNERS: dict[str, Planner] = {
    "attention": plan_attention,
    "conv2d": plan_convolution,
    "elementwise": plan_expression,
    "kv_append": plan_append,
    "norm": plan_norm,
    "product": plan_product,
    "quantize": plan_quantize,
    "rope": plan_rope,
    "softmax": plan_softmax,
}
# The other planners come here only with `out`.
_RESULTS: dict[str, Callable[[Mapping[str, Any], Any], list[Any]]] = {
    "attention": _results.attention,
    "conv2d": _results.convolution,
    "product": _results.product,
    "quantize": _results.quantized,
}

_decode_once = functools.lru_cache(maxsize=1024)(decode)


def infer(
    planner: Any, options: Any, inputs: Mapping[str, Any], outs: Sequence[Any], numbers: Any
) -> list[Any] | None:
    """The results, or None if no operator can take the call. torch.compile traces this."""
    matches = [name for name, known in _PLANNERS.items() if known is planner]
    integers: list[int] = []
    text = encode(options, integers) if matches else None
    if text is None:
        return None
    name = matches[0]
    arguments = name, text, integers, " ".join(inputs), list(inputs.values()), list(numbers)
    if all(out is not None for out in outs):
        run_into(*arguments, list(outs))
        return list(outs)
    if name not in _RESULTS:
        return None
    results = list(run(*arguments, len(outs)))
    # Of two results, only one may have an `out`.
    for index, out in enumerate(outs):
        if out is not None:
            if out.shape != results[index].shape or out.dtype != results[index].dtype:
                return None
            results[index] = out.copy_(results[index])
    return results


def _call(
    name: str,
    text: str,
    integers: Sequence[int],
    names: str,
    arrays: Sequence[Any],
    numbers: Sequence[Any],
    outs: Sequence[Any],
) -> list[Any]:
    options = _decode_once(text, tuple(integers))
    return call(_PLANNERS[name], options, dict(zip(names.split(), arrays)), outs, tuple(numbers))


def _run(*arguments: Any) -> list[Any]:
    *leading, count = arguments
    return _call(*(*leading, (None,) * count))


def _run_into(*arguments: Any) -> None:
    _call(*arguments)


def _fake(
    name: str,
    text: str,
    integers: Sequence[int],
    names: str,
    arrays: Sequence[Any],
    numbers: Sequence[Any],
    count: int,
) -> list[Any]:
    inputs = dict(zip(names.split(), arrays))
    try:
        return _RESULTS[name](inputs, decode(text, integers))[:count]
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        # The planner says better what is wrong, and does so before it looks at the device.
        operands = {key: _results.operand(x, i) for i, (key, x) in enumerate(inputs.items())}
        builder = PlanBuilder(DEVICES[CudaArch.SM_90], len(inputs), (None,) * count)
        _PLANNERS[name](builder, operands, decode(text, [*map(int, integers)]))
        raise


# `names` has the arrays' names, with spaces between.
_CALL = "str planner, str options, SymInt[] integers, str names, Tensor[] arrays, Scalar[] numbers"
run = define("run", f"({_CALL}, int count) -> Tensor[]", _run, _fake)
run_into = define(
    "run_into", f"({_CALL}, Tensor(a!)[] outs) -> ()", _run_into, lambda *_: None, ("outs",)
)


def _refuse(x: Any, name: str) -> Any:
    raise GradientError.about(name)


# Raises when the graph runs. An error raised while tracing would reach the caller as
# torch.compile's own. Its result stands in for `x`, so that it is not removed as dead code.
refuse = define(
    "refuse", "(Tensor x, str name) -> Tensor", _refuse, lambda x, _: torch.empty_like(x)
)
