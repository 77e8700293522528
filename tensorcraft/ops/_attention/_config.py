"""The public ways to choose an attention kernel: a version and a config."""

import dataclasses

from ...core._config import PartialConfig, Version


class AttentionVersion(Version):
    """The kernels. Each is also accepted as its lower-case name."""

    AUTO = "auto"
    SIMPLE = "simple"
    MMA = "mma"
    DECODE = "decode"
    WGMMA = "wgmma"


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class AttentionConfig(PartialConfig):
    """The tiling of attention. Omitted fields are chosen; docs/attention.md has their limits."""

    block_m: int | None = None  # the query rows of a tile
    block_n: int | None = None  # the keys that it takes in one step
    warp_m: int | None = None  # a warp's share of the rows (mma)
    stages: int | None = None  # steps held in shared memory (mma, decode, wgmma)
    split_kv: int | None = None  # parts to cut the keys into; a second launch merges them
    section_heads: int | None = None  # heads that are walked together, to share the L2 cache
    q_in_registers: bool | None = None  # rather than read from shared memory at every step
    lazy_rescale: bool | None = None  # rescale the sums only when a row's max has risen by much
    ping_pong: bool | None = None  # warpgroups start their products in turn (wgmma)
    dynamic_schedule: bool | None = None  # blocks draw their tiles from a counter (wgmma)
    column_warps: int | None = None  # warps that divide a wide head among them (mma, decode)
    shares: int | None = None  # blocks that divide all paged keys evenly, for each head (decode)
    decodes_apart: bool | None = None  # packed sequences of few queries go to decode (mma, wgmma)
