"""Checked calls into the CUDA driver. Importing this needs cuda-bindings."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver

from ._errors import CudaError

_OLDEST_CUDA = 12000


def check(result: tuple[Any, ...], kernel: str | None = None) -> Any:
    """The value in a driver call's (status, value), or a CudaError."""
    status = result[0]
    if status:
        description = driver.cuGetErrorString(status)[1] or b"unknown error"
        raise CudaError(status.name, description.decode(), kernel)
    return result[1] if len(result) > 1 else None


def fail(status: int, kernel: str | None = None) -> None:
    """Raises for the status of a call through `entry_point`."""
    check((driver.CUresult(status),), kernel)


@functools.cache
def entry_point(name: str, may_wait: bool = True) -> Callable[..., int]:
    """A driver function for ctypes' arguments, which cuda-bindings would convert for each call.

    Other threads run meanwhile only if it `may_wait`.
    """
    result = driver.cuGetProcAddress(name.encode(), _OLDEST_CUDA, 0)
    kind = ctypes.CFUNCTYPE if may_wait else ctypes.PYFUNCTYPE
    return kind(ctypes.c_int)(int(check(result)))


def stream_context(stream: int) -> int:
    """The context that a stream's work runs in: for the default stream, the current one."""
    context = ctypes.c_void_p()
    if status := entry_point("cuStreamGetCtx")(ctypes.c_void_p(stream), ctypes.byref(context)):
        fail(status)
    return context.value or 0


def attribute(device: int, name: str) -> int:
    key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(check(driver.cuDeviceGetAttribute(key, device)))


def current_device() -> int:
    """This thread's GPU, which is 0 until a library has chosen one."""
    status, device = driver.cuCtxGetDevice()
    return 0 if status else int(device)


def name_and_memory(device: int) -> tuple[str, int]:
    name = check(driver.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
    return name, int(check(driver.cuDeviceTotalMem(device)))


def is_capturing(stream: int) -> bool:
    return stream != 0 and bool(check(driver.cuStreamIsCapturing(stream)))


class StreamMemory:
    """Memory that is allocated and freed in stream order, so a captured graph owns it."""

    ptr = 0

    def __init__(self, size: int, stream: int) -> None:
        self._stream = stream
        result = driver.cuMemAllocAsync(size, stream)
        if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(
                f"Out of memory allocating {size:,} bytes of workspace for a CUDA graph; "
                "tc.memory.trim() gives back what CuPy's pool holds in reserve"
            )
        self.ptr = int(check(result))

    def __del__(self) -> None:
        if self.ptr:
            driver.cuMemFreeAsync(self.ptr, self._stream)
