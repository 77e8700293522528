"""Recognizes the masks of transformers that are only causal, or only a window."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch


class Band(NamedTuple):
    """Query i sees the `window` keys up to key i + shift, or all of those, and `ahead` more."""

    # None puts the last query on the last key. A static cache may keep its length in a tensor.
    shift: Any
    window: int | None = None
    ahead: int = 0  # only with a window, and with as many queries as keys

    def attended(self, queries: int, keys: int, device: Any) -> Any:
        shift = keys - queries if self.shift is None else self.shift
        own = torch.arange(queries, device=device)[:, None] + shift
        key = torch.arange(keys, device=device)
        attended = key <= own + self.ahead
        return attended if self.window is None else attended & (key > own - self.window)


def band_of(arguments: Mapping[str, Any]) -> Band | None:
    """From the arguments of a mask function, if its mask is a band that leaves no query empty."""
    from transformers import masking_utils

    if "q_offset" not in arguments:  # earlier releases of transformers 5
        return None
    function, size = arguments.get("mask_function"), arguments.get("local_size")
    if function is masking_utils.causal_mask_function:
        return _causal_band(arguments, None)
    if size and _is_same(function, masking_utils.sliding_window_causal_mask_function(size)):
        return _causal_band(arguments, size)
    if size and _is_same(function, masking_utils.sliding_window_bidirectional_mask_function(size)):
        return _two_sided_band(arguments, size)
    return None


def _causal_band(arguments: Mapping[str, Any], window: int | None) -> Band | None:
    queries, keys = arguments["q_length"], arguments["kv_length"]
    first_key, padding = arguments.get("kv_offset", 0), arguments.get("attention_mask")
    shift = arguments["q_offset"] - first_key  # a new tensor, as the cache will change its own
    is_on_device = isinstance(shift, torch.Tensor)
    if is_on_device and (shift.numel() != 1 or isinstance(first_key, torch.Tensor)):
        return None

    may_wait, device = _may_wait(arguments, "allow_is_causal_skip"), arguments.get("device")
    if not may_wait and padding is not None:
        return None
    if not may_wait and is_on_device:
        return Band(shift.reshape(()).to(device, torch.int32), window)
    shift = int(shift)
    if not 0 <= shift <= keys - queries:
        return None
    if not may_wait and queries == 1 and window and first_key == 0:
        # A static window that is still filling. A number would be compiled into the step.
        return Band(torch.full((), shift, dtype=torch.int32, device=device), window)
    if padding is not None:
        used = padding[:, first_key : first_key + shift + queries]
        if used.shape[1] < shift + queries or not used.all():
            return None
    return Band(None if shift == keys - queries else shift, window)


def _two_sided_band(arguments: Mapping[str, Any], reach: int) -> Band | None:
    keys, padding = arguments["kv_length"], arguments.get("attention_mask")
    offsets = arguments["q_offset"], arguments.get("kv_offset", 0)
    if any(isinstance(x, torch.Tensor) or x != 0 for x in offsets):
        return None
    if not reach <= keys == arguments["q_length"]:  # for fewer keys, a model may expect None
        return None
    if padding is not None:
        may_wait = _may_wait(arguments, "allow_is_bidirectional_skip")
        if not may_wait or padding.shape[1] < keys or not padding.all():
            return None
    return Band(None, reach + 1, reach)


def _may_wait(arguments: Mapping[str, Any], may_skip: str) -> bool:
    """Where transformers lets a mask be left out, it too waits for the device to look at it."""
    is_cuda = torch.device(arguments.get("device") or "cpu").type == "cuda"
    is_capturing = is_cuda and torch.cuda.is_current_stream_capturing()
    return bool(arguments.get(may_skip)) and not is_capturing


def _is_same(given: Any, known: Any) -> bool:
    """transformers makes its mask functions anew each time, as closures over their settings."""
    if isinstance(known, tuple):
        is_alike = isinstance(given, tuple) and len(given) == len(known)
        return is_alike and all(map(_is_same, given, known))
    if not callable(known):
        return type(given) is type(known) and bool(given == known)
    if getattr(given, "__code__", None) is not known.__code__:
        return False
    cells = (tuple(x.cell_contents for x in f.__closure__ or ()) for f in (given, known))
    return _is_same(*cells)
