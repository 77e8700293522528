"""The architecture table: the one place that says what each GPU generation can do."""

import enum
from dataclasses import dataclass, fields, replace

from ._errors import ConfigError


class CudaArch(enum.IntEnum):
    """A GPU generation, valued as its compute capability times ten."""

    SM_70 = 70
    SM_75 = 75
    SM_80 = 80
    SM_86 = 86
    SM_89 = 89
    SM_90 = 90
    SM_100 = 100
    SM_120 = 120

    # Aliases: iteration skips them, and they print as the members above.
    VOLTA = SM_70
    TURING = SM_75
    AMPERE = SM_80
    ADA = SM_89
    HOPPER = SM_90

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Features:
    """Each reaches C++ as a flag: `has_tma` as TC_HAS_TMA."""

    has_wmma: bool
    has_int_wmma: bool  # 8-bit, 4-bit and 1-bit XOR
    has_mma: bool  # mma.sync m16n8k16, ldmatrix and cp.async
    has_bf16: bool
    has_tf32: bool
    has_fp64_mma: bool
    has_wide_fp64_mma: bool  # m16n8k4; twice the rate of m8n8k4 on sm_90
    has_fp8: bool
    has_native_int4: bool  # later GPUs accept the instructions and emulate them
    has_native_bit_xor: bool
    has_native_bit_and: bool
    has_tma: bool
    has_clusters: bool
    has_dependent_launch: bool
    has_wgmma: bool

    @classmethod
    def of(cls, arch: int) -> "Features":
        return cls(
            has_wmma=arch >= 70,
            has_int_wmma=arch >= 75,
            has_mma=arch >= 80,
            has_bf16=arch >= 80,
            has_tf32=arch >= 80,
            has_fp64_mma=arch >= 80,
            has_wide_fp64_mma=arch >= 90,
            has_fp8=arch >= 89,
            has_native_int4=75 <= arch <= 89,
            has_native_bit_xor=75 <= arch <= 89,
            has_native_bit_and=80 <= arch <= 90,
            has_tma=arch >= 90,
            has_clusters=arch >= 90,
            has_dependent_launch=arch >= 90,
            has_wgmma=arch == 90,
        )

    def flags(self) -> dict[str, bool]:
        return {f"TC_{field.name.upper()}": getattr(self, field.name) for field in fields(self)}


PORTABLE_CLUSTER = 8  # blocks; a kernel must ask for more before its launch
SAFE_CLUSTER = 2  # every part of a GPU holds this many, so the driver need not be asked


@dataclass(frozen=True)
class Device:
    """All that a planner may know about a GPU. Rates are nominal, and only rank candidates."""

    arch: CudaArch
    sm_count: int
    shared_bytes: int  # the most that one block may have
    memory_gb_per_s: int
    clock_mhz: int
    # Multiply-adds per SM and clock.
    fp16_tensor_rate: int
    fp32_rate: int
    fp64_rate: int
    fp64_tensor_rate: int
    cluster_limit: int = 16  # lowered for a part of a GPU, once the driver has refused a cluster

    def __hash__(self) -> int:
        return self.arch  # the other fields seldom differ, and this is on a new size's path

    @property
    def features(self) -> Features:
        return _FEATURES[self.arch]

    @property
    def max_cluster(self) -> int:
        """The most blocks in a cluster.

        Hopper has at most 8 groups of SMs, so with over 112 SMs one group has the 16 that the
        largest cluster asks for. A smaller card may not.
        """
        if not self.features.has_clusters:
            return 1
        is_large = self.arch == CudaArch.SM_90 and self.sm_count > 112
        return min(self.cluster_limit, 16 if is_large else PORTABLE_CLUSTER)

    def with_cluster_limit(self, blocks: int) -> "Device":
        return replace(self, cluster_limit=blocks)

    @property
    def target(self) -> str:
        """What NVRTC compiles for."""
        return f"{self.arch}a" if self.features.has_wgmma else str(self.arch)


_FEATURES = {arch: Features.of(arch) for arch in CudaArch}

# A typical card of each generation: V100, T4, A100, RTX 3090, RTX 4090, H100, B200, RTX 5090.
DEVICES = {
    device.arch: device
    for device in (
        Device(CudaArch.SM_70, 80, 96 * 1024, 900, 1500, 512, 64, 32, 0),
        Device(CudaArch.SM_75, 40, 64 * 1024, 320, 1500, 512, 64, 2, 0),
        Device(CudaArch.SM_80, 108, 163 * 1024, 1800, 1400, 1024, 64, 32, 64),
        Device(CudaArch.SM_86, 82, 99 * 1024, 900, 1700, 256, 128, 2, 2),
        Device(CudaArch.SM_89, 128, 99 * 1024, 1000, 2500, 256, 128, 2, 2),
        Device(CudaArch.SM_90, 132, 227 * 1024, 3000, 1700, 2048, 128, 64, 128),
        Device(CudaArch.SM_100, 148, 227 * 1024, 7000, 1900, 2048, 128, 64, 64),
        Device(CudaArch.SM_120, 170, 99 * 1024, 1700, 2400, 256, 128, 2, 2),
    )
}


def parse_arch(name: object, setting: str) -> CudaArch:
    """Reads "sm_90", "sm_90a", 90 or a CudaArch. `setting` names it in the error."""
    text = str(name).strip().lower().removeprefix("sm_").removesuffix("a")
    if text.isascii() and text.isdigit() and int(text) in DEVICES:
        return CudaArch(int(text))
    raise ConfigError(f"{setting} is {name!r}; use one of {', '.join(map(str, CudaArch))}")


def nearest_arch(capability: int) -> CudaArch | None:
    """The newest generation that a GPU can stand in for (sm_86 for 8.7), or None if too old."""
    return max((arch for arch in CudaArch if arch <= capability), default=None)


def real_device(arch: CudaArch, sm_count: int, shared_bytes: int) -> Device:
    """The table's row for `arch`, within the limits of the card at hand."""
    row = DEVICES[arch]
    return replace(row, sm_count=sm_count, shared_bytes=min(shared_bytes, row.shared_bytes))
