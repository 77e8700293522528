"""The two launches of sampling: one summarizes chunks of the rows, and one draws from those."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder, Struct, ceil_div, next_power_of_two
from ...core._keys import array_key
from ...core._select import Choice, Tunable, Variant
from ...core._structs import axes
from ...jit._render import KernelSpec
from ...runtime._arch import Device
from ...runtime._dtypes import FLOAT32, INT32, INT64, DType, real_of
from ...runtime._errors import ConfigError
from ...runtime._operand import ALIGNMENT, Operand
from ...runtime._plan import Address, Word
from ._config import SampleConfig

_WARP = 32
_CHUNK_TOKENS = 256  # as in kernels/sampling/logits.cuh
_WARP_CHUNKS = 2  # that a warp reads at once
_SUMMARY_WARPS = 8
_MOST_WARPS = 32  # of a block, and at 64 registers a thread also of an SM
_FEWEST_WARPS = 4  # for a long row


class PerRow(NamedTuple):
    """An option: an array with the rows' shape, or else a number."""

    array: Operand | None
    number: Word

    def struct(self, rank: int) -> Struct:
        array = self.array
        return {
            "data": Address.of(array) if array else 0,
            "strides": axes(array.strides if array else (0,) * rank),
            "number": self.number,
        }

    def cpp(self, usual: DType) -> str:
        """A number shares its kernel with arrays of the usual dtype."""
        return (self.array.dtype if self.array else usual).cpp


class Chunked(Variant):
    name = "chunked"
    config_type = SampleConfig

    def choices(self, problem: "Sampling", device: Device, given: dict[str, Any]) -> list[Choice]:
        if "warps" in given:
            if given["warps"] > _MOST_WARPS:
                raise ConfigError(f"warps is {given['warps']}; a block has at most {_MOST_WARPS}")
            return [Choice(self, given["warps"], microseconds=1.0)]
        # A draw mostly waits, so rows should run side by side: smaller blocks let them share an SM.
        sharing = next_power_of_two(ceil_div(problem.out.size, device.sm_count))
        useful = next_power_of_two(ceil_div(problem.chunks, _WARP_CHUNKS))
        best = min(max(_MOST_WARPS // sharing, _FEWEST_WARPS), useful)
        return [Choice(self, n, microseconds=abs(n - best) + 1.0) for n in (1, 2, 4, 8, 16, 32)]

    def add_launches(self, builder: PlanBuilder, problem: "Sampling", warps: int) -> None:
        x, out, chunks = problem.logits, problem.out, problem.chunks
        rows, rank = out.size, out.ndim
        # A summary is a key and a float32, padded to the size of two keys.
        summaries = builder.scratch((rows, chunks, 2), real_of(x.dtype))
        logits = {
            "data": Address.of(x),
            "shape": axes(out.shape),
            "strides": axes(x.strides[:-1]),
            "step": x.strides[-1],
            "length": x.shape[-1],
            "chunks": chunks,
            "temperature": problem.temperature.struct(rank),
            "summaries": Address.of(summaries),
        }
        summary_warps = min(ceil_div(chunks, _WARP_CHUNKS), _SUMMARY_WARPS)
        row_blocks = ceil_div(chunks, _SUMMARY_WARPS * _WARP_CHUNKS)
        builder.launch(
            _kernel("summarize", problem),
            rows * row_blocks,
            summary_warps * _WARP,
            [{"logits": logits, "row_blocks": row_blocks}],
        )

        top_k, top_p, seed = problem.top_k, problem.top_p, problem.seed
        types = {"TopK": top_k.cpp(INT32), "TopP": top_p.cpp(FLOAT32), "Seed": seed.cpp(INT64)}
        task = {
            "logits": logits,
            "top_k": top_k.struct(rank),
            "top_p": top_p.struct(rank),
            "seed": seed.struct(rank),
            "sharer_strides": axes(problem.sharer_strides),
            "lists": Address.of(builder.scratch((rows, chunks), INT32)),
            "out": Address.of(out),
            "out_strides": axes(out.strides),
        }
        builder.launch(
            _kernel("draw", problem, **types),
            rows,
            warps * _WARP,
            [task],
            version=self.name,
            config=SampleConfig(warps=warps),
        )


def _kernel(header: str, problem: "Sampling", **types: str) -> KernelSpec:
    x = problem.logits
    types |= {"Element": x.dtype.cpp, "Temperature": problem.temperature.cpp(FLOAT32)}
    return KernelSpec.of(
        "sample.cu.j2",
        f"sample_{header}",
        header=header,
        types=tuple(types.items()),
        rank=problem.out.ndim,
        is_aligned=x.is_dense(-1) and x.alignment(-1) == ALIGNMENT,
    )


VARIANTS = (Chunked(),)


@dataclass(frozen=True)
class Sampling(Tunable):
    logits: Operand
    out: Operand
    temperature: PerRow
    top_k: PerRow
    top_p: PerRow
    seed: PerRow
    sharer_strides: tuple[int, ...]  # they number the rows that share a seed
    filters: str  # the names of those that the call has
    variants = VARIANTS

    @property
    def chunks(self) -> int:
        return ceil_div(self.logits.shape[-1], _CHUNK_TOKENS)

    @property
    def key(self) -> str:
        return f"sample logits={array_key(self.logits)} [{self.filters}]"

    @property
    def precision(self) -> DType:
        return self.logits.dtype

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.out.size, self.logits.shape[-1]

    def resized(self, sizes: tuple[int, ...]) -> "Sampling":
        """No choice depends on a layout or an option."""
        logits = Operand.contiguous(0, sizes, self.logits.dtype)
        out, nothing = Operand.contiguous(0, sizes[:1], INT64), PerRow(None, 0)
        return Sampling(logits, out, nothing, nothing, nothing, nothing, (1,), "")
