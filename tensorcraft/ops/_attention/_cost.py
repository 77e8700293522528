"""A variant's tilings: the split of the keys, the order of the tiles, and the estimated time."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...core._builder import ceil_div
from ...core._select import require_fields
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._problem import Problem
from ._shares import MAX_SHARES, chosen_shares, share_bytes, suits_shares
from ._versions import Tiling, Version

_MAX_SPLITS = 256
_SECTION_BYTES = 24 * 2**20  # of keys and values; half an H100's L2 cache
_TILE_CYCLES = 1500  # to start and to finish a tile
_MERGE_CYCLES = 4000
MAX_SPLIT_BYTES = 64 * 10**6
# Paged lengths are unknown, and without shares one far above the others would run alone. Splits
# insure against that, at a price for equal lengths: 3% for two and 4% for four (H100, 64 sequences
# of 4096).
_LONE_SEQUENCE_SHARE = 1 / 16


def tile_grid(version: Version, tiling: Tiling, problem: Problem) -> tuple[int, int]:
    """The heads, over all batches, that have tiles of their own; and each one's tiles of rows."""
    packed = problem.group if version.packs_heads else 1
    heads, rows = problem.q.shape[0] * problem.q.shape[1] // packed, problem.queries * packed
    if problem.is_packed:
        return heads, rows // tiling.block_m + problem.sequences
    return heads, ceil_div(rows, tiling.block_m)


def tilings(
    version: Version, problem: Problem, device: Device, given: dict[str, Any]
) -> list[tuple[Tiling, float]]:
    """For each legal tile, its best split and the cycles that it takes. Raises ConfigError."""
    presets = version.presets(problem, device)
    require_fields(version.name, given, version.fields)
    found, errors = [], []
    for preset in presets:
        try:
            tiling = version.complete({**preset, **given}, problem, device)
            _check(version, tiling, problem, device)
        except ConfigError as error:
            errors.append(error)
            continue
        splits = [tiling] if "split_kv" in given else _splits(version, tiling, problem, device)
        cycles = {split: _cycles(version, split, problem, device) for split in splits}
        best = min(cycles, key=cycles.__getitem__)
        schedule = _schedule(version, best, problem, device)
        serving = _serving(version, best, problem, device, given)
        found.append((replace(best, **{**schedule, **serving, **given}), cycles[best]))
    if not found:
        raise errors[0]
    return found


def _check(version: Version, tiling: Tiling, problem: Problem, device: Device) -> None:
    shared_bytes = version.footprint(tiling, problem, device).shared_bytes
    if shared_bytes > device.shared_bytes:
        raise ConfigError(
            f"a tile of {tiling.block_m} x {tiling.block_n} with {tiling.stages} stage(s) needs "
            f"{shared_bytes} bytes of shared memory, and {device.arch} has {device.shared_bytes}; "
            "use a smaller tile or fewer stages"
        )
    if problem.lists_steps and tiling.block_n > 128:
        raise ConfigError(
            f"block_n is {tiling.block_n}; with a boolean mask or a tc.Mask, use 128 or less"
        )
    if tiling.split_kv > _MAX_SPLITS:
        raise ConfigError(f"split_kv is {tiling.split_kv}; use {_MAX_SPLITS} or fewer")
    if tiling.shares is not None:
        if problem.form != "paged" or tiling.split_kv > 1:
            raise ConfigError("shares needs a paged cache, and takes the place of split_kv")
        if tiling.shares > MAX_SHARES:
            raise ConfigError(f"shares is {tiling.shares}; use {MAX_SHARES} or fewer")
    if tiling.decodes_apart and not (problem.form == "paged" and problem.is_packed):
        raise ConfigError("decodes_apart needs a paged cache and cu_seqlens_q")


def _serving(
    version: Version, tiling: Tiling, problem: Problem, device: Device, given: dict[str, Any]
) -> dict[str, Any]:
    """What a paged call does about sequences that differ, which it cannot see."""
    if "shares" in given:
        return {"split_kv": 1}
    if "shares" in version.fields and "split_kv" not in given and suits_shares(problem):
        shares = chosen_shares(tiling, problem, device)
        if share_bytes(replace(tiling, shares=shares), problem) <= MAX_SPLIT_BYTES:
            return {"shares": shares, "split_kv": 1}
    if "decodes_apart" in version.fields and problem.form == "paged" and problem.is_packed:
        return {"decodes_apart": problem.queries < problem.sequences * problem.longest[0]}
    return {}


def _splits(version: Version, tiling: Tiling, problem: Problem, device: Device) -> Iterator[Tiling]:
    heads, row_tiles = tile_grid(version, tiling, _as_prompts(problem))
    slots = device.sm_count * version.footprint(tiling, problem, device).blocks_per_sm(device)
    filling = slots // (heads * row_tiles)
    steps = max(_steps(version, tiling, problem, *problem.longest))
    most = min(_MAX_SPLITS, steps // 2, MAX_SPLIT_BYTES // _split_bytes(problem))
    for count in sorted({min(n, most) for n in (2, 3, 4, 8, filling // 2, filling)} | {1}):
        if count >= 1:
            yield replace(tiling, split_kv=count)


def _split_bytes(problem: Problem) -> int:
    rows = problem.out.size // problem.out.shape[3]
    return rows * (problem.padded_sizes[1] + 2) * problem.real.size


def _steps(
    version: Version, tiling: Tiling, problem: Problem, queries: int, keys: int
) -> list[int]:
    """The steps of some evenly spaced tiles of one sequence, as Problem::take_tile counts them."""
    packed = problem.group if version.packs_heads else 1
    shift = keys - queries if problem.bottom_right else 0
    tiles, counts = ceil_div(queries * packed, tiling.block_m), []
    for tile in {(tiles - 1) * i // 16 for i in range(17)}:
        stop = queries * packed - tile * tiling.block_m
        begin = max(max(stop - tiling.block_m, 0) // packed + shift - problem.left, 0)
        end = min((stop - 1) // packed + shift + problem.right + 1, keys)
        counts.append(max(1, ceil_div(end, tiling.block_n) - begin // tiling.block_n))
    return counts


def _as_prompts(problem: Problem) -> Problem:
    """Packed queries of a paged call are mostly in its longest sequences."""
    if problem.form != "paged" or not problem.is_packed:
        return problem
    _, heads, tokens, size = problem.q.shape
    count = ceil_div(tokens, problem.longest[0])
    q = problem.q.view((count, heads, problem.longest[0], size), (0, 0, 0, 0))
    return replace(problem, q=q, sequences=count, is_packed=False)


def _cycles(version: Version, tiling: Tiling, problem: Problem, device: Device) -> float:
    problem = _as_prompts(problem)
    heads, row_tiles = tile_grid(version, tiling, problem)
    splits, blocks = tiling.split_kv, heads * row_tiles * tiling.split_kv
    slots = device.sm_count * version.footprint(tiling, problem, device).blocks_per_sm(device)
    steps = _steps(version, tiling, problem, *problem.longest)
    longest, mean = ceil_div(max(steps), splits), statistics.fmean(steps) / splits
    readers = heads * row_tiles / (problem.sequences * problem.k.shape[1])  # of each key
    if problem.form == "varlen":
        usual = (ceil_div(n, problem.sequences) for n in (problem.queries, problem.keys))
        mean = statistics.fmean(_steps(version, tiling, problem, *usual)) / splits
    bytes_per_cycle = device.memory_gb_per_s * 1e3 / device.clock_mhz
    step_bytes = tiling.block_n * problem.key_bytes / readers

    def wave(count: int, steps: float) -> float:
        compute = version.step_cycles(tiling, problem, device, ceil_div(count, device.sm_count))
        return _TILE_CYCLES + steps * max(compute, count * step_bytes / bytes_per_cycle)

    waves, rest = divmod(blocks, slots)
    if min(steps) == max(steps) and problem.form == "dense":
        cycles = waves * wave(slots, longest) + (wave(rest, longest) if rest else 0)
    else:  # short tiles fill the gaps that long ones leave
        cycles = max(
            blocks / slots * wave(slots, mean), wave(min(blocks, device.sm_count), longest)
        )
    if problem.form == "paged":
        cycles += _LONE_SEQUENCE_SHARE * (1 - 1 / problem.sequences) * wave(1, longest)
    if splits > 1:
        cycles += _MERGE_CYCLES + 2 * splits * _split_bytes(problem) / bytes_per_cycle
    return cycles


def _schedule(version: Version, tiling: Tiling, problem: Problem, device: Device) -> dict[str, Any]:
    """The order of the tiles, which matters when their lengths differ."""
    heads, row_tiles = tile_grid(version, tiling, problem)
    sharing = 1 if version.packs_heads else problem.group
    steps = _steps(version, tiling, problem, *problem.longest)
    is_fixed = problem.form == "dense" and not problem.lists_steps
    is_known = not problem.is_packed and (is_fixed or version.header != "wgmma")
    if is_known and max(steps) - min(steps) <= 1:
        # With one tile each, all heads go abreast: a cache may keep them side by side.
        return {"section_heads": heads if row_tiles == 1 else sharing}
    head_bytes = problem.longest[1] * problem.key_bytes
    has_many_tiles = heads * row_tiles * tiling.split_kv > 2 * device.sm_count
    return {
        "section_heads": min(heads, max(1, _SECTION_BYTES // head_bytes) * sharing),
        "dynamic_schedule": "dynamic_schedule" in version.fields and has_many_tiles,
    }
