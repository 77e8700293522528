"""Lays threads over a reduction. kernels/reduce/reduce.cuh explains the fields."""

import math
from dataclasses import dataclass, replace

from ...core._builder import ceil_div, next_power_of_two
from ...runtime._arch import Device
from ...runtime._operand import ALIGNMENT, Operand
from ._walk import Walk, has_lines

WARP = 32
_THREADS = 256
# For each thread. With four blocks on an SM, that is about three times what covers the latency of
# an H100's memory.
_BYTES_IN_FLIGHT = 64
_MOST_LOADS = 16  # the addresses of more would not fit in registers
_MOST_LOADED_BYTES = 128  # of a thread's registers
_MOST_STATE_BYTES = 80  # likewise, unless a single state is larger
_MOST_SHARED_BYTES = 32 * 1024
_LINE_BYTES, _BURST_BYTES = 128, 64  # of the caches, and of a read from memory
_LEAST_RUN_BYTES = 256  # that a block of columns reads side by side, if there are as many
_SMALL_BYTES = 2**22  # so few are read in about one round, and only latency counts
# For a thread that has many states to merge, or a large one, if there are blocks enough.
_MERGING_ROUNDS = 4
_LIGHT_STATE_BYTES = 8
_FULL_BLOCKS = 4  # for each SM: so many keep its memory busy
# Results are split among blocks of about this many rounds, so that the last ones end soon after
# the others, within these bounds on the blocks for each SM.
_PART_ROUNDS = 16
_LEAST_SPLIT_BLOCKS, _MOST_SPLIT_BLOCKS = 8, 32
# What a second launch costs, in rounds of loads, which take about 0.6 microseconds each.
_LAUNCH_ROUNDS = 3
_MOST_ROUNDS = 1024  # each adds a rounding error


@dataclass(frozen=True, kw_only=True)
class ReduceConfig:
    columns: bool
    width: int
    peels: bool = False
    threads: int = _THREADS
    team: int = 1
    inner: int = 1
    unroll: int = 1
    held: int = 1

    @property
    def across(self) -> int:
        """The results in a vector."""
        return self.width if self.columns else 1

    def blocks(self, walk: Walk) -> int:
        """In one part."""
        return ceil_div(math.prod(walk.kept), self.across * self.held * self.threads // self.team)

    def steps(self, walk: Walk) -> int:
        """The vectors that a team reads for one vector of results."""
        return math.prod(walk.reduced) // (self.width // self.across)

    def shared_bytes(self, state_bytes: int) -> int:
        states = self.held * self.across * self.threads // WARP * self.inner
        return states * state_bytes if self.team * self.inner > WARP else 0


def choose(walk: Walk, state_bytes: int, device: Device) -> ReduceConfig:
    config = _with_vectors(walk, state_bytes)
    loads = _loads_in_flight(walk, config.width)
    most_held = _floor_power(_MOST_STATE_BYTES // (config.across * state_bytes))
    wanted = _FULL_BLOCKS * device.sm_count
    if config.columns:
        config = _for_columns(walk, config, loads, most_held, wanted, state_bytes)
    else:
        config = _for_rows(walk, config, loads, wanted, state_bytes)

    # Short reductions leave room in flight for the loads of other results.
    while not config.peels and config.held < min(loads // config.unroll, most_held):
        wider = replace(config, held=2 * config.held)
        if wider.blocks(walk) < wanted:
            break
        config = wider
    return config


def _with_vectors(walk: Walk, state_bytes: int) -> ReduceConfig:
    """The widest vectors that all dense inputs can have."""
    columns, axis, lead = walk.is_columns, walk.axis, walk.lead
    dense = [x for x in walk.inputs if x.strides[axis] == 1]
    # Broadcast inputs come from cache, so they may take two accesses where others take one.
    sizes = [ceil_div(x.dtype.size, 1 + _is_broadcast(x)) for x in walk.inputs]
    width = 1
    if lead.strides[axis] == 1 and lead.dtype.kind != "packed":
        width = ALIGNMENT // max(lead.dtype.size, *sizes)
    if columns:
        width = min(width, _floor_power(_MOST_STATE_BYTES // state_bytes))
    while width > 1:
        if lead.shape[axis] % width == 0 and all(has_lines(x, axis, width) for x in dense):
            break
        # A row's odd elements take a team of 2 * width, which should have two vectors each.
        is_long = lead.shape[axis] >= max(4 * width * width, WARP)
        may_peel = is_long and not columns and len(walk.reduced) == 1
        if may_peel and all(has_lines(x, axis, width, lead) for x in dense):
            return ReduceConfig(columns=False, width=width, peels=True)
        width //= 2
    return ReduceConfig(columns=columns, width=width)


def _is_broadcast(x: Operand) -> bool:
    return any(stride == 0 and length > 1 for length, stride in zip(x.shape, x.strides))


def _loads_in_flight(walk: Walk, width: int) -> int:
    """Of each input, for each thread."""
    streamed = held = 0
    for x in walk.inputs:
        size, stride = x.dtype.size, x.strides[walk.axis]
        streamed += width * size * (x is walk.lead or not _is_broadcast(x))
        # Loaded one by one, even a narrow element takes a whole register.
        held += max(width * size, 4) if stride == 1 else max(size, 4) * (width if stride else 1)
    enough = next_power_of_two(ceil_div(_BYTES_IN_FLIGHT, streamed))
    return min(
        enough, _floor_power(min(_MOST_LOADED_BYTES // held, _MOST_LOADS // len(walk.inputs)))
    )


def _with_team(walk: Walk, config: ReduceConfig, unroll: int, rounds: int) -> ReduceConfig:
    """The smallest team that reads everything in so many rounds, and uses its cache lines well."""
    steps, most = config.steps(walk), config.threads // config.inner
    vector_bytes = config.width * walk.lead.dtype.size
    team = 2 * config.width if config.peels else 1
    while team < most:
        run_bytes = team * config.inner * vector_bytes
        # Until a team spans a cache line, the lines that a warp's load touches are as many times
        # too many as a thread has steps.
        is_scattered = run_bytes < _LINE_BYTES and steps > 4 * team
        splits_bursts = vector_bytes == ALIGNMENT and run_bytes < _BURST_BYTES and steps > team
        if steps <= team * unroll * rounds and not is_scattered and not splits_bursts:
            break
        team *= 2
    return replace(config, team=team, unroll=_covering(ceil_div(steps, team), unroll))


def _for_rows(
    walk: Walk, config: ReduceConfig, loads: int, wanted: int, state_bytes: int
) -> ReduceConfig:
    if state_bytes > _LIGHT_STATE_BYTES:
        longer = _with_team(walk, config, loads, _MERGING_ROUNDS)
        if longer.blocks(walk) >= wanted:
            return longer
    return _with_team(walk, config, loads, 1)


def _for_columns(
    walk: Walk, config: ReduceConfig, loads: int, most_held: int, wanted: int, state_bytes: int
) -> ReduceConfig:
    vectors, vector_bytes = walk.kept[-1] // config.width, config.width * walk.lead.dtype.size
    room = _floor_power(_MOST_SHARED_BYTES // (config.width * state_bytes * _THREADS // WARP))
    inner, held = _covering(vectors, min(WARP, room)), 1
    is_small = walk.lead.size * walk.lead.dtype.size <= _SMALL_BYTES
    least_run = ALIGNMENT if is_small else _LEAST_RUN_BYTES
    # A warp's narrow loads are followed by its next ones in the same rows.
    while held * inner * vector_bytes < least_run and vectors >= 8 * held * inner:
        if 2 * held > min(loads // 2, most_held):
            break
        held *= 2
    config, rounds = replace(config, inner=inner, held=held), _MERGING_ROUNDS
    while True:
        config = _with_team(walk, config, loads // held, rounds)
        if config.blocks(walk) >= wanted:
            return config
        wants_more = config.steps(walk) > config.team * config.unroll
        if rounds > 1:
            rounds //= 2
        elif wants_more and config.inner // 2 * vector_bytes >= least_run:
            config = replace(config, inner=config.inner // 2)
        else:
            return config


def count_parts(walk: Walk, config: ReduceConfig, device: Device) -> int:
    """How many blocks share each result."""
    sm_count = device.sm_count
    blocks, rounds = config.blocks(walk), ceil_div(config.steps(walk), config.team * config.unroll)
    # The share of each round in which memory stands idle is about 1 / (1 + 2 blocks / SMs).
    if rounds * sm_count <= _LAUNCH_ROUNDS * (2 * blocks + sm_count) and rounds <= _MOST_ROUNDS:
        return 1
    wanted = max(blocks * rounds // _PART_ROUNDS, _LEAST_SPLIT_BLOCKS * sm_count)
    parts = min(wanted, _MOST_SPLIT_BLOCKS * sm_count) // blocks
    each = min(ceil_div(rounds, max(parts, 1)), _MOST_ROUNDS)
    return ceil_div(rounds, each)


def _covering(count: int, most: int) -> int:
    """The least power of two that is at least `count`, or else `most`."""
    power = 1
    while power < most and power < count:
        power *= 2
    return power


def _floor_power(n: int) -> int:
    """The greatest power of two up to `n`, and at least 1."""
    return 1 << max(n.bit_length() - 1, 0)
