"""The few kernels that serve one weight for every number of rows, so that few are compiled."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ...core._buckets import bucket
from ...core._builder import round_up
from ...core._select import Choice
from ...runtime._arch import Device
from ._rung import Tiling

MOST_ROWS = 8192
_MOST_KERNELS = 8  # with the one that adds up a split K
_SAMPLED_ROWS = (16, 32, 48, *sorted({bucket(n, 3) for n in range(64, MOST_ROWS + 1, 64)}))
_NEARLY_BEST = 1.03
_CANNOT = 1e3


def row_bucket(rows: int) -> int:
    """As fine as the tiles that suit so many rows, since one tile too many can cost a wave."""
    return round_up(rows, 16 if rows <= 64 else 64 if rows <= 1024 else 128)


class _Kernel(NamedTuple):
    variant: Any
    tiling: Tiling  # any split_k above 1 is 2, as the number of parts is only a parameter


class Menu:
    def __init__(self, product: Any, device: Device) -> None:
        self._device = device
        samples = [_by_kernel(product.with_rows(rows), device) for rows in _SAMPLED_ROWS]
        # A kernel that is second best at many sizes may serve better than the best at one.
        slowdowns = {
            kernel: [sample[kernel][0] if kernel in sample else _CANNOT for sample in samples]
            for sample in samples
            for kernel, (slowdown, _) in sample.items()
            if slowdown < _NEARLY_BEST
        }
        kept = _fewest(slowdowns)
        chosen = [min(kept, key=lambda kernel: slowdowns[kernel][i]) for i in range(len(samples))]
        served: dict[_Kernel, list[Tiling]] = {}
        for kernel, sample in zip(chosen, samples):
            if kernel in sample:
                served.setdefault(kernel, []).append(sample[kernel][1])
        self._kernels = {kernel: _streaming_as_all(kernel, uses) for kernel, uses in served.items()}
        self._at_samples = {
            rows: self._kernels[kernel]
            for rows, kernel in zip(_SAMPLED_ROWS, chosen)
            if slowdowns[kernel][_SAMPLED_ROWS.index(rows)] < _NEARLY_BEST
        }

    def quickest(self, product: Any) -> Choice:
        known = self._at_samples.get(product.problem.m)
        choices = [
            choice
            for variant, tiling in ([known] if known else self._kernels.values())
            for choice in variant.choices_with(tiling, product.problem, self._device)
        ]
        return product.best_of(choices or product.choices(self._device, "auto", None))  # type: ignore[no-any-return]


def _streaming_as_all(kernel: _Kernel, uses: Sequence[Tiling]) -> _Kernel:
    """Whether an operand streams is compiled in, so it must suit every size that it serves."""
    a, b = all(x.streams_a for x in uses), all(x.streams_b for x in uses)
    return kernel._replace(tiling=kernel.tiling._replace(streams_a=a, streams_b=b))


def _by_kernel(product: Any, device: Device) -> dict[_Kernel, tuple[float, Tiling]]:
    """Each one's best tiling, with its estimated time as a multiple of the best kernel's."""
    choices = product.choices(device, "auto", None)
    best = product.best_of(choices)
    limit = max(product.workspace_limit, best.workspace_bytes)
    found: dict[_Kernel, tuple[float, Tiling]] = {}
    for variant, tiling, microseconds, workspace, _ in sorted(choices, key=lambda x: x[2]):
        if workspace <= limit:
            plain = tiling._replace(
                split_k=min(tiling.split_k, 2), streams_a=False, streams_b=False
            )
            found.setdefault(_Kernel(variant, plain), (microseconds / best.microseconds, tiling))
    return found


def _fewest(slowdowns: dict[_Kernel, list[float]]) -> list[_Kernel]:
    """Drops the kernel that is missed least until few enough are left, and then tries exchanges."""
    kernels, rows = list(slowdowns), list(slowdowns.values())

    def fits(menu: Sequence[int]) -> bool:
        return len(menu) + any(kernels[i].tiling.split_k > 1 for i in menu) <= _MOST_KERNELS

    def loss(menu: Iterable[int]) -> float:
        best = map(min, *(rows[i] for i in menu), [_CANNOT] * len(_SAMPLED_ROWS))
        return float(sum(slowdown**8 for slowdown in best))

    def without_one(menu: list[int]) -> list[list[int]]:
        return [[i for i in menu if i != other] for other in menu if other not in ends]

    winners = [min(range(len(rows)), key=column.__getitem__) for column in zip(*rows)]
    # Programs spend most of their time on a few tokens, and on large batches.
    ends, menu = (winners[0], winners[-1]), list(dict.fromkeys(winners))
    while not fits(menu):
        menu = min(without_one(menu), key=loss)
    while True:
        others = [[*rest, i] for rest in (menu, *without_one(menu)) for i in range(len(rows))]
        better = min(filter(fits, others), key=loss)
        if loss(better) > loss(menu) - 1e-3:
            return [kernels[i] for i in menu]
        menu = better
