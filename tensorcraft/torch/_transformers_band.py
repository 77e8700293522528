"""Recognizes the masks of transformers that are only causal, or causal within a window."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch


class Band(NamedTuple):
    """Query i sees the `window` keys up to key i + shift, or all of those."""

    # None puts the last query on the last key. A static cache may keep its length in a tensor.
    shift: Any
    window: int | None = None

    def attended(self, queries: int, keys: int, device: Any) -> Any:
        shift = keys - queries if self.shift is None else self.shift
        last = torch.arange(queries, device=device)[:, None] + shift
        key = torch.arange(keys, device=device)
        return key <= last if self.window is None else (key <= last) & (key > last - self.window)


def band_of(arguments: Mapping[str, Any]) -> Band | None:
    """From the arguments of a mask function, if its mask is a band that leaves no query empty."""
    from transformers.masking_utils import causal_mask_function, sliding_window_causal_mask_function

    function, window = arguments.get("mask_function"), arguments.get("local_size")
    if function is causal_mask_function:
        window = None
    elif not window or not _is_same(function, sliding_window_causal_mask_function(window)):
        return None
    if "q_offset" not in arguments:  # earlier releases of transformers 5
        return None
    queries, keys = arguments["q_length"], arguments["kv_length"]
    first_key, padding = arguments.get("kv_offset", 0), arguments.get("attention_mask")
    shift = arguments["q_offset"] - first_key  # a new tensor, as the cache will change its own
    is_on_device = isinstance(shift, torch.Tensor)
    if is_on_device and (shift.numel() != 1 or isinstance(first_key, torch.Tensor)):
        return None

    # Where transformers lets a mask be left out, it too waits for the device to look at the mask.
    may_wait = arguments["allow_is_causal_skip"] and not _is_capturing(arguments.get("device"))
    if not may_wait and padding is not None:
        return None
    if not may_wait and is_on_device:
        return Band(shift.reshape(()).to(arguments.get("device"), torch.int32), window)
    shift = int(shift)
    if not 0 <= shift <= keys - queries:
        return None
    if padding is not None:
        used = padding[:, first_key : first_key + shift + queries]
        if used.shape[1] < shift + queries or not used.all():
            return None
    return Band(None if shift == keys - queries else shift, window)


def _is_capturing(device: Any) -> bool:
    is_cuda = torch.device(device or "cpu").type == "cuda"
    return is_cuda and bool(torch.cuda.is_current_stream_capturing())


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
