"""The few kernels that serve one weight for every number of rows, so that few are compiled."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from ...core._buckets import bucket
from ...core._builder import round_up
from ...core._select import Choice
from ...runtime._arch import Device

MOST_ROWS = 8192
_MOST_KERNELS = 8  # with the one that adds up a split K
_SAMPLED_ROWS = (8, 16, 32, 64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)


def row_bucket(rows: int) -> int:
    """Tiles are at least 8 wide for a few rows, and otherwise 64 high."""
    return bucket(round_up(rows, 8 if rows <= 16 else 16 if rows <= 64 else 64))


class Menu:
    def __init__(self, product: Any, device: Device) -> None:
        self._device = device
        samples = [_slowdowns(product.with_rows(rows), device) for rows in _SAMPLED_ROWS]
        kept = {min(sample, key=sample.__getitem__): None for sample in samples}
        # Kernels that are second best everywhere may serve better than the best at one size.
        kept |= {kernel: None for sample in samples for kernel in sample if sample[kernel] < 1.03}

        def loss_without(dropped: Hashable) -> float:
            best = (min(s.get(k, 1e3) for k in kept if k is not dropped) for s in samples)
            return sum((slowdown - 1) ** 2 for slowdown in best)

        while len(kept) + any(_is_split(tiling) for _, tiling in kept) > _MOST_KERNELS:
            del kept[min(reversed(kept), key=loss_without)]
        self._kernels = list(kept)

    def quickest(self, product: Any) -> Choice:
        choices = [
            choice
            for variant, tiling in self._kernels
            for choice in variant.choices_with(tiling, product.problem, self._device)
        ]
        return _quickest(choices or product.choices(self._device, "auto", None), product)


def _slowdowns(product: Any, device: Device) -> dict[Any, float]:
    """By kernel: its estimated time, as a multiple of the best one's."""
    choices = product.choices(device, "auto", None)
    best = _quickest(choices, product)
    limit = max(product.workspace_limit, best.workspace_bytes)
    found: dict[Any, float] = {}
    for variant, tiling, microseconds, workspace_bytes, _ in choices:
        if workspace_bytes <= limit:
            kernel = variant, replace(tiling, split_k=1 + _is_split(tiling))
            found[kernel] = min(microseconds / best.microseconds, found.get(kernel, 1e3))
    return found


def _quickest(choices: Sequence[Choice], product: Any) -> Choice:
    limit = product.workspace_limit
    return min(choices, key=lambda choice: (choice.workspace_bytes > limit, choice.microseconds))


def _is_split(tiling: Any) -> bool:
    """A kernel stores plain sums or a finished result. The number of parts is only a parameter."""
    return bool(tiling.split_k > 1)
