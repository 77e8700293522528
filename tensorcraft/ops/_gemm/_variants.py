"""The rungs as variants: each lists its legal tilings, with an estimate of their time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...core._builder import PlanBuilder, round_up
from ...core._select import Choice, Variant, require_fields
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._config import GemmConfig
from ._fma_rungs import DoubleBuffer, Naive, Tiled
from ._launch import add_product, cut_k
from ._pack import packed_bytes
from ._problem import Problem
from ._reduce import sharing_lanes
from ._rung import OFF_UNLESS_ASKED, Loader, Rung, Setup, Tiling
from ._sliced_rung import SlicedK
from ._thin import is_shallow
from ._warp_rungs import Mma, TensorCore
from ._wgmma_rung import Wgmma

_LAUNCH_MICROSECONDS = 2.0  # each further launch, on the GPU or on the host
_REDUCE_MICROSECONDS = 1.4  # the launch that adds up a split K
_MIN_K_PER_PART = 128
_TINY = 64


class RungVariant(Variant):
    config_type = GemmConfig

    def __init__(self, rung: Rung) -> None:
        self.rung, self.name = rung, rung.version

    def choices(self, product: Any, device: Device, given: dict[str, Any]) -> list[Choice]:
        return self.choices_for(product.problem, device, given)

    def add_launches(self, builder: PlanBuilder, product: Any, tiling: Tiling) -> None:
        add_product(builder, self.rung, tiling, product.problem)

    def choices_for(self, problem: Problem, device: Device, given: dict[str, Any]) -> list[Choice]:
        rung = self.rung
        route = rung.route(problem, device)
        require_fields(self.name, given, rung.fields)
        # Rungs come fastest first. A later one can win only by sparing a copy, or on tiny matrices.
        may_settle = not given and max(problem.m, problem.n) >= _TINY and self._may_settle(problem)
        choices: list[Choice] = []
        errors = []
        usual_swaps = _swaps(problem, given)
        for swap in dict.fromkeys((*usual_swaps, *_allowed_swaps(problem, given))):
            oriented, way = (problem.swapped(), route.swapped()) if swap else (problem, route)
            presets = _fitting(rung.presets(way), oriented, given) if swap in usual_swaps else ()
            others = *rung.fitted(oriented, way), *rung.cut_to_fit(oriented, way, device)
            for preset in (*presets, *(x for x in others if _agree(x, given))):
                fields = {**preset, **given, "swap_operands": swap}
                try:
                    setup = rung.set_up(fields, way, oriented, device)
                except ConfigError as error:
                    errors.append(error)
                    continue
                settles = may_settle and not any(access.packs for access in setup.accesses)
                if "split_k" in given:  # it stays as given, for sizes that cut K differently
                    (choice,) = self._splits(setup, oriented, device, [given["split_k"]])
                    choices.append(choice._replace(tiling=setup.tiling))
                else:
                    counts = _part_counts(rung, setup, oriented, device)
                    choices += self._splits(setup, oriented, device, counts, settles)
        if not choices:
            raise errors[0]
        return choices

    def _may_settle(self, problem: Problem) -> bool:
        if isinstance(self.rung, Wgmma):  # mma has tiles for a short K
            return self.rung.loader != Loader() or not is_shallow(problem)
        return not isinstance(self.rung, SlicedK)

    def choices_with(
        self, tiling: Tiling, problem: Problem, device: Device, in_any_orientation: bool = False
    ) -> list[Choice]:
        """Those that need no other kernel than this tiling's."""
        # A menu may lack a tile for this many rows, which then do better on those for 64.
        is_between = _TINY // 4 < problem.m <= _TINY // 2
        try:
            setup, oriented = self.rung.set_up_for(tiling, problem, device)
        except ConfigError:
            return []
        is_usual = in_any_orientation or is_between or tiling.swap_operands in _swaps(problem, {})
        if tiling.max_block_n:
            setups = self._refitted(setup, oriented, device)
        else:
            setups = [setup] if is_usual or self.rung.fitted(oriented, setup.route) else []
        is_split = tiling.split_k > 1
        choices: list[Any] = []
        for each in setups:
            whole = each._replace(tiling=each.tiling._replace(split_k=1))
            counts = _part_counts(self.rung, whole, oriented, device) if is_split else [1]
            choices += self._splits(each, oriented, device, counts)
        return [choice for choice in choices if (choice.tiling.split_k > 1) == is_split]

    def _refitted(self, setup: Setup, problem: Problem, device: Device) -> list[Setup]:
        """The same kernel's tiles for this problem."""
        tiling, route = setup.tiling, setup.route
        kept = {"swap_operands": tiling.swap_operands}
        return [
            self.rung.set_up(tile | kept, route, problem, device)
            for tile in self.rung.cut_to_fit(problem, route, device)
            if (tile["block_m"], tile["max_block_n"]) == (tiling.block_m, tiling.max_block_n)
        ]

    def _splits(
        self,
        setup: Setup,
        problem: Problem,
        device: Device,
        counts: Iterable[int],
        settles: bool = False,
    ) -> Iterator[Any]:
        for count in counts:
            parts, tiling = cut_k(setup, problem, count)[0], setup.tiling
            if parts != tiling.split_k:
                tiling = tiling._replace(split_k=parts)
            cost = _estimate(self.rung, setup._replace(tiling=tiling), problem, device)
            yield Choice(self, tiling, *cost, settles)


VARIANTS = tuple(
    RungVariant(rung()) for rung in (Wgmma, SlicedK, Mma, TensorCore, DoubleBuffer, Tiled, Naive)
)


def _fitting(
    presets: Sequence[dict[str, Any]], problem: Problem, given: dict[str, Any]
) -> Sequence[dict[str, Any]]:
    """The presets worth estimating, bent to suit the fields that are given."""
    if not given:
        # A tile that is half empty loses to a smaller one.
        for name, length in ("block_n", problem.n), ("block_m", problem.m):
            smallest = min(preset[name] for preset in presets)
            presets = [p for p in presets if p[name] < 2 * length or p[name] == smallest]
        return presets
    rows = 1 if "warpgroups" not in given or given.get("ping_pong") else 64 * given["warpgroups"]
    units = {
        "block_m": given.get("thread_m") or given.get("warp_m") or rows,
        "block_n": given.get("thread_n") or given.get("warp_n") or 1,
    }
    bent = []
    for preset in presets:
        blocks = {name: round_up(preset[name], unit) for name, unit in units.items()}
        # A preset's other fields suit only its own block.
        is_own = all(given.get(name, 0) == 0 and blocks[name] == preset[name] for name in blocks)
        kept = {name: preset[name] for name in preset if is_own or name == "block_k"}
        bent.append({**kept, **blocks})
    return bent


def _agree(fitted: dict[str, Any], given: dict[str, Any]) -> bool:
    if "block_m" in given or "block_n" in given:
        given = dict.fromkeys(OFF_UNLESS_ASKED, False) | given
    return all(given.get(name, value) == value for name, value in fitted.items())


def _allowed_swaps(problem: Problem, given: dict[str, Any]) -> tuple[bool, ...]:
    if problem.has_block_scales:
        if given.get("swap_operands"):
            raise ConfigError("swap_operands cannot be used with block scales")
        return (False,)
    if "swap_operands" in given:
        return (given["swap_operands"],)
    # Whoever names a tile means it for M and N as given.
    return (False,) if "block_m" in given or "block_n" in given else (False, True)


def _swaps(problem: Problem, given: dict[str, Any]) -> tuple[bool, ...]:
    """The orientations that suit the presets."""
    if len(allowed := _allowed_swaps(problem, given)) == 1:
        return allowed
    # Stores want rows that are contiguous. Only a thin side is worth giving that up for: tiles can
    # be much narrower than they can be short.
    usual = problem.is_column_major and min(problem.m, problem.n) > 1
    rows, columns = (problem.n, problem.m) if usual else (problem.m, problem.n)
    if rows <= _TINY // 2 and columns >= _TINY:
        return (not usual,)
    return (usual, not usual) if rows < _TINY else (usual,)


def _part_counts(rung: Rung, setup: Setup, problem: Problem, device: Device) -> list[int]:
    """K is split only to occupy SMs that would have nothing to do."""
    tiling = setup.tiling
    blocks = tiling.tile_count(problem) * tiling.cluster
    if blocks >= rung.tiles_to_fill(setup, problem, device) or tiling.stream_k:
        return [1]
    slots = device.sm_count * rung.tiles_per_block(tiling)
    most = slots * rung.footprint(setup, problem).blocks_per_sm(device) // blocks
    limit = problem.k * setup.route.spread // _MIN_K_PER_PART
    return sorted({1, *(max(1, min(n, limit)) for n in (most, most // 2, most // 4))})


def _estimate(rung: Rung, setup: Setup, problem: Problem, device: Device) -> tuple[float, int]:
    """Microseconds, and bytes of workspace."""
    tiling, route = setup.tiling, setup.route
    bytes_per_microsecond = device.memory_gb_per_s * 1e3
    extra, workspace = 0.0, rung.workspace_bytes(setup, problem, device)
    traffic = problem.out.size * problem.out.dtype.size
    for side, access in zip((problem.a, problem.b), setup.accesses):
        copy = packed_bytes(side, access, route)
        traffic += copy or side.stored_bytes
        if copy:
            workspace += copy
            extra += _LAUNCH_MICROSECONDS + (side.stored_bytes + copy) / bytes_per_microsecond
    if route.parts > 1:  # clearing the flag, and the kernel that stands in
        extra += 2 * _LAUNCH_MICROSECONDS
    if tiling.split_k > 1:
        parts = tiling.split_k * problem.out.size * problem.output.sums.size
        workspace += parts
        in_turn = tiling.split_k / sharing_lanes(tiling.split_k, problem.out, device)
        extra += _REDUCE_MICROSECONDS + parts / bytes_per_microsecond + in_turn / 50
    compute = rung.cycles(setup, problem, device) / device.clock_mhz
    memory = traffic / bytes_per_microsecond + 1.5  # before the first byte, and after the last
    # Whichever is slower sets the time, and the two never overlap perfectly.
    return (compute**4 + memory**4) ** 0.25 + extra, workspace
