"""Each kernel's tilings: which are worth trying, which are legal, and what each one takes."""

import abc
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ...core import _tma
from ...core._builder import gcd, round_up
from ...core._config import require_multiple
from ...core._footprint import Footprint
from ...core._select import Unsupported
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ._problem import Problem, has_aligned_lines

_COMMON_FIELDS = ("block_m", "block_n", "split_kv", "section_heads", "lazy_rescale")
_TENSOR_FIELDS = (*_COMMON_FIELDS, "stages", "q_in_registers")
# By the number of consumer warpgroups: each producer and consumer thread's registers.
_REGISTERS = {1: (0, 255), 2: (24, 240), 3: (32, 160)}


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """An AttentionConfig with nothing left open."""

    block_m: int
    block_n: int
    warp_m: int = 16
    stages: int = 1
    split_kv: int = 1
    section_heads: int = 1
    q_in_registers: bool = False
    lazy_rescale: bool = True
    ping_pong: bool = False
    dynamic_schedule: bool = False
    shares: int | None = None
    decodes_apart: bool = False

    @property
    def leaves_parts(self) -> bool:
        return self.split_kv > 1 or self.shares is not None


class Version(abc.ABC):
    name: ClassVar[str]
    header: ClassVar[str]
    fields: ClassVar[tuple[str, ...]]
    packs_heads: ClassVar[bool] = True

    @abc.abstractmethod
    def presets(self, problem: Problem, device: Device) -> Sequence[dict[str, Any]]:
        """The tiles to try. Raises ConfigError if this version cannot run the problem."""

    @abc.abstractmethod
    def complete(self, fields: dict[str, Any], problem: Problem, device: Device) -> Tiling:
        """Checks the fields, and chooses the others."""

    @abc.abstractmethod
    def footprint(self, tiling: Tiling, problem: Problem, device: Device) -> Footprint: ...

    @abc.abstractmethod
    def step_cycles(self, tiling: Tiling, problem: Problem, device: Device, blocks: int) -> float:
        """How long a step takes, with this many blocks on the SM and memory to spare."""

    def constants(self, tiling: Tiling, problem: Problem, device: Device) -> dict[str, Hashable]:
        return {}


class Simple(Version):
    name = header = "simple"
    fields = _COMMON_FIELDS

    def presets(self, problem: Problem, device: Device) -> Sequence[dict[str, Any]]:
        shapes = (64, 32), (64, 16), (32, 16), (16, 16), (16, 8)
        return [{"block_m": m, "block_n": n} for m, n in shapes]

    def complete(self, fields: dict[str, Any], problem: Problem, device: Device) -> Tiling:
        tiling = Tiling(**{"lazy_rescale": False, **fields})
        _require_tile(tiling, 16, 8, most=(128, 64))
        return tiling

    def footprint(self, tiling: Tiling, problem: Problem, device: Device) -> Footprint:
        m, n, real = tiling.block_m, tiling.block_n, problem.real.size
        width, padding = self._pass_width(problem), 16 // real
        count = (m + n) * (problem.padded_sizes[0] + padding) + n * width + m * (n + padding)
        return Footprint(2 * m, count * real, min(255, 128 + (n + width) * real // 8))

    def step_cycles(self, tiling: Tiling, problem: Problem, device: Device, blocks: int) -> float:
        rate = device.fp64_rate if problem.real.size == 8 else device.fp32_rate
        # Nothing hides the loads, which each warp makes a few lines at a time.
        loads = 4000 * tiling.block_n / tiling.block_m
        return loads + _warp_cycles(tiling, problem, 0.3 * rate, blocks)

    def constants(self, tiling: Tiling, problem: Problem, device: Device) -> dict[str, Hashable]:
        return {"kPassWidth": self._pass_width(problem), "kStoresVectors": False}

    @staticmethod
    def _pass_width(problem: Problem) -> int:
        width = problem.padded_sizes[1]
        return width // 2 if width * problem.real.size > 1024 else width


class Mma(Version):
    name = header = "mma"
    fields: ClassVar[tuple[str, ...]] = (*_TENSOR_FIELDS, "warp_m", "decodes_apart")

    def presets(self, problem: Problem, device: Device) -> Sequence[dict[str, Any]]:
        if not device.features.has_mma:
            raise Unsupported(f"{self.name} needs sm_80, not {device.arch}")
        _require_16_bits(self.name, problem)
        require_readable_cache(self, problem)
        return [{"block_m": m, "block_n": n} for m, n in self._shapes(problem)]

    def _shapes(self, problem: Problem) -> Sequence[tuple[int, int]]:
        return (128, 64), (64, 64), (64, 32)

    def complete(self, fields: dict[str, Any], problem: Problem, device: Device) -> Tiling:
        # With two slabs, each fragment of keys or values that is read serves twice the products.
        wide = Tiling(**{"warp_m": 32, **fields})
        is_wide = wide.block_m % 128 == 0 and self._held(wide, problem) <= 192 - _extra(problem)
        tiling = wide if is_wide else Tiling(**fields)
        if tiling.warp_m not in (16, 32):
            raise ConfigError(f"warp_m is {tiling.warp_m}; use 16 or 32")
        _require_tile(tiling, tiling.warp_m, 16, most=(8 * tiling.warp_m, 256))
        if tiling.block_m & (tiling.block_m - 1):
            raise ConfigError(f"block_m is {tiling.block_m}, but {self.name} needs a power of two")
        _require_stages(tiling, 1)
        if "q_in_registers" not in fields:
            fits = self._held(replace(tiling, q_in_registers=True), problem) <= 160
            tiling = replace(tiling, q_in_registers=fits)
        _require_registers(tiling, self._held(tiling, problem), 224)
        if "stages" not in fields:
            # A second stage gains 8% (H100, 4096 keys, size 128), unless it crowds out a block.
            deeper = replace(tiling, stages=2)
            one, two = (self.footprint(x, problem, device) for x in (tiling, deeper))
            fits = two.shared_bytes <= device.shared_bytes
            if fits and two.blocks_per_sm(device) == one.blocks_per_sm(device):
                return deeper
        return tiling

    def footprint(self, tiling: Tiling, problem: Problem, device: Device) -> Footprint:
        shared = 2 * tiling.block_m * problem.padded_sizes[0] + _stages_bytes(tiling, problem)
        registers = min(255, round_up(self._held(tiling, problem) + 80 + _extra(problem), 8))
        return Footprint(32 * tiling.block_m // tiling.warp_m, shared, registers)

    def step_cycles(self, tiling: Tiling, problem: Problem, device: Device, blocks: int) -> float:
        # mma.sync reaches only 63% of Hopper's peak, and one slab waits for shared memory.
        share = (0.42 if device.features.has_wgmma else 0.65) * (1 if tiling.warp_m > 16 else 0.8)
        return 900 + _warp_cycles(tiling, problem, share * device.fp16_tensor_rate, blocks)

    def constants(self, tiling: Tiling, problem: Problem, device: Device) -> dict[str, Hashable]:
        return {"kStages": tiling.stages, "kQInRegisters": tiling.q_in_registers}

    @staticmethod
    def _held(tiling: Tiling, problem: Problem) -> int:
        return tiling.warp_m // 16 * _slab_registers(tiling, problem)


class Decode(Mma):
    """The mma kernel, tiled for few rows: memory sets the pace, so many loads are in flight."""

    name = "decode"
    fields = (*_TENSOR_FIELDS, "shares")
    most_rows = 64

    def _shapes(self, problem: Problem) -> Sequence[tuple[int, int]]:
        rows = problem.longest[0] * problem.group
        m = 16 if rows <= 16 else 32 if rows <= 32 else self.most_rows
        return [(m, 32 if sum(problem.padded_sizes) <= 256 else 16)]

    def complete(self, fields: dict[str, Any], problem: Problem, device: Device) -> Tiling:
        tiling = super().complete({"warp_m": 16, "stages": 3, **fields}, problem, device)
        is_too_big = self.footprint(tiling, problem, device).shared_bytes > device.shared_bytes
        return replace(tiling, stages=2) if is_too_big and "stages" not in fields else tiling


class Wgmma(Version):
    name = header = "wgmma"
    fields = (*_TENSOR_FIELDS, "ping_pong", "dynamic_schedule", "decodes_apart")
    packs_heads = False

    def presets(self, problem: Problem, device: Device) -> Sequence[dict[str, Any]]:
        if not device.features.has_wgmma:
            raise Unsupported(f"wgmma needs sm_90 exactly, not {device.arch}")
        _require_16_bits(self.name, problem)
        require_readable_cache(self, problem)
        # For each height, the widest step that leaves registers to spare and fits shared memory.
        presets = []
        for m in (128, 192, 64) if sum(problem.padded_sizes) <= 192 else (128, 64):
            tilings = (Tiling(block_m=m, block_n=n, stages=2) for n in (128, 112, 96, 80, 64, 32))
            for tiling in tilings:
                fits = self.footprint(tiling, problem, device).shared_bytes <= device.shared_bytes
                if fits and self._spare(tiling, problem) >= self._reserve(problem):
                    presets.append({"block_m": m, "block_n": tiling.block_n})
                    break
        return presets

    def complete(self, fields: dict[str, Any], problem: Problem, device: Device) -> Tiling:
        ping_pong = fields["block_m"] > 64 and max(problem.padded_sizes) <= 128
        tiling = Tiling(**{"stages": 2, "ping_pong": ping_pong, **fields})
        _require_tile(tiling, 64, 16, most=(192, 256))
        _require_stages(tiling, 2)
        if tiling.ping_pong and tiling.block_m == 64:
            raise ConfigError("ping_pong needs two warpgroups; use a block_m of 128 or 192")
        if "q_in_registers" not in fields:
            spare = self._spare(replace(tiling, q_in_registers=True), problem)
            tiling = replace(tiling, q_in_registers=spare >= self._reserve(problem) + 12)
        if "stages" not in fields and sum(problem.padded_sizes) <= 192:
            # Small heads take short steps, so a load must start more of them ahead.
            deeper = replace(tiling, stages=3)
            if self.footprint(deeper, problem, device).shared_bytes <= device.shared_bytes:
                tiling = deeper
        registers = _REGISTERS[tiling.block_m // 64][1]
        _require_registers(tiling, registers - self._spare(tiling, problem), registers - 28)
        return tiling

    def footprint(self, tiling: Tiling, problem: Problem, device: Device) -> Footprint:
        threads = 2 * tiling.block_m + (128 if tiling.block_m > 64 else 32)
        shared = self._shared_bytes(tiling, problem, self._query_stages(tiling, problem, device))
        return Footprint(threads, shared, 255)

    def step_cycles(self, tiling: Tiling, problem: Problem, device: Device, blocks: int) -> float:
        area = tiling.block_m * tiling.block_n
        products = area * sum(problem.padded_sizes) / device.fp16_tensor_rate
        softmax = area / 12  # an SM makes 16 exponentials a cycle
        # The more warpgroups there are, the better each of the two hides the other. On an H100
        # at size 64, 192 rows are 1% ahead of 128 for 512 keys, and 3% behind for 1024, causal.
        hidden = {64: 0.3, 128: 0.75, 192: 0.83}[tiling.block_m]
        return 100 + products + softmax - hidden * min(products, softmax)

    def constants(self, tiling: Tiling, problem: Problem, device: Device) -> dict[str, Hashable]:
        producer, consumer = _REGISTERS[tiling.block_m // 64]
        return {
            "kStages": tiling.stages,
            "kQueryStages": self._query_stages(tiling, problem, device),
            "kQInRegisters": tiling.q_in_registers,
            "kBoxKeys": self.box_keys(tiling, problem),
            "kPingPong": tiling.ping_pong,
            "kProducerRegisters": producer,
            "kConsumerRegisters": consumer,
        }

    @staticmethod
    def box_keys(tiling: Tiling, problem: Problem) -> int:
        """The keys that TMA loads at once. They must lie in one page."""
        is_paged = problem.form == "paged"
        return int(gcd(tiling.block_n, problem.k.shape[2])) if is_paged else tiling.block_n

    @staticmethod
    def _reserve(problem: Problem) -> int:
        """The spare registers below which ptxas spills, or serializes the products."""
        return (56 if problem.mask_kind == "Additive" else 32) + 12 * bool(problem.dropout)

    @staticmethod
    def _spare(tiling: Tiling, problem: Problem) -> int:
        """A consumer's registers, less its fragments. These include the weights of a step."""
        held = _slab_registers(tiling, problem) + tiling.block_n // 4
        return _REGISTERS[tiling.block_m // 64][1] - held

    @staticmethod
    def _shared_bytes(tiling: Tiling, problem: Problem, query_stages: int) -> int:
        queries = query_stages * 2 * tiling.block_m * problem.padded_sizes[0]
        return queries + _stages_bytes(tiling, problem) + 1024

    def _query_stages(self, tiling: Tiling, problem: Problem, device: Device) -> int:
        return 2 if self._shared_bytes(tiling, problem, 2) <= device.shared_bytes else 1


def _slab_registers(tiling: Tiling, problem: Problem) -> int:
    """A thread's scores, sums and perhaps queries, for 16 rows of its warp."""
    size, value_size = problem.padded_sizes
    return (tiling.block_n + value_size) // 2 + (size // 4 if tiling.q_in_registers else 0)


def _extra(problem: Problem) -> int:
    """The registers that a mask, a page table or dropout takes."""
    mask = {"None": 0, "Bits": 8, "Additive": 24}[problem.mask_kind]
    return mask + 8 * (problem.form == "paged") + 16 * bool(problem.dropout)


def _stages_bytes(tiling: Tiling, problem: Problem) -> int:
    return tiling.stages * 2 * tiling.block_n * sum(problem.padded_sizes)


def _warp_cycles(tiling: Tiling, problem: Problem, rate: float, blocks: int) -> float:
    """A step's products at `rate` for the SM, which takes about six warps to reach."""
    warps = blocks * tiling.block_m // tiling.warp_m
    return max(warps, 6) * tiling.warp_m * tiling.block_n * sum(problem.padded_sizes) / rate


def require_readable_cache(version: Version, problem: Problem) -> None:
    """Any other array would be copied."""
    if problem.form != "paged" or version.header == "simple":
        return
    caches = problem.k, problem.v
    if not all(map(has_aligned_lines, caches)):
        raise Unsupported(
            f"{version.name} needs each head in the caches to be contiguous and to start on 16 "
            "bytes",
            "pad the heads",
        )
    if version.header == "wgmma":
        if problem.k.shape[2] % 8:
            raise Unsupported(f"wgmma needs pages of a multiple of 8, not {problem.k.shape[2]}")
        if not all(map(_tma.can_map, caches)):
            raise Unsupported(
                "wgmma needs caches whose strides are positive, and within TMA's reach"
            )


def _require_16_bits(name: str, problem: Problem) -> None:
    if problem.dtype.size != 2:
        raise Unsupported(f"{name} needs float16 or bfloat16, not {problem.dtype}")


def _require_tile(tiling: Tiling, rows: int, keys: int, most: tuple[int, int]) -> None:
    require_multiple("block_m", tiling.block_m, rows, "the rows of a warp or a warpgroup")
    require_multiple("block_n", tiling.block_n, keys, "the keys of one instruction")
    for name, value, limit in zip(("block_m", "block_n"), (tiling.block_m, tiling.block_n), most):
        if value > limit:
            raise ConfigError(f"{name} is {value}, and the limit is {limit}; use a smaller tile")


def _require_stages(tiling: Tiling, fewest: int) -> None:
    if not fewest <= tiling.stages <= 8:
        raise ConfigError(f"stages is {tiling.stages}; use from {fewest} to 8")


def _require_registers(tiling: Tiling, needed: int, limit: int) -> None:
    if needed > limit:
        raise ConfigError(
            f"a tile of {tiling.block_m} x {tiling.block_n} needs {needed} registers in each "
            f"thread, and the limit is {limit}; use a smaller tile"
        )
