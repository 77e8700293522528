"""Products with the transpose of a CSR matrix, against cuSPARSE's own transposed products.

PyTorch converts such a matrix first, so the peer is called through CuPy. That cannot be captured
in a graph, so both sides are timed as plain calls, each of which outlasts the host's work for it.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

import tensorcraft as tc

from ..cases import CustomCase, Expected, Group
from ..check import check_elements, check_roughly
from ..timing import Inputs, Recording, input_sets, race
from . import sparse
from .sparse import Pattern

_PASSES = 4  # over the sets of inputs, between two readings of the clock


def make_inputs(pattern: Pattern, columns: tuple[int, ...], dtype: Any, device: str) -> Inputs:
    """A CSC matrix, the dense operand and the result. CuPy takes only column-major ones."""
    a, *dense = sparse.make_inputs(pattern, columns, device)
    return a.to(dtype).t(), *(x.to(dtype).t().contiguous().t() for x in dense)


def ours(a: Any, dense: Any, out: Any) -> Any:
    return (tc.spmv if dense.ndim == 1 else tc.spmm)(a, dense, out=out)


def reference(a: Any, dense: Any, out: Any) -> Expected:
    want = sparse.reference(a.to_sparse_csr(), dense, out)
    tighter = torch.finfo(out.dtype).eps / torch.finfo(want.dtype).eps
    # A float64 reference errs as much as a float64 result.
    return Expected(want.value, out.dtype, want.slack * min(4 * tighter, 1))


def _cusparse(a: Any, dense: Any, out: Any) -> Callable[[], Any]:
    import cupy
    import cupyx.cusparse
    import cupyx.scipy.sparse

    arrays = tuple(map(cupy.from_dlpack, (a.values(), a.row_indices(), a.ccol_indices())))
    stored = cupyx.scipy.sparse.csr_matrix(arrays, shape=tuple(a.shape[::-1]))
    product = cupyx.cusparse.spmv if dense.ndim == 1 else cupyx.cusparse.spmm
    operands = map(cupy.from_dlpack, (dense, torch.zeros_like(out)))
    return functools.partial(product, stored, *operands, transa=True)


class _Calls(list[Callable[[], Any]]):
    """Stands in for a graph."""

    def replay(self) -> None:
        for call in self:
            call()


def _measure(make: Callable[[str], Inputs]) -> tuple[float, dict[str, float]]:
    torch.manual_seed(0)
    sets = input_sets(lambda: make("cuda"))
    calls: dict[str, list[Callable[[], Any]]] = {
        "ours": [functools.partial(ours, *inputs) for inputs in sets],
        "cuSPARSE": [_cusparse(*inputs) for inputs in sets],
    }
    want = reference(*sets[0])
    check_elements(calls["ours"][0](), want)
    check_roughly(torch.from_dlpack(calls["cuSPARSE"][0]()), want)
    repeated = {name: _Calls(each * _PASSES) for name, each in calls.items()}
    seconds = race({name: Recording(each, len(each), sets) for name, each in repeated.items()})
    return seconds.pop("ours"), seconds


def _case(pattern: Pattern, part: str, columns: tuple[int, ...], dtype: Any) -> CustomCase:
    make = functools.partial(make_inputs, pattern, columns, dtype)
    name = f"{pattern.name}, {part}"
    return CustomCase(name=name, measure=functools.partial(_measure, make), part=part)


_TWO = sparse.banded("banded", 2**20), sparse.power_law("power law", 2**20)

GROUPS = (
    Group(
        name="sparse_transposed",
        description=(
            "`tc.spmv(a.T, x)` and `tc.spmm(a.T, b)` on the matrices of `spmv`, with nothing kept "
            "between calls and no graphs. `b` is column-major. cuSPARSE's bits may differ from "
            "call to call, and ours do not."
        ),
        cases=[
            *(_case(pattern, "float32 vector", (), torch.float32) for pattern in sparse.PATTERNS),
            *(_case(pattern, "float64 vector", (), torch.float64) for pattern in _TWO),
            *(_case(pattern, "64 columns", (64,), torch.float32) for pattern in _TWO),
        ],
    ),
)
