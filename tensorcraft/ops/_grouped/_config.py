"""What a caller may choose about the kernels of grouped products."""

from dataclasses import dataclass

from ...core._config import PartialConfig


@dataclass(frozen=True, kw_only=True, repr=False)
class GroupedConfig(PartialConfig):
    """The tiling of `grouped_gemm` and `moe`. Omitted fields are chosen; see docs/experts.md."""

    block_m: int | None = None  # the most rows in a tile
    block_n: int | None = None  # its columns; in a fused gate, those of both factors together
    block_k: int | None = None  # how much of K it takes in one step
    stages: int | None = None  # steps held in shared memory (mma, wgmma)
    ping_pong: bool | None = None  # two consumers take whole tiles in turn (wgmma)
    cluster: int | None = None  # blocks that share their loads, 1 or 2 (wgmma)
    streams: bool | None = None  # weights that one tile reads are the first to leave L2 (wgmma)
    group_m: int | None = None  # tiles down a group that are walked together, to share L2
