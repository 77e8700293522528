"""The passes of attention's gradient, and their tiles. See kernels/attention/backward."""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from ...core._builder import ceil_div, round_up
from ...core._config import PartialConfig
from ...core._footprint import Footprint
from ...runtime._arch import Device
from ...runtime._sizes import decide
from ._problem import UNLIMITED, Problem

_MAX_PART_BYTES = 256 * 10**6
_TILE_STEPS = 1.5  # what starting and finishing a tile is worth


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class GradientConfig(PartialConfig):
    """For tests and for measuring: the public calls leave all these to be chosen."""

    head_splits: int | None = None  # blocks among which a group's query heads are divided
    section_heads: int | None = None
    stages: int | None = None  # wgmma
    own_in_registers: bool | None = None  # wgmma
    overlaps_steps: bool | None = None  # wgmma
    adds_by_tma: bool | None = None  # wgmma; rather than from registers


class Pass(NamedTuple):
    owns_keys: bool
    sums_qk: bool  # dK, or dQ if it owns queries
    sums_values: bool
    adds_queries: bool


class Tiling(NamedTuple):
    version: str
    passes: tuple[Pass, ...]
    sizes: tuple[int, int]  # of the tiles of keys and of values
    own: int
    step: int
    part: int  # the lines of a step that are scored at once
    footprint: Footprint
    constants: tuple[tuple[str, Hashable], ...] = ()
    head_splits: int = 1
    section_heads: int | None = None


_Passes = tuple[Pass, ...]
_FUSED: _Passes = (Pass(True, True, True, True),)
_TWO: _Passes = (Pass(True, True, True, False), Pass(False, True, False, False))
_THREE: _Passes = (Pass(True, False, True, False), Pass(True, True, False, False), _TWO[1])


def choose_tiling(
    problem: Problem, device: Device, version: str, config: GradientConfig | None, is_ordered: bool
) -> Tiling:
    """`version` is the forward call's, which has shown that it can run."""
    config, features = config or GradientConfig(), device.features
    is_empty = problem.q.size == 0 or problem.k.size == 0
    if version == "simple" or is_empty or problem.dtype.size != 2 or not features.has_mma:
        return _simple(problem)
    if version in ("auto", "wgmma") and features.has_wgmma:
        tiling = _wgmma(problem, device, config, is_ordered)
    else:
        tilings = _mma_tilings(problem, is_ordered)
        fitting = (x for x in tilings if x.footprint.shared_bytes <= device.shared_bytes)
        tiling = min(fitting, key=lambda x: len(x.passes))
    splits = config.head_splits or _head_splits(problem, device, tiling)
    return tiling._replace(head_splits=splits, section_heads=config.section_heads)


def _simple(problem: Problem) -> Tiling:
    real = problem.real.size
    step = 128 // real
    footprint = Footprint(128, (64 + step) * (32 * real + 16), 168 if real == 4 else 255)
    return Tiling("simple", _THREE, _sizes(problem, 32), 64, step, step, footprint)


def mask_tiling(problem: Problem, main: Tiling) -> Tiling:
    """For the gradients of the mask, and of a score's arrays."""
    if main.version == "simple":
        return main
    footprint = Footprint(128, max(256 * max(problem.padded_sizes), 64 * 65 * 4), 255)
    return Tiling("mma", (), main.sizes, 64, 64, 64, footprint)


def _sizes(problem: Problem, unit: int) -> tuple[int, int]:
    return round_up(int(problem.k.shape[3]), unit), round_up(int(problem.v.shape[3]), unit)


def _note_bytes(problem: Problem, queries: int) -> int:
    return queries * (12 if problem.changes_scores else 8)


def _mma_tilings(problem: Problem, is_ordered: bool) -> Iterator[Tiling]:
    """Largest first."""
    sizes = _sizes(problem, 32)
    sums = sum(sizes) // 2  # a thread's registers
    has_room = sums <= 160
    for own, step in (128, 64), (128, 32), (64, 32), (64, 16), (32, 16):
        if (sums if has_room else max(sizes) // 2) + step > 192:
            continue
        warps = own // 16
        shares = [n for n in (2, 4) if sizes[0] % (16 * n) == 0 and step * n % own == 0]
        is_fused = has_room and not is_ordered and bool(shares) and step * sizes[0] <= 64 * own
        shared = 2 * (own + 2 * step) * sum(sizes) + is_fused * 2 * own * step
        shared += round_up(2 * _note_bytes(problem, step) + 16, 1024)
        # The squarest share reads the fewest fragments.
        share = min(shares, key=lambda n: sizes[0] // n + 16 * step * n // own, default=1)
        passes = _FUSED if is_fused else _TWO if has_room else _THREE
        footprint = Footprint(32 * warps, shared, 255)
        yield Tiling("mma", passes, sizes, own, step, step, footprint, (("kColumnShares", share),))


def _wgmma(problem: Problem, device: Device, config: GradientConfig, is_ordered: bool) -> Tiling:
    sizes = _sizes(problem, 64)
    if max(sizes) <= 128:
        sizes = max(sizes), max(sizes)
        step, part = 8192 // sizes[0], 64
        passes = _TWO if is_ordered else _FUSED
    else:
        step = part = 64 if sum(sizes) <= 384 else 48
        passes = _TWO if sum(sizes) <= 256 else _THREE

    def shared_bytes(stages: int, own_stages: int) -> int:
        tiles = 2 * sum(sizes) * (128 * own_stages + step * stages)
        exchange = (passes == _FUSED) * (2 * 2 * 128 * step + 4 * 2 * 64 * 64)
        return tiles + exchange + round_up(stages * _note_bytes(problem, step) + 512, 1024)

    depths = [(n, own) for own in (2, 1) for n in ([config.stages] if config.stages else (3, 2))]
    stages, own_stages = next(x for x in depths if shared_bytes(*x) <= device.shared_bytes)
    extras = problem.mask, problem.rule, problem.score, problem.softcap, problem.dropout
    is_plain = all(x is None for x in extras)
    in_registers = config.own_in_registers
    constants = {
        "kStages": stages,
        "kOwnStages": own_stages,
        "kOwnInRegisters": sizes == (64, 64) and is_plain if in_registers is None else in_registers,
        # In the other passes, ptxas would serialize the products.
        "kOverlapsSteps": passes == _FUSED and config.overlaps_steps is not False,
        "kAddsByTma": config.adds_by_tma is not False,
    }
    footprint = Footprint(384, shared_bytes(stages, own_stages), 168)
    return Tiling("wgmma", passes, sizes, 128, step, part, footprint, tuple(constants.items()))


def is_uneven(problem: Problem) -> bool:
    """Whether some tiles take far longer than others."""
    is_one_sided = (problem.left >= UNLIMITED) != (problem.right >= UNLIMITED)
    return problem.form == "varlen" or problem.lists_steps or is_one_sided


def _head_splits(problem: Problem, device: Device, tiling: Tiling) -> int:
    """More blocks fill the GPU more evenly, but must write their parts of dK and dV in float32."""
    if problem.group == 1:
        return 1
    slots = device.sm_count * tiling.footprint.blocks_per_sm(device)
    batch, heads, keys, _ = problem.k.shape
    tiles = batch * heads * ceil_div(keys, tiling.own)
    steps = ceil_div(problem.longest[0], tiling.step)
    shape = _Splitting(slots, tiling.own * sum(tiling.sizes) * 4, is_uneven(problem))
    return decide(shape, (problem.group, tiles, steps))


@dataclasses.dataclass(frozen=True)
class _Splitting:
    slots: int
    tile_bytes: int  # of one split's parts
    is_uneven: bool

    def __call__(self, sizes: tuple[int, ...]) -> int:
        group, tiles, steps = sizes

        def time(splits: int) -> float:
            """In steps. A tile's parts take about three, to write and to read again."""
            longest = steps * group // splits + _TILE_STEPS + 3 * (splits > 1)
            if not self.is_uneven:
                return ceil_div(tiles * splits, self.slots) * longest
            mean = longest - steps * group / splits / 2
            return max(longest, tiles * splits / self.slots * mean + 0.1 * longest)

        most = min(group, max(1, _MAX_PART_BYTES // (tiles * self.tile_bytes)))
        return min((n for n in range(1, most + 1) if group % n == 0), key=time)
