"""Element types, under the names that NumPy, ml_dtypes and PyTorch share."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

from ._imported import imported


@dataclass(frozen=True, eq=False)
class DType:
    """There is one of each, so they compare by identity, which is quicker."""

    name: str
    cpp: str
    size: int
    kind: Literal["float", "int", "bool", "packed"]

    def __str__(self) -> str:
        return self.name

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(getattr(ml_dtypes, self.name, self.name))


class RawBytes(DType):
    """The bytes of elements that only a user's kernel interprets."""

    def __init__(self, given: Any, library: str) -> None:
        super().__init__("uint8", "u8", 1, "int")
        self.given, self.library = given, library  # their dtype, as that library has it


FLOAT16 = DType("float16", "Half", 2, "float")
BFLOAT16 = DType("bfloat16", "BFloat16", 2, "float")
FLOAT32 = DType("float32", "float", 4, "float")
FLOAT64 = DType("float64", "double", 8, "float")
E4M3 = DType("float8_e4m3fn", "E4M3", 1, "float")
E5M2 = DType("float8_e5m2", "E5M2", 1, "float")
INT8 = DType("int8", "i8", 1, "int")
UINT8 = DType("uint8", "u8", 1, "int")
INT32 = DType("int32", "i32", 4, "int")
INT64 = DType("int64", "i64", 8, "int")
BOOL = DType("bool", "bool", 1, "bool")

# No array has these. Planners use them to say how a kernel reads float32 or uint8 storage.
TF32 = DType("tf32", "Tf32", 4, "float")
INT4 = DType("int4", "Int4x2", 1, "packed")
UINT4 = DType("uint4", "UInt4x2", 1, "packed")
BITS_AND = DType("bit (and)", "BitsAnd", 1, "packed")
BITS_XOR = DType("bit (xor)", "BitsXor", 1, "packed")
PRUNED = {x: DType(f"pruned {x}", f"Pruned<{x.cpp}>", 2, "float") for x in (FLOAT16, BFLOAT16)}

FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
FP8 = (E4M3, E5M2)
_BY_NAME = {dtype.name: dtype for dtype in (*FLOATS, *FP8, INT8, UINT8, INT32, INT64, BOOL)}


def as_dtype(dtype: Any, what: str) -> DType:
    """Reads a name, or a NumPy, CuPy or PyTorch dtype. `what` names it in the error."""
    torch = imported.torch
    if torch is not None and isinstance(dtype, torch.dtype):
        name = str(dtype).removeprefix("torch.")
    else:
        try:
            name = np.dtype(dtype).name
        except (TypeError, ValueError):
            name = repr(dtype)
    if name not in _BY_NAME:
        raise TypeError(f"{what} is {name}, which is not supported; use one of {names(_BY_NAME)}")
    return _BY_NAME[name]


def names(dtypes: Any) -> str:
    return ", ".join(map(str, dtypes))
