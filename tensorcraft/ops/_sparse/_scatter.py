"""Plans the product of a CSC or COO matrix with a few vectors; see kernels/sparse/scatter.cuh."""

from ...core._builder import PlanBuilder, ceil_div
from ...core._fusion import Output
from ...jit._render import KernelSpec
from ...runtime import _dtypes as dt
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ._forms import Entries
from ._sort import sort_passes

# The exponents that the planes cover. Any more than 96 would do for accuracy; the rest lets one
# window serve data with a few tiny elements.
_WINDOW = 120

# Costs, as the bytes that a copy would move in that time. They are estimates, not measurements.
_ATOMIC_BYTES = 24  # for a term whose row is random
_USUAL_EXPONENTS = 50  # that the products span, and whose planes are cleared and read
_PASS_BYTES = 40  # for an entry in a pass of the sort
_CSR_BYTES = 40  # for an entry to be listed before the sort, and multiplied after it


def suits_scatter(a: Entries, vectors: int) -> bool:
    """Whether scattering is quicker than sorting. That also bounds its workspace by the entries."""
    if a.count == 0 or a.width == 0:
        return False
    pieces = 2 if a.values.dtype == dt.FLOAT64 else 1
    planes = ceil_div(pieces * _USUAL_EXPONENTS, _band(a))
    each = pieces * _ATOMIC_BYTES * a.count + 16 * planes * a.height + a.values.dtype.size * a.width
    return vectors * each < a.count * (sort_passes(a) * _PASS_BYTES + _CSR_BYTES)


def plan_scatter(builder: PlanBuilder, a: Entries, x: Operand, output: Output) -> None:
    vectors, band, reading = x.shape[1], _band(a), a.reading
    sums, planes = a.height * vectors, ceil_div(_WINDOW, band)
    is_wide = any(array.dtype.size == 8 for array in (a.columns, a.rows, a.values))
    blocks_per_sm = 3 if is_wide else 4  # which sets the register budget
    resident = builder.device.sm_count * blocks_per_sm
    measurers = min(ceil_div(max(a.count, a.width), reading.threads * reading.items), 2 * resident)
    spans, entries = a.divide(builder)
    scatter = {
        "a": entries,
        "x": Address.of(x),
        "x_row_stride": x.strides[0],
        "x_col_stride": x.strides[1],
        "vectors": vectors,
        "sums": {
            "words": Address.of(builder.scratch((planes, sums), dt.INT64)),
            "plane_stride": sums,
            "band": band,
            "band_magic": ceil_div(2**16, band),
        },
        "most_planes": planes,
        "tops": Address.of(builder.scratch((sums,), dt.INT32)),
        "bounds": Address.of(builder.scratch((measurers, 4), dt.INT32)),
        "bounds_count": measurers,
        "window": Address.of(builder.scratch((2,), dt.INT32)),
    }
    grids = {
        "measure": measurers,
        "clear": min(ceil_div(sums, reading.threads), resident),
        "find_tops": min(spans * vectors, resident),
        "add": spans * vectors,
        "finish": ceil_div(sums, reading.threads),
    }
    for step, blocks in grids.items():
        stores = step == "finish"
        kernel = KernelSpec.of(
            "sparse_scatter.cu.j2",
            f"sparse_scatter_{step}",
            step=step,
            reading=reading,
            x_step="One" if x.is_dense(0) else "Any",
            blocks_per_sm=blocks_per_sm,
            output=stores and output.spec(1),
        )
        parameters = [scatter, output.struct()] if stores else [scatter]
        condition = "one window cannot hold every product" if step == "find_tops" else None
        builder.launch(kernel, blocks, reading.threads, parameters, runs_if=condition)


def _band(a: Entries) -> int:
    """The exponents that share a word, such that it holds all the entries' shifted mantissas."""
    piece_bits = 27 if a.values.dtype == dt.FLOAT64 else 24
    return min(64 - piece_bits - (a.count - 1).bit_length(), 30)
