"""A checked attention call, in the one form that all three entry points reduce to."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...core._builder import Struct, round_up
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address, Word
from ._formula import Formula

Form = Literal["dense", "varlen", "paged"]

# Kernels count in int32, and add a position, the diagonal's shift and a window.
MAX_LENGTH = 2**29
UNLIMITED = 2**30
NARROW_SIZE = 256  # the largest head whose sums one warp holds


class Dropout(NamedTuple):
    rate: Word
    seed: Word
    seed_array: Operand | None  # which then stands for `seed`


class CacheScale(NamedTuple):
    """What the bytes of an fp8 cache are multiplied by."""

    number: Word = 0
    array: Operand | None = None  # of one for each key head, which then stands for `number`


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Arrays are (batch, heads, length, size). Packed sequences make one batch, and pages many."""

    form: Form
    is_packed: bool  # the queries are, and `query_starts` says how
    q: Operand
    k: Operand
    v: Operand
    out: Operand
    lse: Operand | None  # with a last axis of length 1
    mask: Operand | None = None
    rule: Formula | None = None  # a tc.Mask, in place of `mask`
    score: Formula | None = None
    sinks: Operand | None = None  # one for each query head
    query_starts: Operand | None = None
    key_counts: Operand | None = None  # starts if varlen, lengths if paged
    page_table: Operand | None = None
    sequences: int
    keys: int  # all tokens if varlen; the most that the table holds if paged
    longest: tuple[int, int]  # queries and keys of one sequence; only a hint if packed
    left: int
    right: int
    bottom_right: bool
    scale: Word
    scale_is_positive: bool
    softcap: Word | None
    dropout: Dropout | None = None
    cache_scales: tuple[CacheScale, CacheScale] = (CacheScale(), CacheScale())
    # v is laid out like the first columns of k. Only the kernel can see whether it is those.
    looks_latent: bool = False

    @property
    def dtype(self) -> dt.DType:
        return self.q.dtype

    @property
    def real(self) -> dt.DType:
        return dt.real_of(self.dtype)

    @property
    def queries(self) -> int:
        return self.q.shape[2]

    @property
    def group(self) -> int:
        """The query heads that share a key head."""
        return self.q.shape[1] // self.k.shape[1]

    @property
    def padded_sizes(self) -> tuple[int, int]:
        """The head sizes of the tiles of keys and of values."""
        size, value_size = self.k.shape[3], self.v.shape[3]
        if not self.is_wide:
            return round_up(size, 32), round_up(value_size, 32)
        # So that two warps can divide them, the values in whole panels of 128 bytes.
        unit = max(256 // self.k.dtype.size, 64) if value_size > NARROW_SIZE else 32
        return round_up(size, 64), round_up(value_size, unit)

    @property
    def is_wide(self) -> bool:
        return self.k.shape[3] > NARROW_SIZE or self.v.shape[3] > NARROW_SIZE

    @property
    def key_bytes(self) -> int:
        """Those of a key and its value, as tiles hold them."""
        size, value_size = self.padded_sizes
        return (size if self.looks_latent else size + value_size) * self.k.dtype.size

    @property
    def mask_kind(self) -> str:
        if self.mask is None:
            return "Rule" if self.rule else "None"
        return "Additive" if self.mask.dtype.kind == "float" else "Bits"

    @property
    def lists_steps(self) -> bool:
        """Whether the steps that its mask hides are found first, and skipped."""
        return self.mask_kind in ("Bits", "Rule")

    @property
    def changes_scores(self) -> bool:
        return self.mask_kind == "Additive" or self.score is not None


def by_start(problem: Problem, x: Operand) -> Operand:
    """For packed sequences, a view whose batch index is the token at which a sequence starts."""
    if not problem.is_packed:
        return x
    return x.view((x.shape[2], *x.shape[1:]), (x.strides[2], *x.strides[1:]))


def has_aligned_lines(x: Operand) -> bool:
    return x.is_dense(-1) and x.alignment(-1) == 16


def has_whole_vectors(x: Operand) -> bool:
    """Whether each line is some number of aligned 16-byte words."""
    return has_aligned_lines(x) and x.shape[-1] * x.dtype.size % 16 == 0


# The structs of kernels/attention/problem.cuh. An absent array is a null pointer.


def array_struct(x: Operand | None) -> Struct:
    fields = "data", "batch_stride", "head_stride", "row_stride", "column_stride"
    return dict(zip(fields, (Address.of(x), *x.strides) if x else (0,) * 5))


def counts_struct(x: Operand | None) -> Struct:
    return {"data": Address.of(x) if x else 0, "stride": x.strides[0] if x else 0}


def dropout_struct(dropout: Dropout | None) -> Struct:
    rate, seed, array = dropout or (0, 0, None)
    return {"seed_array": Address.of(array) if array else 0, "seed": seed, "rate": rate}


def scale_struct(scale: CacheScale) -> Struct:
    data, stride = counts_struct(scale.array).values()
    return {"data": data, "head_stride": stride, "number": scale.number}


def pages_struct(table: Operand | None, cache: Operand) -> Struct:
    fields = "table", "sequence_stride", "entry_stride", "size", "count"
    if table is None:
        return dict.fromkeys(fields, 0)
    return dict(zip(fields, (Address.of(table), *table.strides, cache.shape[2], cache.shape[0])))


def sink_type(problem: Problem) -> str:
    return (problem.sinks.dtype if problem.sinks else dt.FLOAT32).cpp


def index_type(x: Operand | None) -> str:
    return (x.dtype if x else dt.INT32).cpp
