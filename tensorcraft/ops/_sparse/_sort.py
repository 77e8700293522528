"""Plans the conversion of CSC and COO to CSR; see kernels/sparse/sort.cuh."""

from collections.abc import Sequence

from ...core._builder import PlanBuilder, Struct, ceil_div
from ...core._op import Result
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ._forms import Csr, Entries

_THREADS = 256
_MOST_DIGIT_BITS = 8  # a thread for each digit


def index_dtype(largest: int) -> dt.DType:
    return dt.INT32 if largest < 2**31 else dt.INT64


def csr_results(height: int, width: int, values: Operand) -> list[Result]:
    """The pointers, the columns and the values."""
    return [
        Result((height + 1,), index_dtype(values.size)),
        Result(values.shape, index_dtype(width - 1)),
        Result(values.shape, values.dtype),
    ]


def sort_passes(a: Entries) -> int:
    """The largest key is the height itself, for the entries that do not count."""
    return ceil_div(_key_bits(a), _MOST_DIGIT_BITS)


def sort_into_csr(builder: PlanBuilder, a: Entries, results: Sequence[Operand] = ()) -> Csr:
    """Into `results`, which are as `csr_results` says, or else into scratch."""
    pointers, columns, values = results or [
        builder.scratch(x.shape, x.dtype) for x in csr_results(a.height, a.width, a.values)
    ]
    keys = builder.scratch((a.count,), index_dtype(a.height))
    # Passes go back and forth between two lists, and the last one ends in the results.
    lists = [[keys, columns, values]]
    lists.append([builder.scratch(x.shape, x.dtype) for x in lists[0]])
    passes = sort_passes(a)
    digit_bits = ceil_div(_key_bits(a), passes)
    # A thread keeps its entries in registers, and where each goes.
    items = 12 if sum(x.dtype.size for x in (*lists[0], pointers)) <= 20 else 8
    tiles = ceil_div(a.count, _THREADS * items)
    counts, totals = (builder.scratch((1 << digit_bits, n), pointers.dtype) for n in (tiles, 1))

    def launch(step: str, blocks: int, source: list[Operand], number: int) -> None:
        kernel = KernelSpec.of(
            "sparse_sort.cu.j2",
            f"sparse_sort_{step}",
            step=step,
            key=keys.dtype.cpp,
            column=columns.dtype.cpp,
            value=values.dtype.cpp,
            offset=pointers.dtype.cpp,
            threads=_THREADS,
            items=items,
            digit_bits=digit_bits,
        )
        fields = {
            "source": _list(source),
            "target": _list(lists[(passes - 1 - number) % 2]),
            "entries": a.count,
            "tiles": tiles,
            "shift": number * digit_bits,
            "counts": Address.of(counts),
            "totals": Address.of(totals),
            "pointers": Address.of(pointers),
            "height": a.height,
        }
        builder.launch(kernel, blocks, _THREADS, [fields])

    if a.count:
        source = [*lists[passes % 2][:2], a.values]
        _list_entries(builder, a, source[0], source[1])
        for number in range(passes):
            for step, blocks in ("count", tiles), ("scan", 1 << digit_bits), ("move", tiles):
                launch(step, blocks, source, number)
            source = lists[(passes - 1 - number) % 2]
    launch("point", ceil_div(a.height + 1, _THREADS), lists[0], passes)
    return Csr(pointers, columns, values, a.width)


def _key_bits(a: Entries) -> int:
    return max(a.height, 1).bit_length()


def _list(arrays: Sequence[Operand]) -> Struct:
    return dict(zip(("keys", "columns", "values"), map(Address.of, arrays)))


def _list_entries(builder: PlanBuilder, a: Entries, keys: Operand, columns: Operand) -> None:
    spans, entries = a.divide(builder)
    kernel = KernelSpec.of(
        "sparse_list.cu.j2",
        "sparse_list",
        reading=a.reading,
        key=keys.dtype.cpp,
        column=columns.dtype.cpp,
    )
    parameters = entries, Address.of(keys), Address.of(columns)
    builder.launch(kernel, spans, a.reading.threads, parameters)
