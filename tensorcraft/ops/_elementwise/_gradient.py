"""The gradients of the named elementwise operations."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ...core._op import Array, Call, Gradient, Saved
from .._gemm._sums import sum_to
from ._derivatives import DERIVATIVES
from ._evaluate import evaluate, names_in, wide


def _inputs(whole: Call) -> Collection[str]:
    known = DERIVATIVES.get(whole.options[0], {})
    names = [*whole.inputs, *whole.numbers]
    return names if len(names) == len(known) and all(name in known for name in names) else ()


def _keeps(options: Any, needs: Collection[str]) -> Collection[str]:
    return names_in(" ".join([DERIVATIVES[options.expression][name] for name in needs]))


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    (g,), found = grads, {}
    for name in saved.needs:
        derivative = DERIVATIVES[saved.options.expression][name]
        shape, dtype, terms = saved.shapes[name], saved.dtypes[name], g
        if derivative != "g":
            real = dtype if shape == g.shape else wide(g)
            terms = evaluate(derivative, real, **saved.arrays, **saved.numbers, g=g)
        found[name] = sum_to(terms, shape, dtype)
    return found


GRADIENT = Gradient(_inputs, _keeps, _backward)
