"""What a caller may choose about the kernels of tc.sample."""

from dataclasses import dataclass

from ...core._config import PartialConfig


@dataclass(frozen=True, kw_only=True, repr=False)
class SampleConfig(PartialConfig):
    """The launch of `sample`. It never changes a token. An omitted field is chosen."""

    warps: int | None = None  # in the block that draws a row's token: 1 to 32
