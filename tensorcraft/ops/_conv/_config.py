"""The public ways to choose a convolution kernel: a version and a config."""

import dataclasses

from ...core._config import PartialConfig, Version


class ConvVersion(Version):
    """Each is also accepted as its lower-case name. From TILED on, they are GEMM's rungs."""

    AUTO = "auto"
    NAIVE = "naive"
    DIRECT = "direct"
    DIRECT_MMA = "direct_mma"
    STENCIL = "stencil"
    TILED = "tiled"
    DOUBLE_BUFFER = "double_buffer"
    TENSOR_CORE = "tensor_core"
    WMMA = "tensor_core"
    MMA = "mma"
    WGMMA = "wgmma"


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class DirectConvConfig(PartialConfig):
    """One thread's share of the result in the direct kernel. Omitted fields are chosen."""

    filters: int | None = None
    columns: int | None = None
    rows: int | None = None
    transpose_weight: bool | None = None  # in a launch of its own, so that its loads coalesce


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class DirectMmaConvConfig(PartialConfig):
    """A block's share of the result in the direct_mma kernel. Omitted fields are chosen."""

    warp_filters: int | None = None
    block_filters: int | None = None
    block_rows: int | None = None
    block_columns: int | None = None
    warps: int | None = None
