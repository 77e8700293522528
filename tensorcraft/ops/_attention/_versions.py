"""Each kernel's tilings: which are worth trying, which are legal, and what each one takes."""

import abc
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ...core import _tma
from ...core._builder import ceil_div, gcd, next_power_of_two, round_up
from ...core._config import require_multiple
from ...core._footprint import Footprint
from ...core._select import Unsupported
from ...runtime._arch import CudaArch, Device
from ...runtime._dtypes import BFLOAT16
from ...runtime._errors import ConfigError
from ._problem import NARROW_SIZE, Problem, has_aligned_lines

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
    column_warps: int = 1
    shares: int | None = None
    decodes_apart: bool = False

    @property
    def warps(self) -> int:
        return self.block_m // self.warp_m * self.column_warps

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
        return width // next_power_of_two(ceil_div(int(width) * problem.real.size, 1024))


class Mma(Version):
    name = header = "mma"
    fields: ClassVar[tuple[str, ...]] = (*_TENSOR_FIELDS, "warp_m", "column_warps", "decodes_apart")

    def presets(self, problem: Problem, device: Device) -> Sequence[dict[str, Any]]:
        _require_16_bits(self.name, problem)
        if problem.dtype == BFLOAT16 and not device.features.has_bf16:
            raise Unsupported(f"{self.name} needs sm_80 for bfloat16, not {device.arch}", "float16")
        if device.arch < CudaArch.SM_75 and problem.k.dtype.size == 1:
            raise Unsupported(f"{self.name} needs sm_75 for an fp8 cache, not {device.arch}")
        require_readable_cache(self, problem)
        return [{"block_m": m, "block_n": n} for m, n in self._shapes(problem, device)]

    def _shapes(self, problem: Problem, device: Device) -> Sequence[tuple[int, int]]:
        if problem.is_wide:
            return (64, 32), (64, 16), (32, 16), (16, 16)
        if not device.features.has_mma:  # tiles in flight take registers too
            is_small = max(problem.padded_sizes) <= 192
            return ((128, 64), (128, 32), (64, 64), (64, 32)) if is_small else ((64, 16),)
        return (128, 64), (64, 64), (64, 32)

    def complete(self, fields: dict[str, Any], problem: Problem, device: Device) -> Tiling:
        fields = {"column_warps": 1 + (problem.padded_sizes[1] > NARROW_SIZE), **fields}
        # With two slabs, each fragment of keys or values that is read serves twice the products.
        tall = Tiling(**{"warp_m": 32, **fields})
        is_tall = tall.block_m % 128 == 0 and self._held(tall, problem, device) <= 192 - _extra(
            problem
        )
        tiling = tall if is_tall else Tiling(**fields)
        self._check(tiling, problem, device)
        if "q_in_registers" not in fields:
            fits = self._held(replace(tiling, q_in_registers=True), problem, device) <= 160
            tiling = replace(tiling, q_in_registers=fits)
        _require_registers(tiling, self._held(tiling, problem, device), 224)
        if "stages" not in fields and device.features.has_mma:
            # A second stage gains 8% (H100, 4096 keys, size 128), unless it crowds out a block.
            deeper = replace(tiling, stages=2)
            one, two = (self.footprint(x, problem, device) for x in (tiling, deeper))
            fits = two.shared_bytes <= device.shared_bytes
            if fits and two.blocks_per_sm(device) >= one.blocks_per_sm(device):
                return deeper
        return tiling

    def _check(self, tiling: Tiling, problem: Problem, device: Device) -> None:
        if tiling.warp_m not in (16, 32):
            raise ConfigError(f"warp_m is {tiling.warp_m}; use 16 or 32")
        legal = _column_warps(problem)
        if tiling.column_warps not in legal:
            raise ConfigError(
                f"column_warps is {tiling.column_warps}; for these heads, use "
                f"{' or '.join(map(str, legal))}"
            )
        _require_tile(tiling, tiling.warp_m, 16, (8 * tiling.warp_m // tiling.column_warps, 256))
        if tiling.block_m & (tiling.block_m - 1):
            raise ConfigError(f"block_m is {tiling.block_m}, but {self.name} needs a power of two")
        _require_stages(tiling, 1)
        if tiling.stages > 1 and not device.features.has_mma:
            raise ConfigError(
                f"stages is {tiling.stages}, but {device.arch} has no cp.async; use 1"
            )

    def footprint(self, tiling: Tiling, problem: Problem, device: Device) -> Footprint:
        sizes = problem.padded_sizes[: 1 if _is_latent(tiling, problem) else 2]
        stage = sum(round_up(tiling.block_n * n * problem.k.dtype.size, 1024) for n in sizes)
        shared = 2 * tiling.block_m * sizes[0] + tiling.stages * stage
        if tiling.column_warps > 1:  # each one's part of the scores
            shared += 4 * tiling.column_warps * tiling.block_m * tiling.block_n
        registers = round_up(self._held(tiling, problem, device) + 80 + _extra(problem), 8)
        return Footprint(32 * tiling.warps, shared, min(255, registers))

    def step_cycles(self, tiling: Tiling, problem: Problem, device: Device, blocks: int) -> float:
        # mma.sync reaches only 63% of Hopper's peak, and one slab waits for shared memory.
        share = (0.42 if device.features.has_wgmma else 0.65) * (1 if tiling.warp_m > 16 else 0.8)
        elements = tiling.block_n * sum(problem.padded_sizes) / tiling.column_warps
        widening = elements / 8 if problem.k.dtype.size == 1 else 0  # from its instructions
        return (
            900 + widening + _warp_cycles(tiling, problem, share * device.fp16_tensor_rate, blocks)
        )

    def constants(self, tiling: Tiling, problem: Problem, device: Device) -> dict[str, Hashable]:
        return {
            "kStages": tiling.stages,
            "kQInRegisters": tiling.q_in_registers,
            "kColumnWarps": tiling.column_warps,
            "kIsLatent": _is_latent(tiling, problem),
        }

    @staticmethod
    def _held(tiling: Tiling, problem: Problem, device: Device) -> int:
        """A thread's fragments, and without cp.async its share of a tile in flight."""
        held = tiling.warp_m // 16 * _slab_registers(tiling, problem)
        if device.features.has_mma:
            return held
        tile_bytes = tiling.block_n * max(problem.padded_sizes) * problem.k.dtype.size
        return held + tile_bytes // (128 * max(tiling.warps, 1))


class Decode(Mma):
    """The mma kernel, tiled for few rows: memory sets the pace, so many loads are in flight."""

    name = "decode"
    fields = (*_TENSOR_FIELDS, "column_warps", "shares")
    most_rows = 64

    def _shapes(self, problem: Problem, device: Device) -> Sequence[tuple[int, int]]:
        rows = problem.longest[0] * problem.group
        m = 16 if rows <= 16 else 32 if rows <= 32 else self.most_rows
        n = 32 if problem.key_bytes <= 512 else 16
        if problem.k.dtype.size == 1 and problem.key_bytes <= 128:
            n = 64
        while m > 16 and not self._fits({"block_m": m, "block_n": n}, problem, device):
            m //= 2
        if problem.looks_latent and device.features.has_mma:
            # Fewer, larger blocks leave fewer parts, which are long. On an H200 that gains 4% with
            # 16 heads and 24% with 128.
            fitting = (
                x for x in (64, 32) if self._fits({"block_m": m, "block_n": x}, problem, device)
            )
            n = next(fitting, n)
        return [(m, n)]

    def complete(self, fields: dict[str, Any], problem: Problem, device: Device) -> Tiling:
        warps = 1
        if problem.is_wide or (not device.features.has_mma and problem.key_bytes > 768):
            warps = max(n for n in _column_warps(problem) if n == 1 or n * fields["block_m"] <= 128)
        fields = {"warp_m": 16, "column_warps": warps, **fields}
        # A latent stage is waited for half a step sooner.
        deepest = 3 + problem.looks_latent if device.features.has_mma else 1
        # More blocks serve better than a third stage: they hide lookups, and the widening of fp8
        # (139 us against 171 on an H200, for 64 sequences of 4096 at size 128). But those of a
        # large batch, whose keys are not divided, are then spread unevenly (385 against 343, H100).
        is_large = problem.sequences * problem.k.shape[1] > 3 * device.sm_count
        if not problem.is_wide and (problem.form == "paged" or not is_large):
            deepest = min(deepest, 2)
        for stages in range(deepest, 0, -1):
            tiling = super().complete({"stages": stages, **fields}, problem, device)
            if self.footprint(tiling, problem, device).shared_bytes <= device.shared_bytes:
                break
        return tiling

    def _fits(self, fields: dict[str, Any], problem: Problem, device: Device) -> bool:
        tiling = self.complete(fields, problem, device)
        is_pipelined = tiling.stages > 1 or not device.features.has_mma
        shared_bytes = self.footprint(tiling, problem, device).shared_bytes
        return is_pipelined and shared_bytes <= device.shared_bytes


def _column_warps(problem: Problem) -> list[int]:
    """Each must take whole instructions of the keys, and whole panels of the values."""
    size, value_size = (n * problem.k.dtype.size for n in problem.padded_sizes)
    return [1, *(n for n in (2, 4) if size % (32 * n) == 0 and value_size % (128 * n) == 0)]


def _is_latent(tiling: Tiling, problem: Problem) -> bool:
    """Whether one tile serves as keys and as values. The next must then load meanwhile."""
    return problem.looks_latent and tiling.stages > 1


class Wgmma(Version):
    name = header = "wgmma"
    fields = (*_TENSOR_FIELDS, "ping_pong", "dynamic_schedule", "decodes_apart")
    packs_heads = False

    def presets(self, problem: Problem, device: Device) -> Sequence[dict[str, Any]]:
        if not device.features.has_wgmma:
            raise Unsupported(f"wgmma needs sm_90 exactly, not {device.arch}")
        _require_16_bits(self.name, problem)
        if problem.k.dtype != problem.dtype:
            raise Unsupported(f"wgmma cannot read a cache of {problem.k.dtype}")
        if problem.is_wide:
            raise Unsupported(f"wgmma needs head sizes up to {NARROW_SIZE}")
        require_readable_cache(self, problem)
        # For each height, the widest step that leaves registers to spare and fits shared memory.
        presets = []
        # A taller tile is less often hidden wholly, or shown wholly.
        may_be_tall = sum(problem.padded_sizes) <= 192 and not problem.lists_steps
        for m in (128, 192, 64) if may_be_tall else (128, 64):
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
        if "stages" not in fields and (sum(problem.padded_sizes) <= 192 or problem.form == "paged"):
            # Small heads take short steps, and pages long to ask for, so loads must start sooner.
            deeper = replace(tiling, stages=3)
            if self.footprint(deeper, problem, device).shared_bytes <= device.shared_bytes:
                tiling = deeper
        registers = _REGISTERS[tiling.block_m // 64][1]
        _require_registers(tiling, registers - self._spare(tiling, problem), registers - 28)
        return tiling

    def footprint(self, tiling: Tiling, problem: Problem, device: Device) -> Footprint:
        threads = 2 * tiling.block_m + (
            128 if tiling.block_m > 64 or problem.form == "paged" else 32
        )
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
        gathers = problem.score is not None and len(problem.score.code.tables) > 1
        base = 56 if problem.mask_kind == "Additive" or gathers else 32
        return base + 12 * bool(problem.dropout)

    @staticmethod
    def _spare(tiling: Tiling, problem: Problem) -> int:
        """A consumer's registers, less its fragments. These include the weights of a step."""
        held = _slab_registers(tiling, problem) + tiling.block_n // 4
        return _REGISTERS[tiling.block_m // 64][1] - held

    @staticmethod
    def _shared_bytes(tiling: Tiling, problem: Problem, query_stages: int) -> int:
        queries = query_stages * 2 * tiling.block_m * problem.padded_sizes[0]
        return queries + tiling.stages * 2 * tiling.block_n * sum(problem.padded_sizes) + 1024

    def _query_stages(self, tiling: Tiling, problem: Problem, device: Device) -> int:
        return 2 if self._shared_bytes(tiling, problem, 2) <= device.shared_bytes else 1


def _slab_registers(tiling: Tiling, problem: Problem) -> int:
    """A thread's scores, sums and perhaps queries, for 16 rows of its warp."""
    size, value_size = (n // tiling.column_warps for n in problem.padded_sizes)
    return (tiling.block_n + value_size) // 2 + (size // 4 if tiling.q_in_registers else 0)


def _extra(problem: Problem) -> int:
    """The registers that a mask, a score, a page table or dropout takes."""
    mask = {"None": 0, "Bits": 8, "Rule": 8, "Additive": 24}[problem.mask_kind]
    mask += 8 * (problem.score is not None)
    return mask + 8 * (problem.form == "paged") + 16 * bool(problem.dropout)


def _warp_cycles(tiling: Tiling, problem: Problem, rate: float, blocks: int) -> float:
    """A step's products at `rate` for the SM, which takes about six warps to reach."""
    area = tiling.warp_m * tiling.block_n * sum(problem.padded_sizes) / tiling.column_warps
    return max(blocks * tiling.warps, 6) * area / rate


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
