"""Stands in for the driver's tensor maps: the same refusals, and the scheduler's own encoding."""

import struct
from collections.abc import Iterator, Sequence

from .._arch import Device
from .._dtypes import TF32
from .._errors import CudaError
from .._plan import PixelWalk, TensorMap

TENSOR_MAP_BYTES = 128

_MAX_RANK = 5
# tc::sim::TensorMap, and the tag by which the scheduler knows one.
_LAYOUT = struct.Struct("<QQ5q5q5HBBB?6b")
_TAG = 0x70616D726F736E74


def encode(tensor: TensorMap, pointers: Sequence[int], device: Device, kernel: str) -> bytes:
    base = pointers[tensor.address.buffer]
    for problem in _problems(tensor, base, device):
        raise CudaError("CUDA_ERROR_INVALID_VALUE", f"bad tensor map: {problem}", kernel)
    if tensor.box[0] * tensor.dtype.size < tensor.swizzle_bytes:
        problem = "a box that is narrower than its swizzle is not simulated"
        raise CudaError("CUDA_ERROR_NOT_SUPPORTED", problem, kernel)
    unused = (0,) * (_MAX_RANK - len(tensor.shape))
    walk = tensor.walk
    fields = _LAYOUT.pack(
        _TAG,
        base,
        *(*tensor.shape, *unused),
        *(tensor.dtype.size, *tensor.stride_bytes, *unused),
        *(*tensor.box, *(0,) * (_MAX_RANK - len(tensor.box))),
        len(tensor.shape),
        tensor.dtype.size,
        tensor.swizzle_bytes,
        tensor.dtype == TF32,
        *((*walk.lower, *walk.upper, *walk.steps) if walk else (0,) * 6),
    )
    return fields.ljust(TENSOR_MAP_BYTES, b"\0")


def _problems(tensor: TensorMap, base: int, device: Device) -> Iterator[str]:
    rank = len(tensor.shape)
    if not device.features.has_tma:
        yield f"{device.arch} has no TMA"
    if not 1 <= rank <= _MAX_RANK:
        yield f"the rank is {rank}, and must be 1 to {_MAX_RANK}"
    box_limits = (256, 1024) if tensor.walk else (256,) * rank
    if len(tensor.box) != len(box_limits) or len(tensor.stride_bytes) != rank - 1:
        yield f"rank {rank} needs {len(box_limits)} box lengths and {rank - 1} strides"
    if tensor.walk:
        yield from _walk_problems(tensor.walk, tensor.shape)
    if base % 16:
        yield f"the address is {base % 16} bytes past a multiple of 16"
    if not all(1 <= length <= 2**32 for length in tensor.shape):
        yield f"the shape is {tensor.shape}, and each length must be 1 to 2^32"
    if not all(0 <= stride < 2**40 and stride % 16 == 0 for stride in tensor.stride_bytes):
        yield f"the strides are {tensor.stride_bytes}, and must be multiples of 16 from 0 to 2^40"
    if not all(1 <= length <= limit for length, limit in zip(tensor.box, box_limits)):
        yield f"the box is {tensor.box}, and each length must be 1 to {box_limits}"
    if tensor.swizzle_bytes not in (0, 32, 64, 128):
        yield f"the swizzle is {tensor.swizzle_bytes} bytes, and must be 0, 32, 64 or 128"
    row_bytes = tensor.box[0] * tensor.dtype.size
    if row_bytes % 16:
        yield f"a row of the box has {row_bytes} bytes, which is not a multiple of 16"
    if 0 < tensor.swizzle_bytes < row_bytes:
        yield f"a row of the box has {row_bytes} bytes, more than its swizzle"


def _walk_problems(walk: PixelWalk, shape: Sequence[int]) -> Iterator[str]:
    if len(shape) != 4:
        yield f"the rank is {len(shape)}, and im2col is simulated for rank 4 only"
    if not all(-128 <= corner <= 127 for corner in (*walk.lower, *walk.upper)):
        yield f"the corners are {walk.lower} and {walk.upper}, and must lie within -128 to 127"
    if any(low >= n + high for low, high, n in zip(walk.lower, walk.upper, shape[1:])):
        yield f"the corners {walk.lower} and {walk.upper} enclose no pixel"
    if not all(1 <= step <= 8 for step in walk.steps):
        yield f"the steps are {walk.steps}, and each must be 1 to 8"
