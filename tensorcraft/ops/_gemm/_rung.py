"""What the planner asks of a rung, and the parts of the answer that rungs share."""

import abc
import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ...core._builder import MAX_BLOCKS, PlanBuilder, Struct, ceil_div, gcd
from ...core._footprint import MAX_THREADS, Footprint
from ...core._structs import axes, length
from ...jit._render import KernelSpec
from ...runtime._arch import Device
from ...runtime._errors import ConfigError
from ...runtime._plan import TensorMap
from ...runtime._sizes import apply
from ._config import GemmConfig
from ._problem import Gate, Problem, Side
from ._route import Route

_MOST_SUM_REGISTERS = 49152  # three quarters of an SM's
MOST_STAGES = 16  # of a ring, which has barriers for each
_LONG_STEPS = 64  # along K, in one tile
_RUN_TIME_FIELDS = ("group_m", "split_k", "swap_operands", "float16_parts")  # need no new kernel
# In a config that names a tile. Stored configs lack them, and must go on meaning the same kernel.
OFF_UNLESS_ASKED = ("narrow_loads", "stream_k", "max_block_n")
COMMON_FIELDS = ("block_m", "block_n", "group_m", "split_k", "swap_operands")


class Tiling(NamedTuple):
    """A complete config. Fields that its rung lacks keep these defaults."""

    block_m: int
    block_n: int
    block_k: int = 1
    thread_m: int = 1
    thread_n: int = 1
    thread_k: int = 1
    warp_m: int = 1
    warp_n: int = 1
    narrow_loads: bool = False
    stages: int = 1
    warpgroups: int = 1
    ping_pong: bool = False
    cluster_m: int = 1
    cluster_n: int = 1
    cluster_k: int = 1
    stream_k: bool = False
    max_block_n: int = 0  # 0 if the kernel is compiled for block_n alone
    float16_parts: bool | None = None  # None leaves it to the sizes
    group_m: int = 8
    split_k: int = 1
    swap_operands: bool = False
    # No config has these. An operand that is read about once should be the first to leave L2.
    streams_a: bool = False
    streams_b: bool = False

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n * self.cluster_k

    def tiles(self, problem: Problem) -> tuple[int, int]:
        """How many blocks, or clusters, cover M and N."""
        return (
            ceil_div(problem.m, self.block_m * self.cluster_m),
            ceil_div(problem.n, self.block_n * self.cluster_n),
        )

    def tile_count(self, problem: Problem) -> int:
        tiles_m, tiles_n = self.tiles(problem)
        parts = 1 if problem.k_per_part else self.split_k  # once split, they count as batches
        return problem.batches * parts * tiles_m * tiles_n


class Access(NamedTuple):
    """How a rung reads one operand."""

    k_major: bool
    vector: int  # elements in one load
    packs: bool  # it must be copied into that form first


class Setup(NamedTuple):
    """All that has been decided about one kernel."""

    tiling: Tiling
    route: Route
    accesses: tuple[Access, Access]
    gate: Gate | None = None


class Loader(NamedTuple):
    """What feeds a rung's main loop, where that is not a pair of plain matrices."""

    operation: str = "gemm"  # begins the kernel's name
    headers: tuple[str, ...] = ()
    tma: str = "gemm::TmaLoader"


class Rung(abc.ABC):
    version: str
    loader = Loader()
    fields: tuple[str, ...]  # of GemmConfig, that apply to it
    widest_store: int  # in elements

    @abc.abstractmethod
    def route(self, problem: Problem, device: Device) -> Route:
        """Raises ConfigError if the rung cannot run this product here."""

    @abc.abstractmethod
    def presets(self, route: Route) -> Sequence[dict[str, Any]]:
        """The few tilings that `auto` chooses from, the most general first."""

    def fitted(self, problem: Problem, route: Route) -> Sequence[dict[str, Any]]:
        """More tilings, cut to a problem that the presets suit badly, as it is oriented."""
        return ()

    def cut_to_fit(
        self, problem: Problem, route: Route, device: Device
    ) -> Sequence[dict[str, Any]]:
        """More still, from the few kernels that take a tile's shape at run time."""
        return ()

    @abc.abstractmethod
    def complete(self, fields: dict[str, Any], route: Route, device: Device) -> Tiling:
        """Chooses what `fields` omit. Raises ConfigError if the shapes do not fit together."""

    @abc.abstractmethod
    def footprint(self, setup: Setup, problem: Problem) -> Footprint: ...

    @abc.abstractmethod
    def access(self, side: Side, block: int, tiling: Tiling, route: Route) -> Access:
        """`block` is the tile's length along the side's outer axis."""

    @abc.abstractmethod
    def cycles(self, setup: Setup, problem: Problem, device: Device) -> float:
        """An estimate of the kernel's time, if device memory were no limit."""

    def set_up(
        self, fields: dict[str, Any], route: Route, problem: Problem, device: Device
    ) -> Setup:
        """Completes and checks a config."""
        tiling = _completed(self, tuple(fields.items()), route, device)
        return self._checked(self.adapted(tiling, route, problem, device), route, problem, device)

    def set_up_for(self, tiling: Tiling, problem: Problem, device: Device) -> tuple[Setup, Problem]:
        """Checks a tiling made for another problem. Also returns this one, after any swap."""
        route = self.route(problem, device)
        if tiling.swap_operands:
            problem, route = problem.swapped(), route.swapped()
        return self._checked(tiling, route, problem, device), problem

    def adapted(self, tiling: Tiling, route: Route, problem: Problem, device: Device) -> Tiling:
        """With the fields that follow from the problem."""
        return tiling

    def compiled(self, tiling: Tiling) -> Tiling:
        """What its kernel is compiled for, which may serve other tilings too."""
        return tiling

    def template_values(self, tiling: Tiling) -> dict[str, Hashable]:
        """What gemm.cu.j2 needs besides the constants."""
        return {"scheduler": None}

    def _checked(self, tiling: Tiling, route: Route, problem: Problem, device: Device) -> Setup:
        a = self.access(problem.a, tiling.block_m, tiling, route)
        b = self.access(problem.b, tiling.block_n, tiling, route)
        setup = Setup(tiling, route, (a, b))
        self.check(setup, problem, device)
        return setup

    def check(self, setup: Setup, problem: Problem, device: Device) -> None:
        """Raises ConfigError if a block breaks a limit."""
        threads, shared_bytes, _ = self.footprint(setup, problem)
        if setup.tiling.float16_parts and setup.route.parts == 1:
            raise ConfigError("float16_parts is for float32 operands, with no precision given")
        blocks = setup.tiling.tile_count(problem) * setup.tiling.cluster
        if blocks > MAX_BLOCKS:
            raise ConfigError(
                f"this config makes {blocks} tiles, and the limit is {MAX_BLOCKS}; use larger ones"
            )
        if threads > MAX_THREADS:
            raise ConfigError(
                f"this config needs {threads} threads in a block, and the limit is {MAX_THREADS}; "
                "use a smaller block, or give each thread or warp more of it"
            )
        sums = setup.tiling.block_m * setup.tiling.block_n * problem.output.sums.size // 4
        if sums > _MOST_SUM_REGISTERS:
            raise ConfigError(
                f"this config needs {sums} registers for its sums alone, and the limit in a block "
                f"is {_MOST_SUM_REGISTERS}; use a smaller block"
            )
        if shared_bytes > device.shared_bytes:
            raise ConfigError(
                f"this config needs {shared_bytes} bytes of shared memory, and the limit on "
                f"{device.arch} is {device.shared_bytes}; use a smaller block or fewer stages"
            )

    def workspace_bytes(self, setup: Setup, problem: Problem, device: Device) -> int:
        """What the kernel itself needs."""
        return 0

    def config(self, tiling: Tiling) -> GemmConfig:
        names = (x for x in self.fields if x not in OFF_UNLESS_ASKED or getattr(tiling, x))
        return GemmConfig(**{name: getattr(tiling, name) for name in names})

    def launch(self, builder: PlanBuilder, setup: Setup, problem: Problem) -> None:
        """Adds the kernel. The operands have been swapped, split and packed as needed."""
        tiles = setup.tiling.tile_count(problem)
        self.add_launch(
            builder, setup, problem, ceil_div(tiles, self.tiles_per_block(setup.tiling))
        )

    def tiles_per_block(self, tiling: Tiling) -> int:
        return 1

    def tiles_to_fill(self, setup: Setup, problem: Problem, device: Device) -> int:
        """With fewer, splitting K may help."""
        return device.sm_count * self.tiles_per_block(setup.tiling)

    def store_limit(self, tiling: Tiling) -> int:
        return self.widest_store

    def add_launch(
        self,
        builder: PlanBuilder,
        setup: Setup,
        problem: Problem,
        blocks: int,
        leading: Iterable[TensorMap | Struct] = (),
        **constants: Hashable,
    ) -> None:
        """The kernel takes the `leading` parameters, and then the problem."""
        tiling, route, (a, b), gate = setup
        footprint = self.footprint(setup, problem)
        compiled = self.compiled(tiling)
        constants |= {
            "k" + name.title().replace("_", ""): getattr(compiled, name)
            for name in self.fields
            if name not in _RUN_TIME_FIELDS
        }
        constants |= {
            "kThreads": footprint.threads,
            "kSharedBytes": self.footprint(setup._replace(tiling=compiled), problem).shared_bytes,
            "kAKMajor": a.k_major,
            "kBKMajor": b.k_major,
            "kVectorA": a.vector,
            "kVectorB": b.vector,
            "kParts": route.parts,
            "kPromotes": route.promotes,
            "kScaledA": problem.a.scales is not None,
            "kScaledB": problem.b.scales is not None,
        }
        resident = footprint.blocks_per_sm(builder.device)
        constants.setdefault("kBlocksPerSm", resident)
        # Blocks that start early pack into the SMs that the kernel before leaves first. If they are
        # too few to fill the others as well, a long kernel loses far more than the head start.
        may_crowd = (
            resident > 1
            and not gate  # such a kernel seldom has work
            and problem.k >= _LONG_STEPS * tiling.block_k * tiling.split_k
            and blocks < (resident - 1) * builder.device.sm_count + builder.device.sm_count // 2
        )
        kernel = KernelSpec.of(
            "gemm.cu.j2",
            f"{self.loader.operation}_{self.version}",
            rung=self.version,
            loader=self.loader,
            inputs=(problem.a.cpp, problem.b.cpp),
            a=route.a.cpp,
            b=route.b.cpp,
            constants=tuple(constants.items()),
            output=problem.output.spec(problem.output.widest_store(self.store_limit(tiling))),
            runs_if=gate and gate.attempt,
            **self.template_values(compiled),
        )
        builder.launch(
            kernel,
            blocks,
            footprint.threads,
            (*leading, *([gate.verdict] if gate else []), problem_struct(problem, tiling)),
            shared_bytes=footprint.shared_bytes,
            cluster=tiling.cluster,
            starts_early=not may_crowd,
            version=self.version,
            config=self.config((gate and gate.tiling) or tiling),
            runs_if=gate.condition if gate else None,
        )


@functools.lru_cache(maxsize=4096)
def _completed(rung: Rung, fields: tuple[Any, ...], route: Route, device: Device) -> Tiling:
    return rung.complete(dict(fields), route, device)


def problem_struct(problem: Problem, tiling: Tiling) -> Struct:
    """A gemm::Problem."""
    tiles_m, tiles_n = tiling.tiles(problem)
    height = apply(min, tiling.group_m, tiles_m)
    last_band = (tiles_m - 1) // height
    return {
        "schedule": {
            "k": problem.k,
            "k_per_part": problem.k_per_part or problem.k,
            "k_part_stride": problem.k_per_part,
            "tile_count": tiling.tile_count(problem),
            "per_batch": length(tiles_m * tiles_n),
            "per_band": length(height * tiles_n),
            "band_height": length(height),
            "last_band_height": length(tiles_m - last_band * height),
            "last_band": last_band,
            "batches": axes(problem.batch_shape),
        },
        "a": problem.a.struct(),
        "b": problem.b.struct(),
        "output": problem.output.struct(),
    }


def is_k_major(side: Side) -> bool:
    """Whether neighbours along K lie closer in memory than neighbours across it."""
    across, along = map(abs, side.values.strides[-2:])
    return across == 0 or 0 < along <= across


def is_aligned(side: Side, k_major: bool, byte_count: int) -> bool:
    """Whether the lines along that axis are contiguous, and start on such a boundary."""
    return side.line_alignment(k_major) >= byte_count


def widest_load(side: Side, k_major: bool, limit: int) -> int:
    """The most elements, a power of two that divides `limit`, in a load along that axis."""
    aligned = side.line_alignment(k_major) // side.dtype.size or 1
    return int(gcd(limit, aligned, side.values.shape[-1 if k_major else -2]))


def tensor_core_access(
    side: Side, route: Route, k_major_only: bool, usable: Callable[[bool], bool]
) -> Access:
    """Reads in place along an axis for which `usable(k_major)` holds, or else asks for a copy."""
    vector = 16 // route.size
    natural = is_k_major(side)
    majors = (True,) if k_major_only else (natural, not natural)
    for k_major in majors:
        if not route.converts and is_aligned(side, k_major, 16) and usable(k_major):
            return Access(k_major, vector, packs=False)
    # Lines are padded to 16 bytes, which would multiply the size of very short ones.
    long_enough = (major for major in majors if side.values.shape[-1 if major else -2] >= vector)
    return Access(next(long_enough, majors[0]), vector, packs=True)
