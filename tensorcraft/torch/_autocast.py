"""The casts that autocast makes before a call."""

from collections.abc import Mapping
from typing import Any

import torch

from ..ops._gemm._planner import plan_product
from ..ops._rows._norms import plan_norm

_ELIGIBLE = (torch.float16, torch.bfloat16, torch.float32)


def cast_inputs(planner: Any, inputs: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The inputs as autocast wants them, or None if they are so already."""
    if planner is plan_product:
        names = ("a", "b")
    elif planner is plan_norm and "residual" in inputs:
        names = ("x", "residual")
    else:
        return None
    device = inputs[names[0]].device.type
    first, second = [inputs[name].dtype for name in names]
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return None
    # Calls that are 16-bit throughout are spared the cost of asking about autocast.
    if first not in _ELIGIBLE or second not in _ELIGIBLE or first == second != torch.float32:
        return None
    dtype = torch.get_autocast_dtype(device) if planner is plan_product else torch.float32
    if first == second == dtype:
        return None
    return {**inputs, **{name: inputs[name].to(dtype) for name in names}}
