"""Decoding that divides paged keys evenly on the device. See kernels/attention/shares.cuh."""

from dataclasses import replace
from typing import NamedTuple

from ...core._builder import ceil_div
from ...runtime._arch import Device
from ._problem import MAX_LENGTH, Problem
from ._versions import Decode, Tiling

MAX_SHARES = 4096
_FEWEST_KEYS = 512  # with less room in the table, no sequence is worth a merge
_SMALL_SHARE_BYTES = 2**19


class Lines(NamedTuple):
    """The fields of Sharing that say which sequences a launch takes, and where their parts go."""

    most_queries: int
    sequence_lines: int
    row_lines: int

    @classmethod
    def of(cls, problem: Problem, most_queries: int | None = None) -> "Lines":
        if most_queries is None and problem.is_packed:
            return cls(MAX_LENGTH, 0, problem.queries * problem.group)
        most_queries = most_queries or problem.queries
        rows = most_queries * problem.group
        return cls(most_queries, rows, problem.sequences * rows)

    def total(self, tiling: Tiling) -> int:
        return self.row_lines + (tiling.shares or 0) * tiling.block_m


def share_bytes(tiling: Tiling, problem: Problem) -> int:
    line = problem.k.shape[1] * (problem.padded_sizes[1] + 2) * 4 + 8
    return Lines.of(problem).total(tiling) * line


def suits_shares(problem: Problem) -> bool:
    """Fixed splits divide one sequence just as evenly."""
    return problem.form == "paged" and problem.sequences > 1 and _reach(problem) >= _FEWEST_KEYS


def chosen_shares(tiling: Tiling, problem: Problem, device: Device) -> int:
    """Half as many still keep memory busy, and a short call then has less to merge."""
    shares = _filling(tiling, problem, device)
    is_short = problem.sequences * _reach(problem) * problem.key_bytes < shares * _SMALL_SHARE_BYTES
    # Widening fp8 takes more warps.
    return ceil_div(shares, 2) if is_short and problem.k.dtype.size == 2 else shares


def tiling_apart(problem: Problem, device: Device) -> tuple[Tiling, int]:
    """For the decoding that shares a call with prompts: a tiling, and the most queries it takes."""
    version, single = Decode(), replace(problem, longest=(1, problem.keys))
    tiling = version.complete(version.presets(single, device)[0], single, device)
    most_queries = max(1, tiling.block_m // problem.group)
    return replace(tiling, shares=_filling(tiling, problem, device)), most_queries


def _filling(tiling: Tiling, problem: Problem, device: Device) -> int:
    slots = device.sm_count * Decode().footprint(tiling, problem, device).blocks_per_sm(device)
    return max(1, slots // int(problem.k.shape[1]))


def _reach(problem: Problem) -> int:
    """The most keys that a sequence's queries may see."""
    return min(problem.keys, problem.left + problem.longest[0])
