"""Chooses how many threads share a row, and where it waits between being read and written."""

from dataclasses import dataclass, replace
from typing import Literal

from ...core._builder import ceil_div, next_power_of_two
from ...runtime._arch import Device

WARP = 32
REDUCER_BYTES = 1280  # shared memory before the staged terms and the parked chunks

# Two blocks fit an SM, so that one loads while the other computes. H100, layer_norm of 262144 bf16:
# 0.90 of a copy, and 0.86 with 1024.
_MAX_THREADS = 512
# A cluster needs room for all its blocks at once, and small ones find it sooner. H100, layer_norm
# of 131072 bf16: 0.94, and 0.92 with 512.
_CLUSTER_THREADS = 256
_LANE_BLOCK_THREADS = 128
_USUAL_VECTORS = 4
# H100, layer_norm of 1301 bf16: 0.94 in one warp, and 0.80 in a block of two.
_MOST_WARP_VECTORS = 6
# More would take the L1 that loads in flight need. H100, layer_norm of 50257 bf16: 0.85 with 4 KB,
# and 0.80 with 2 KB.
_MOST_SLOT_BYTES = 4096  # for a warp
_LINE_BYTES = 128
_RESIDENT_THREADS = 1024  # on an SM, at 64 registers each
_RESERVED_BYTES = 1024  # shared memory that the system takes for each block
# Fewer lanes write odd rows in too many part-filled sectors. H100, softmax, share of a copy: rows
# of 65 bf16 0.96 with 8 lanes and 0.69 with 4; of 127 fp32 0.98 with 16 and 0.90 with 8.
_LEAST_ELEMENTS_ABREAST = 64


@dataclass(frozen=True)
class Demand:
    """What a config has to cope with."""

    rows: int
    vectors: int  # in a row, at most
    least_vectors: int  # that leave no more edges than the worst aligned row has
    width: int  # elements in a vector
    vector_bytes: int
    most_vectors: int  # that a thread has the registers to load at once
    term_bytes: tuple[int, ...]  # of a weight's vector and of a bias's
    shifts_terms: bool

    @property
    def is_crowded(self) -> bool:
        """Whether one vector's terms take over 16 registers. A shifted fetch has a unit more."""
        return sum(size + 16 * self.shifts_terms for size in self.term_bytes) > 64

    def staging_bytes(self, slots: int) -> int:
        """Of one warp, as kernels/rows/staging.cuh has them. Its barrier takes a line too."""
        lines = 1 + self.shifts_terms * len(self.term_bytes)
        return slots and slots * WARP * sum(self.term_bytes) + lines * _LINE_BYTES


@dataclass(frozen=True, kw_only=True)
class RowConfig:
    # A row belongs to some lanes of a warp, a block, a cluster, or blocks that meet in memory.
    team: Literal["lanes", "block", "cluster", "split"]
    threads: int  # in a block
    vectors: int  # that a thread holds in registers
    lanes: int = WARP
    parts: int = 1  # blocks to a row
    chunks: int = 1  # how often a block fills its registers
    parked_chunks: int = 0  # of those, how many wait in shared memory
    slots: int = 0  # vectors of terms that a thread copies ahead into shared memory


def choose(demand: Demand, device: Device) -> RowConfig:
    usual, most = min(_USUAL_VECTORS, demand.most_vectors), demand.most_vectors
    if demand.vectors <= WARP * min(_MOST_WARP_VECTORS, most):
        return _in_lanes(demand, usual)
    if demand.vectors <= _MAX_THREADS * usual:
        return spread(demand, device, 1, usual, _MAX_THREADS)
    config = _for_long_rows(demand, device)
    if demand.is_crowded and not config.slots:  # only staged terms leave room for more vectors
        return _for_long_rows(replace(demand, most_vectors=usual), device)
    return config


def _for_long_rows(demand: Demand, device: Device) -> RowConfig:
    most = demand.most_vectors
    chunks = ceil_div(demand.vectors, _MAX_THREADS * most)
    parts = 1
    if chunks > 1 or demand.is_crowded:
        parts = min(ceil_div(demand.vectors, _CLUSTER_THREADS * most), device.max_cluster)
    # A second launch and a second read cost less than leaving most SMs idle.
    if chunks > 2 * parts and 2 * demand.rows * parts <= device.sm_count:
        parts = min(chunks, 2 * device.sm_count // demand.rows, _MAX_THREADS)
        chunks = ceil_div(chunks, parts)
        return RowConfig(
            team="split", threads=_MAX_THREADS, vectors=most, parts=parts, chunks=chunks
        )
    return spread(demand, device, parts, most, _MAX_THREADS)


def _in_lanes(demand: Demand, usual: int) -> RowConfig:
    fewest = min(_LEAST_ELEMENTS_ABREAST // max(demand.width, 4), demand.vectors)
    lanes = min(next_power_of_two(max(fewest, ceil_div(demand.vectors, usual))), WARP)
    # Shifting terms costs so many instructions that a few vectors are cheaper as edges than as one
    # more round of mostly idle lanes. H100, layer_norm of 81 bf16: 0.85, and 0.75 with that round.
    as_edges = ceil_div(lanes * sum(demand.term_bytes), 256) if demand.shifts_terms else 0
    vectors = max(ceil_div(demand.least_vectors - as_edges, lanes), 1)
    return RowConfig(team="lanes", threads=_LANE_BLOCK_THREADS, vectors=vectors, lanes=lanes)


def spread(demand: Demand, device: Device, parts: int, vectors: int, threads: int) -> RowConfig:
    """A row laid evenly over `parts` blocks of at most `threads`, parking as much as fits."""
    warps = ceil_div(demand.vectors, parts * vectors * WARP)
    chunks = ceil_div(warps, threads // WARP)
    threads = ceil_div(warps, chunks) * WARP
    chunk_bytes = threads * vectors * demand.vector_bytes
    parked = min(chunks - 1, (device.shared_bytes - REDUCER_BYTES) // chunk_bytes)
    slots = _slots(demand, device, threads, parked * chunk_bytes) if parts > 1 else 0
    return RowConfig(
        team="block" if parts == 1 else "cluster",
        threads=threads,
        vectors=vectors,
        parts=parts,
        chunks=chunks,
        parked_chunks=parked,
        slots=min(slots, vectors),
    )


def _slots(demand: Demand, device: Device, threads: int, parked_bytes: int) -> int:
    """As many as cost the SM no resident block. A single one would hide no latency."""
    sizes = demand.term_bytes
    if not sizes or any(size % 16 for size in sizes) or not device.features.has_tma:
        return 0
    share = (device.shared_bytes + _RESERVED_BYTES) // (_RESIDENT_THREADS // threads)
    room = (share - _RESERVED_BYTES - REDUCER_BYTES - parked_bytes) // (threads // WARP)
    for slots in (8, 4, 2):
        if slots * WARP * sum(sizes) <= _MOST_SLOT_BYTES and demand.staging_bytes(slots) <= room:
            return slots
    return 0
