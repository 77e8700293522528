"""The gate between an expert's products and its gradient; see kernels/grouped/gate.cuh."""

import functools

from ...core._builder import PlanBuilder, ceil_div
from ...core._expression._differentiate import SEED, derivatives
from ...core._expression._emit import Emitter, Value
from ...core._expression._functions import Kind
from ...core._expression._parse import parse
from ...core._structs import length
from ...jit._render import KernelSpec
from ...runtime._dtypes import DType
from ...runtime._operand import Operand
from ...runtime._plan import Address
from ._groups import THREADS, Groups, rows_struct
from ._routing import Routing, widest_vector


@functools.lru_cache(maxsize=256)
def _kernel(task: str, activation: str, element: DType, weight: DType, vector: int) -> KernelSpec:
    text, names = f"{activation}(gate) * up", ("gate", "up")
    values = {name: Value(name, Kind.REAL) for name in names} | {SEED: Value("seed", Kind.REAL)}
    emitter, trees = Emitter(), (parse(text, names).tree, *derivatives(text, names).values())
    results = tuple(emitter.emit_tree(tree, values).code for tree in trees)
    return KernelSpec.of(
        "grouped_gate.cu.j2",
        f"grouped_{task}",
        task=task.title().replace("_", ""),
        element=element.cpp,
        weight=weight.cpp,
        vector=vector,
        steps=tuple(emitter.steps),
        results=results,
    )


def add_gate(
    builder: PlanBuilder, activation: str, products: Operand, gated: Operand, groups: Groups
) -> None:
    width, dtype = gated.shape[1], gated.dtype
    vector = widest_vector(width, products, gated)
    task = {
        "products": rows_struct(products),
        "gated": rows_struct(gated),
        "bounds": Address.of(groups.bounds),
        "experts": groups.number,
        "vectors": length(width // vector, 64),
    }
    kernel = _kernel("gate", activation, dtype, dtype, vector)
    builder.launch(kernel, ceil_div(gated.size // vector, THREADS), THREADS, [task])


def add_gate_gradient(
    builder: PlanBuilder,
    activation: str,
    routing: Routing,
    *,
    products: Operand,
    inner: Operand,
    d_products: Operand,
    weights: Operand,
    d_weights: Operand | None,
) -> None:
    width = inner.shape[1]
    vector = widest_vector(width, products, inner, d_products)
    task = {
        "products": rows_struct(products),
        "inner": rows_struct(inner),
        "d_products": rows_struct(d_products),
        "weights": rows_struct(weights),
        "d_weights": rows_struct(d_weights),
        "rows": Address.of(routing.rows),
        "chosen": length(weights.shape[1]),
        "pairs": weights.size,
        "width": width,
    }
    kernel = _kernel("gate_gradient", activation, inner.dtype, weights.dtype, vector)
    builder.launch(kernel, ceil_div(32 * weights.size, THREADS), THREADS, [task])
