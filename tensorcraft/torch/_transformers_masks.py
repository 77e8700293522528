"""The masks that a transformers model gets: those of its eager attention.

A model treats a backend whose name it does not know as it treats "eager". It may add the mask to
scores of its own, slice it or extend it, and its `is_causal` need not be true. So a mask must be
additive, and a causal one must never be left out.
"""

from typing import Any

import torch

from ..runtime._torch_private import PrivateTorch
from ._transformers_band import Band, band_of

_private = PrivateTorch(torch)
_FEW_KEYS = 1024  # a single query would gain less by skipping some than it costs to find them

# What can be asked of a mask without its values.
_METADATA = (
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")),
    torch.Tensor.dim,
    torch.Tensor.size,
)
# `generate` calls the first on a static cache's mask, and many layers call the second.
_CONVERSIONS = (torch.Tensor.contiguous, torch.Tensor.to)


class LazyMask(torch.Tensor):  # type: ignore[misc]
    """An additive mask, whose values are made only if something reads or changes them.

    Most models hand it straight to attention, which is quicker with a boolean mask, and quicker
    still with a band and none.
    """

    band: Band | None
    attended: Any  # booleans, if it is no band
    empty_rows: Any  # the queries that attend to nothing
    opened: Any  # `attended`, with those rows all True
    made: Any

    def dense(self) -> Any:
        """Its values. The caller may change them, so from now on only they count."""
        if self.made is None:
            self.made = self._new_values()
        return self.made

    def _new_values(self) -> Any:
        attended = self.attended
        if self.band is not None:
            attended = self.band.attended(self.shape[2], self.shape[3], self.device)
        return as_additive(attended.expand(self.shape), self.dtype)

    def _converted(self, conversion: Any, args: Any, kwargs: Any) -> Any:
        """It stays lazy, so that a checkpointed layer makes the same call when it runs again."""
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        if conversion(like, *args, **kwargs) is like:
            return self
        return conversion(self._new_values(), *args, **kwargs)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _METADATA or _is_inspected():
            return super().__torch_function__(func, (), args, kwargs)
        kwargs = {name: _made(x) for name, x in (kwargs or {}).items()}
        if func in _CONVERSIONS and _is_unread(args[0]) and "memory_format" not in kwargs:
            return args[0]._converted(func, _made(args[1:]), kwargs)
        return func(*_made(args), **kwargs)


def _is_unread(value: Any) -> bool:
    return not torch.compiler.is_compiling() and isinstance(value, LazyMask) and value.made is None


def _made(value: Any) -> Any:
    """With each lazy mask in it replaced by its values."""
    if type(value) in (tuple, list):
        return type(value)(map(_made, value))
    return value.dense() if isinstance(value, LazyMask) else value


def _is_inspected() -> bool:
    """Whether torch.compile is reading a layer's inputs, to guard on the placeholder's strides."""
    return not torch.compiler.is_dynamo_compiling() and _private.compile_context() is not None


def make_mask(**arguments: Any) -> Any:
    """The mask function that transformers calls."""
    from transformers.masking_utils import eager_mask, sdpa_mask

    # A tracer would record the placeholder, not the mask.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return eager_mask(**arguments)
    is_causal = arguments.setdefault("allow_is_causal_skip", False)
    dtype, keys = arguments.get("dtype", torch.float32), arguments["kv_length"]
    if "q_length" in arguments:
        queries, device = arguments["q_length"], arguments.get("device", "cpu")
    else:  # earlier releases of transformers 5
        queries, device = len(arguments["cache_position"]), arguments["cache_position"].device
    shape = arguments["batch_size"], 1, queries, keys
    if (band := band_of(arguments)) is not None:
        return _lazy_mask(band, None, shape, dtype, device)
    # If causal, this is None when a single query sees every key, or the queries start at the first.
    attended = sdpa_mask(**arguments)
    if attended is None:
        band = Band(None if queries == 1 else 0)
        return _lazy_mask(band, None, shape, dtype, device) if is_causal else None
    if attended.shape[2] == 1 and keys <= _FEW_KEYS:
        return as_additive(attended, dtype)
    return _lazy_mask(None, attended, attended.shape, dtype, attended.device)


def _lazy_mask(
    band: Band | None, attended: Any, shape: tuple[int, ...], dtype: Any, device: Any
) -> Any:
    # NaN, so that code which gets around `__torch_function__` cannot go unnoticed.
    mask = torch.full((), torch.nan, dtype=dtype, device=device).expand(shape).as_subclass(LazyMask)
    mask.band, mask.attended, mask.made = band, attended, None
    if attended is not None:
        rows = attended[:, :, :1] if attended.stride(2) == 0 else attended
        mask.empty_rows = ~rows.any(-1, keepdim=True)
        mask.opened = rows | mask.empty_rows
    return mask


def as_additive(attended: Any, dtype: Any) -> Any:
    return torch.where(attended, attended.new_zeros((), dtype=dtype), torch.finfo(dtype).min)
