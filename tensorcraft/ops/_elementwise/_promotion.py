"""The dtype of an expression's result: PyTorch's promotion table."""

from collections.abc import Sequence

from ...core._expression._emit import kind_of
from ...core._expression._functions import Kind
from ...runtime._dtypes import BOOL, FLOAT32, FP8, INT64, DType, names
from ...runtime._operand import Operand


def result_dtype(kind: Kind, arrays: Sequence[Operand]) -> DType:
    """Only arrays of the result's own kind count, and those without axes only if alone."""
    if kind == Kind.BOOL:
        return BOOL
    alike = [x for x in arrays if kind_of(x.dtype) == kind]
    dtypes = {x.dtype for x in alike if x.ndim} or {x.dtype for x in alike}
    if not dtypes:
        return FLOAT32 if kind == Kind.REAL else INT64
    size = max(dtype.size for dtype in dtypes)
    widest = sorted((dtype for dtype in dtypes if dtype.size == size), key=str)
    if len(widest) == 1 and widest[0] not in FP8:
        return widest[0]
    if size == 2:
        return FLOAT32  # float16 with bfloat16
    raise TypeError(f"no result dtype follows from {names(widest)}; pass out_dtype=")
