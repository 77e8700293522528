"""Einstein sums, against CuPy's and PyTorch's.

CuPy cannot call cuBLAS while a graph is captured, so these cases time themselves without one.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import tensorcraft as tc
from tensorcraft.runtime._setup import import_cupy

from .. import timing
from ..cases import CustomCase, Expected, Group
from ..check import check_elements, check_roughly

_DTYPES = {
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
    "complex64": torch.complex64,
}
_HEAD_START_CYCLES = 20_000_000  # about 10 ms, in which the host queues a turn's calls
_CALLS = 4  # in a turn, at least


class Contraction(NamedTuple):
    title: str
    subscripts: str
    kind: str
    lengths: Mapping[str, int]  # by one label, or several that are equally long

    def make_inputs(self, device: str) -> timing.Inputs:
        lengths = {label: n for labels, n in self.lengths.items() for label in labels}
        return tuple(
            torch.randn([lengths[label] for label in term], device=device, dtype=_DTYPES[self.kind])
            for term in self.subscripts.partition("->")[0].split(",")
        )

    def reference(self, *inputs: Any) -> Expected:
        dtype = inputs[0].dtype.to_real()
        wide = [x.to(torch.promote_types(x.dtype, torch.float64)) for x in inputs]
        # Errors of both signs add up as the terms do, in their squares.
        spread = torch.einsum(self.subscripts, *(x.abs().square() for x in wide)).sqrt()
        slack = 256 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps * spread
        # Each result that passes from one step to the next is rounded to the operands' dtype.
        slack += 2 * max(len(inputs) - 2, 0) * torch.finfo(dtype).eps * spread
        values = torch.einsum(self.subscripts, *wide)
        return Expected(as_real(values), dtype, slack[..., None] if values.is_complex() else slack)


def as_real(x: Any) -> Any:
    return torch.view_as_real(x) if x.is_complex() else x


def _contenders(subscripts: str, sets: Sequence[timing.Inputs]) -> dict[str, Callable[[int], Any]]:
    """Each takes the number of a set. Both libraries launch on the default stream."""
    cupy = import_cupy()
    views = [tuple(map(cupy.from_dlpack, inputs)) for inputs in sets]
    is_chain = len(sets[0]) > 2
    return {
        "ours": lambda i: tc.einsum(subscripts, *sets[i]),
        "PyTorch": lambda i: torch.einsum(subscripts, *sets[i]),
        "CuPy": lambda i: cupy.einsum(subscripts, *views[i], optimize=is_chain),
    }


def _queued_seconds(call: Callable[[int], Any], sets: int) -> float:
    """GPU time for each call. The GPU is held back meanwhile, so it never waits for the host."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    count = max(sets, _CALLS)
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    for i in range(count):
        call(i % sets)
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / count


def _measure(case: Contraction, on_host: bool) -> tuple[float, dict[str, float]]:
    torch.manual_seed(0)
    make = functools.partial(case.make_inputs, "cuda")
    sets = [make()] if on_host else timing.input_sets(make)
    calls, expected = _contenders(case.subscripts, sets), case.reference(*sets[0])
    for name, call in calls.items():
        check = check_elements if name == "ours" else check_roughly
        check(as_real(torch.from_dlpack(call(0))), expected)
    if on_host:
        once = {name: functools.partial(call, 0) for name, call in calls.items()}
        seconds = timing.time_on_host(once, rounds=21, batch=50)
    else:
        order = timing.turns(list(calls), 9)
        seconds = timing.medians([(x, _queued_seconds(calls[x], len(sets))) for x in order])
    import_cupy().get_default_memory_pool().free_all_blocks()
    return seconds.pop("ours"), seconds


def _case(case: Contraction, on_host: bool = False) -> CustomCase:
    name = f"{case.title}, `{case.subscripts}` {case.kind}"
    return CustomCase(name=name, measure=functools.partial(_measure, case, on_host))


CONTRACTIONS = (
    Contraction("permuted tensors", "abcd,dbef->acfe", "fp32", {"bd": 48, "acef": 64}),
    Contraction("tiny matrices", "bij,bjk->bik", "fp32", {"b": 200_000, "ijk": 4}),
    Contraction("a chain", "ij,jk,kl->il", "fp32", {"ijkl": 2048}),
    Contraction("scores", "bqhd,bkhd->bhqk", "fp16", {"b": 8, "h": 16, "qk": 1024, "d": 64}),
    Contraction("values", "bhqk,bkhd->bqhd", "fp16", {"b": 8, "h": 16, "qk": 1024, "d": 64}),
    Contraction("quadratic forms", "bi,bij,bj->b", "fp32", {"b": 50_000, "ij": 32}),
    Contraction("dots of rows", "ij,ij->i", "fp32", {"i": 500_000, "j": 64}),
    Contraction("a product's trace", "ij,ji->", "fp32", {"ij": 4096}),
    Contraction("a change of basis", "pqrs,pi,qj,rk,sl->ijkl", "fp64", {"pqrsijkl": 64}),
    Contraction("a middle axis", "abc,bd->adc", "fp32", {"abcd": 384}),
    Contraction("a CP decomposition's step", "ijk,jr,kr->ir", "fp32", {"ijk": 384, "r": 32}),
    Contraction("stress from strain", "nijkl,nkl->nij", "fp64", {"n": 300_000, "ijkl": 3}),
    Contraction("beams", "fbc,fct->fbt", "complex64", {"f": 64, "bc": 256, "t": 1024}),
)
_SMALL = (
    Contraction("two operands", "bij,bjk->bik", "fp16", {"b": 8, "ijk": 64}),
    Contraction("three operands", "ij,jk,kl->il", "fp16", {"ijkl": 64}),
)

GROUPS = (
    Group(
        name="einsum",
        description=(
            "`tc.einsum` against `torch.einsum` and `cupy.einsum`, both with opt_einsum's or their "
            "own ordering and with TF32 off. GPU time, for calls queued ahead without a graph. "
            "bench/groups/einsum.py has the lengths."
        ),
        cases=[_case(case) for case in CONTRACTIONS],
    ),
    Group(
        name="einsum_host",
        description="The host's time for a repeated `einsum` of matrices with sides of 64.",
        cases=[_case(case, on_host=True) for case in _SMALL],
    ),
)
