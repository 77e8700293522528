"""The masks that a transformers model gets: those of its eager attention.

A model treats a backend whose name it does not know as it treats "eager". It may add the mask to
scores of its own, slice it or extend it, and its `is_causal` need not be true. So a mask must be
additive, and a causal one must never be left out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

# What can be asked of a mask without its values.
_METADATA = (
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
    torch.Tensor.dim,
    torch.Tensor.size,
)


class CausalMask(torch.Tensor):  # type: ignore[misc]
    """A plain causal mask, whose values are made only if something reads or changes them.

    Most models hand it straight to attention, which then needs no queries x keys array, and skips
    the tiles above the diagonal.
    """

    make: Callable[[], Any]
    made: Any = None

    def dense(self) -> Any:
        if self.made is None:
            self.made = self.make()
        return self.made

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(cls, cls.dense, (args, kwargs or {}))
        return func(*args, **kwargs)


def make_mask(**arguments: Any) -> Any:
    """The mask function that transformers calls."""
    from transformers.masking_utils import eager_mask, sdpa_mask

    # A tracer would record the stand-in's placeholder, not the mask.
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    if is_traced or not arguments.get("allow_is_causal_skip"):
        return eager_mask(**arguments)
    dtype = arguments.get("dtype", torch.float32)
    # This is None if a single query sees every key, or if the queries start at the first key.
    attended = sdpa_mask(**arguments)
    if attended is not None:
        zero = attended.new_zeros((), dtype=dtype)
        return torch.where(attended, zero, torch.finfo(dtype).min)

    shape = (arguments["batch_size"], 1, arguments["q_length"], arguments["kv_length"])
    device = arguments.get("device", "cpu")
    # NaN, so that code which gets around `__torch_function__` cannot go unnoticed.
    placeholder = torch.full((), torch.nan, dtype=dtype, device=device).expand(shape)
    mask = placeholder.as_subclass(CausalMask)
    mask.make = partial(causal_values, shape, dtype, device)
    return mask


def causal_values(shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    """The additive mask of queries that start at the first key, or of one that sees every key."""
    if shape[-2] == 1:
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.full(shape, torch.finfo(dtype).min, dtype=dtype, device=device).triu_(1)
