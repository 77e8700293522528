"""Sends a call to its torch.library operator: for a gradient, torch.compile or autocast.

The arguments are those of `ops._dispatch.call`. torch.compile traces this module.
"""

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..ops._attention._check import Options as AttentionOptions
from ..ops._attention._planner import plan_attention
from ..ops._dispatch import call
from ..ops._elementwise._plan import plan_expression
from ..ops._elementwise._rope import plan_rope
from ..ops._gemm._check import Options
from ..ops._gemm._planner import plan_product
from ..ops._rows._norms import plan_norm
from ..ops._rows._softmax import plan_softmax
from ..runtime._dtypes import as_dtype
from ._attention import attention
from ._autocast import cast_inputs
from ._derivatives import DERIVATIVES
from ._elementwise import elementwise
from ._inference import infer, refuse
from ._library import FLOATS
from ._norms import norm
from ._products import product
from ._rope import rope
from ._softmax import softmax

Inputs = Mapping[str, Any]
Results = list[Any] | None

_call_outside_graph: Callable[..., list[Any]] = torch.compiler.disable(
    call, reason="this TensorCraft operation, or one of its options, has no torch.library operator"
)


def trace(
    planner: Any, options: Any, inputs: Inputs, outs: Sequence[Any], numbers: Any, stream: Any
) -> list[Any]:
    """The call as torch.compile sees it."""
    results = record(planner, options, inputs, outs, numbers, stream)
    if results is None and stream is None:
        results = _without_gradient(planner, options, inputs, outs, numbers)
    if results is None:
        return _call_outside_graph(planner, options, inputs, outs, numbers, stream)
    return results


def autocast(planner: Any, inputs: Inputs, outs: Sequence[Any]) -> Inputs | None:
    """The inputs after autocast, if it changes any. As in PyTorch, it spares calls with `out`."""
    return cast_inputs(planner, inputs) if _are_new(outs) else None


def record(
    planner: Any, options: Any, inputs: Inputs, outs: Sequence[Any], numbers: Any, stream: Any
) -> Results:
    """The results from the call's operator, or None if it has none or lacks a needed gradient."""
    if stream is not None or not _are_new(outs) or not _are_tensors(inputs):
        return None
    inputs = cast_inputs(planner, inputs) or inputs
    if planner is plan_product:
        return _product(Options(*options), inputs, numbers)
    if planner is plan_expression:
        return _expression(options, inputs, numbers)
    if planner is plan_attention:
        return _attention(AttentionOptions(*options), inputs, numbers, len(outs) == 2)
    if planner is plan_softmax:
        return [softmax(inputs["x"], options[1], options[0] == "log_softmax")]
    if planner is plan_norm:
        arrays = [inputs.get(name) for name in ("x", "residual", "weight", "bias")]
        return list(norm(*arrays, float(numbers[0]), options == "layer_norm"))
    if planner is plan_rope:
        return [rope(*[inputs.get(name) for name in ("x", "cos", "sin", "positions")], options)]
    return None


def _without_gradient(
    planner: Any, options: Any, inputs: Inputs, outs: Sequence[Any], numbers: Any
) -> Results:
    """The results of a call that `record` has declined."""
    named = [*inputs.items(), *[("out", out) for out in outs if out is not None]]
    if not all(isinstance(x, torch.Tensor) for _, x in named):
        return None
    tracked = [name for name, x in named if x.requires_grad and torch.is_grad_enabled()]
    if tracked:
        inputs = {name: refuse(x.detach(), tracked[0]) for name, x in inputs.items()}
        outs = [None if out is None else out.detach() for out in outs]
        results = record(planner, options, inputs, outs, numbers, None)
        if results is not None:
            return results
    return infer(planner, options, autocast(planner, inputs, outs) or inputs, outs, numbers)


def _are_tensors(inputs: Inputs) -> bool:
    return all(isinstance(x, torch.Tensor) for x in inputs.values())


def _are_new(outs: Sequence[Any]) -> bool:
    return all(out is None for out in outs)


def _need_gradient(inputs: Inputs) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in inputs.values())


def _version_name(version: Any) -> Any:
    return version.value if isinstance(version, enum.Enum) else version


def _product(options: Options, inputs: Inputs, numbers: Any) -> Results:
    scalars = {name: float(x) for (name, _), x in zip(options.numbers, numbers)}
    others = options.epilogue, options.packing, options.bit_op, options.config
    if (
        inputs["a"].dtype not in FLOATS
        or options.saturate
        or any(option is not None for option in others)
        or any(name in inputs or name in scalars for name in ("scale_a", "scale_b"))
    ):
        return None
    result = product(
        options.form,
        *[inputs.get(name) for name in ("a", "b", "c", "bias")],
        scalars.get("alpha", 1.0),
        scalars.get("beta", 0.0) if "c" in inputs else None,
        options.activation,
        _torch_dtype(options.out_dtype),
        options.precision,
        _version_name(options.version),
    )
    return [result]


def _expression(options: Any, inputs: Inputs, numbers: Any) -> Results:
    text, scalars, out_dtype = options
    arrays = list(inputs.values())
    names = [*inputs, *[name for name, _ in scalars]]
    if _need_gradient(inputs) and set(names) != set(DERIVATIVES.get(text, ())):
        return None
    return [elementwise(text, " ".join(names), arrays, list(numbers), _torch_dtype(out_dtype))]


def _attention(options: AttentionOptions, inputs: Inputs, numbers: Any, lse: bool) -> Results:
    if options.form != "dense" or options.config is not None or _need_gradient(inputs):
        return None
    results = attention(
        *[inputs.get(name) for name in ("q", "k", "v", "mask")],
        str(options.causal),
        None if options.scaling == "default" else float(numbers[0]),
        *(options.window or (None, None)),
        float(numbers[1]) if options.is_capped else None,
        _version_name(options.version),
        lse,
    )
    return list(results)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _torch_dtype(dtype: Any) -> Any:
    return None if dtype is None else getattr(torch, as_dtype(dtype, "out_dtype").name)
