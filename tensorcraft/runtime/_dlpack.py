"""Reads and labels DLPack capsules.

NumPy and CuPy could import them, but NumPy knows no bfloat16, neither knows fp8, and CuPy drops the
read-only flag. So the capsule is left unconsumed, and releases its memory when the last view goes.
"""

import ctypes
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._dtypes import BFLOAT16, E4M3, E5M2
from ._setup import import_cupy

HOST_DEVICES = (1, 3)  # kDLCPU, kDLCUDAHost
GPU_DEVICES = (2, 13)  # kDLCUDA, kDLCUDAManaged
# Values of __dlpack__'s `stream`.
LEGACY_STREAM, NO_ORDERING = 1, -1

_VERSION = (1, 1)  # the first with fp8
_READ_ONLY, _IS_COPY = 1, 2
_NARROW_CODES = {BFLOAT16.numpy: 4, E4M3.numpy: 10, E5M2.numpy: 12}
# By type code and bits.
_DTYPES: dict[tuple[int, int], np.dtype[Any]] = {
    **{(0, bits): np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{(5, bits): np.dtype(f"complex{bits}") for bits in (64, 128)},
    (6, 8): np.dtype(bool),
    **{(code, 8 * dtype.itemsize): dtype for dtype, code in _NARROW_CODES.items()},
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _contents(capsule: Any) -> tuple[_DLTensor, _DLManagedTensorVersioned | None]:
    """The tensor, and the header that DLPack 1.0 put before it. They live as long as `capsule`."""
    label = _capsule_name(capsule)
    address = _capsule_pointer(capsule, label)
    if label == b"dltensor":
        return _DLTensor.from_address(address), None
    if label != b"dltensor_versioned":
        raise BufferError(f"__dlpack__ gave a capsule named {label!r}, not an unused DLPack tensor")
    header = _DLManagedTensorVersioned.from_address(address)
    if header.major != _VERSION[0]:
        raise BufferError(f"__dlpack__ gave DLPack {header.major}, though 1 was asked for")
    return header.tensor, header


class Export:
    """An array's memory, which stays allocated while this object or a view of it lives.

    The producer makes `stream` wait for the work that fills the array.
    """

    def __init__(self, array: Any, name: str, stream: int | None) -> None:
        options = {} if stream is None else {"stream": stream}
        try:
            self._capsule = capsule_of(array, **options, max_version=_VERSION)
        except TypeError:  # a producer from before DLPack 1.0
            self._capsule = capsule_of(array, **options)
        tensor, header = _contents(self._capsule)
        if tensor.lanes != 1 or (tensor.code, tensor.bits) not in _DTYPES:
            raise TypeError(
                f"the dtype of {name}, {getattr(array, 'dtype', 'unnamed')} (DLPack code "
                f"{tensor.code}, {tensor.lanes} x {tensor.bits} bits), is not supported; convert it"
            )
        # A write to a copy would be lost.
        self.is_read_only = header is not None and bool(header.flags & (_READ_ONLY | _IS_COPY))
        self._dtype = _DTYPES[tensor.code, tensor.bits]
        size = self._dtype.itemsize
        self._stored = np.dtype(f"u{size}") if self._dtype in _NARROW_CODES else self._dtype
        self._pointer = tensor.data + tensor.byte_offset
        self._shape = tuple(tensor.shape[: tensor.ndim])
        self._strides = None  # which means row-major
        if tensor.strides and tensor.ndim:
            # CuPy divides a negative stride as unsigned, which only a product that wraps undoes.
            strides = tensor.strides[: tensor.ndim]
            self._strides = tuple(ctypes.c_int64(size * stride).value for stride in strides)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self._pointer, self.is_read_only),
            "typestr": self._stored.str,
            "shape": self._shape,
            "strides": self._strides,
        }

    def as_numpy(self) -> NDArray[Any]:
        if 0 in self._shape:  # its pointer may be null, which NumPy does not take
            return np.empty(self._shape, self._dtype)
        return np.asarray(self).view(self._dtype)

    def as_cupy(self, device: int) -> Any:
        cupy, size = import_cupy(), math.prod(self._shape) * self._dtype.itemsize
        memory = cupy.cuda.UnownedMemory(self._pointer, size, self, device)
        pointer = cupy.cuda.MemoryPointer(memory, 0)
        view = cupy.ndarray(self._shape, self._stored, pointer, self._strides)
        return view if self._stored == self._dtype else view.view(self._dtype)


def capsule_of(array: Any, is_read_only: bool = False, /, **options: Any) -> Any:
    """`array.__dlpack__(**options)`, also for the bfloat16 and fp8 that NumPy and CuPy refuse."""
    viewable = np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", ())
    code = _NARROW_CODES.get(array.dtype) if isinstance(array, viewable) else None
    capsule = (array if code is None else array.view(f"u{array.itemsize}")).__dlpack__(**options)
    tensor, header = _contents(capsule)
    if code is not None:
        tensor.code = code
    if is_read_only and header is not None and not header.flags & _IS_COPY:
        header.flags |= _READ_ONLY
    return capsule
