"""Adapters for the array libraries whose memory an executor can use as it is."""

import abc
import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ._dtypes import FP8, as_dtype
from ._operand import ALIGNMENT, Operand

HOST = -1  # the device number of the CPU
# (shape, strides, dtype, device, pointer modulo ALIGNMENT) in a library's own terms: all that a
# plan depends on, and quick to read and to hash.
Layout = tuple[Any, Any, Any, int, int]
# Gives the pointers of arrays that are like those it was made from, and None for any others.
Guard = Callable[[Sequence[Any]], list[int] | None]


class GradientError(ValueError):
    """A tensor requires a gradient. The user sees this only if the call has none."""

    @classmethod
    def about(cls, name: str) -> "GradientError":
        return cls(
            f"{name} requires a gradient, which this operation does not compute, or not with "
            f"these options; call it under torch.no_grad(), or pass {name}.detach()"
        )


class Library(abc.ABC):
    name: str
    array_type: type
    strides_in_bytes = True
    converts = False
    pointer: Callable[[Any], int]  # of an array

    @abc.abstractmethod
    def describe(self, array: Any, name: str) -> tuple[int, Layout]:
        """The array's pointer and layout. `name` is the argument's, for errors."""

    @abc.abstractmethod
    def allocator(self, operand: Operand, device: int) -> Callable[[], Any]:
        """A function that makes a new array with this dense layout, on the current stream."""

    @abc.abstractmethod
    def scratch(self, size: int, device: int, stream: int) -> tuple[int, Any]:
        """A pointer to `size` bytes, and their owner, to be dropped after the last launch."""

    def glance(self, values: list[Any], places: Sequence[int], facts: list[Any]) -> None:
        """Replaces the arrays at `places` by their pointers, and adds to `facts` about each.

        The facts settle whether `describe` raises, and the array's dtype, device, alignment and
        contiguity. A GPU library leaves the shape out, which is quicker.
        """
        for i in places:
            values[i], layout = self.describe(values[i], "an array")
            facts.append(layout)

    def stream(self, device: int) -> int:
        """The handle of the library's current stream."""
        return 0

    def stream_reader(self, device: int) -> Callable[[], int]:
        """`stream` for one device, as quick to call as may be."""
        return functools.partial(self.stream, device)

    def on_stream(self, stream: int, device: int) -> contextlib.AbstractContextManager[Any]:
        """Makes `stream` the library's current one."""
        raise ValueError("the simulator has no streams; leave stream= out")

    def will_write(self, array: Any, name: str) -> None:  # noqa: B027
        """Called for each `out` before any launch."""

    def operand(self, buffer: int, layout: Layout, name: str) -> Operand:
        shape, strides, raw_dtype, _, misalignment = layout
        dtype = as_dtype(raw_dtype, f"the dtype of {name}")
        unit = dtype.size if self.strides_in_bytes else 1
        strides = [0 if length == 1 else stride for length, stride in zip(shape, strides)]
        if misalignment % dtype.size or any(stride % unit for stride in strides):
            raise ValueError(
                f"the elements of {name} are not aligned to their size, {dtype.size} bytes; "
                f"pass {name}.copy()"
            )
        return Operand(buffer, tuple(shape), tuple(s // unit for s in strides), dtype, misalignment)


class _StreamHandle:
    """A bare handle in the CUDA stream protocol."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@contextlib.contextmanager
def cupy_stream(cupy: Any, handle: int) -> Iterator[None]:
    """Makes a stream CuPy's current one. Its own `with` would forget one chosen by use()."""
    previous = cupy.cuda.get_current_stream()
    stream = cupy.cuda.Stream.from_external(_StreamHandle(handle))
    stream.use()
    try:
        yield
    finally:
        previous.use()


def stream_handle(stream: Any) -> int:
    """The handle of a CuPy or PyTorch stream, of any object with __cuda_stream__, or itself."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", stream)
    if isinstance(handle, bool) or not isinstance(handle, int | np.integer):
        raise TypeError(
            f"stream is a {type(stream).__name__}; pass a CuPy or PyTorch stream, or a handle"
        )
    if not 0 <= handle < 2**64:
        raise ValueError(f"stream is {handle}, which is no stream's handle")
    return int(handle)


class CuPyLibrary(Library):
    name = "CuPy"

    def __init__(self, cupy: Any) -> None:
        from . import _driver

        self.array_type = cupy.ndarray
        self.pointer = operator.attrgetter("data.ptr")
        self._cupy = cupy
        self._driver = _driver
        self._current_stream = cupy.cuda.get_current_stream

    def describe(self, array: Any, name: str) -> tuple[int, Layout]:
        data = array.data
        pointer = data.ptr
        return pointer, (
            array.shape,
            array.strides,
            array.dtype,
            data.device_id,
            pointer % ALIGNMENT,
        )

    def glance(self, values: list[Any], places: Sequence[int], facts: list[Any]) -> None:
        for i in places:
            array = values[i]
            data = array.data
            values[i] = pointer = data.ptr
            facts += array.dtype, data.device_id, pointer % ALIGNMENT, array._c_contiguous

    def allocator(self, operand: Operand, device: int) -> Callable[[], Any]:
        dtype, ndarray = operand.dtype.numpy, self._cupy.ndarray
        if operand.dtype not in FP8 and operand.is_contiguous():
            return functools.partial(ndarray, operand.shape, dtype)
        # CuPy cannot allocate fp8, only view bytes as it.
        stored = np.uint8 if operand.dtype in FP8 else dtype
        strides = tuple(stride * operand.dtype.size for stride in operand.strides)
        size, alloc = operand.size * operand.dtype.size, self._cupy.cuda.alloc
        return lambda: ndarray(operand.shape, stored, alloc(size), strides).view(dtype)

    def scratch(self, size: int, device: int, stream: int) -> tuple[int, Any]:
        # CuPy's pool would hand a captured graph's workspace to the next array that asks.
        if self._driver.is_capturing(stream):
            memory: Any = self._driver.StreamMemory(size, stream)
        else:
            memory = self._cupy.cuda.alloc(size)
        return memory.ptr, memory

    def stream(self, device: int) -> int:
        return self._current_stream(device).ptr  # type: ignore[no-any-return]

    def on_stream(self, stream: int, device: int) -> Any:
        return cupy_stream(self._cupy, stream)


class TorchLibrary(Library):
    name = "PyTorch"
    strides_in_bytes = False

    def __init__(self, torch: Any) -> None:
        self.array_type = torch.Tensor
        self.pointer, self.size = torch.Tensor.data_ptr, torch.Tensor.numel
        self._torch = torch
        self._forward_ad = torch.autograd.forward_ad
        # torch.cuda.current_stream() alone would cost a third of a small call's host time.
        self._raw_stream = getattr(
            torch._C,
            "_cuda_getCurrentRawStream",
            lambda device: torch.cuda.current_stream(device).cuda_stream,
        )

    def describe(self, array: Any, name: str) -> tuple[int, Layout]:
        if array.requires_grad and self._torch.is_grad_enabled():
            raise GradientError.about(name)
        if self._forward_ad._current_level >= 0 and self._has_tangent(array):
            raise ValueError(f"{name} has a forward-mode tangent, which would be lost")
        if array.is_neg():
            raise ValueError(f"{name} is a lazily negated view; pass {name}.resolve_neg()")
        if array.is_cuda:
            device = array.get_device()
        elif array.is_cpu:
            device = HOST
        else:
            raise ValueError(f"{name} is on {array.device}; move it to a CUDA device")
        try:
            pointer = array.data_ptr()
            if not pointer and array.numel():
                raise RuntimeError("it has no memory")
            return pointer, (array.shape, array.stride(), array.dtype, device, pointer % ALIGNMENT)
        except (RuntimeError, AttributeError) as error:
            raise TypeError(f"{name} is not a dense, strided tensor ({error})") from None

    def guard(self, arrays: Sequence[Any]) -> Guard | None:
        """For tensors that `describe` has accepted. None if they are of no common kind."""
        torch, forward_ad = self._torch, self._forward_ad
        if (
            len(set(map(id, arrays))) < len(arrays)  # PyTorch's check refuses such calls
            or any(type(x) not in (torch.Tensor, torch.nn.Parameter) for x in arrays)
            or any(x.data_ptr() % ALIGNMENT for x in arrays)
            or forward_ad._current_level >= 0
        ):
            return None
        # This is torch.compile's, and private. It compares types, shapes, strides, dtypes,
        # devices, requires_grad and dispatch keys, which tell a negated or a sparse tensor.
        try:
            guards = torch._C._dynamo.guards.TensorGuards
            check = guards(*arrays, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        except (AttributeError, TypeError):
            return None
        is_tracked = any(x.requires_grad for x in arrays)

        def guard(others: Sequence[Any]) -> list[int] | None:
            if forward_ad._current_level >= 0 or (is_tracked and torch.is_grad_enabled()):
                return None
            # `check` would abort the process on a tensor that has no shape or no strides.
            pointers = []
            try:
                for array in others:
                    pointer = array.data_ptr()
                    if not pointer or pointer % ALIGNMENT or array.is_nested:
                        return None
                    pointers.append(pointer)
            except RuntimeError:
                return None
            return pointers if check(*others) else None

        return guard

    def _has_tangent(self, array: Any) -> bool:
        return self._forward_ad.unpack_dual(array).tangent is not None

    def glance(self, values: list[Any], places: Sequence[int], facts: list[Any]) -> None:
        for i in places:
            array = values[i]
            values[i] = pointer = array.data_ptr()
            facts += (
                array.dtype,
                array.get_device() if array.is_cuda else None,
                pointer % ALIGNMENT,
                array.is_contiguous(),
                array.is_neg(),
                array.requires_grad and self._torch.is_grad_enabled(),
            )

    def allocator(self, operand: Operand, device: int) -> Callable[[], Any]:
        torch, shape, strides = self._torch, operand.shape, operand.strides
        dtype = getattr(torch, operand.dtype.name)
        place = torch.device("cpu" if device == HOST else device)
        usual = functools.partial(torch.empty_strided, shape, strides, dtype=dtype, device=place)
        # What torch.compile's own code allocates with takes under half the time. It is private,
        # and knows only the current device.
        try:
            quick, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
        except AttributeError:
            return usual
        if device == HOST:
            return usual
        if torch.cuda.device_count() == 1:
            return functools.partial(quick, shape, strides, dtype)
        return lambda: quick(shape, strides, dtype) if current() == device else usual()

    def scratch(self, size: int, device: int, stream: int) -> tuple[int, Any]:
        place = "cpu" if device == HOST else device
        memory = self._torch.empty(size, dtype=self._torch.uint8, device=place)
        return memory.data_ptr(), memory

    def stream(self, device: int) -> int:
        return 0 if device == HOST else self._raw_stream(device)

    def stream_reader(self, device: int) -> Callable[[], int]:
        return functools.partial(self.stream if device == HOST else self._raw_stream, device)

    def on_stream(self, stream: int, device: int) -> Any:
        if device == HOST:
            return super().on_stream(stream, device)
        cuda = self._torch.cuda
        default = cuda.default_stream(device)
        return cuda.stream(cuda.ExternalStream(stream, device) if stream else default)

    def will_write(self, array: Any, name: str) -> None:
        # Lets autograd notice that a tensor it has saved is overwritten.
        self._torch.autograd.graph.increment_version(array)


class NumPyLibrary(Library):
    """Host memory, which only the simulator can use in place."""

    name = "NumPy"
    array_type = np.ndarray
    pointer = operator.attrgetter("ctypes.data")

    def describe(self, array: Any, name: str) -> tuple[int, Layout]:
        if hasattr(array, "mask"):
            raise TypeError(f"{name} is a masked array; pass {name}.filled(value)")
        if not array.dtype.isnative:
            raise TypeError(
                f"{name} has the other byte order; pass {name}.astype({array.dtype.name!r})"
            )
        pointer = array.ctypes.data
        return pointer, (array.shape, array.strides, array.dtype, HOST, pointer % ALIGNMENT)

    def allocator(self, operand: Operand, device: int) -> Callable[[], Any]:
        if operand.is_contiguous():
            return functools.partial(np.empty, operand.shape, operand.dtype.numpy)
        strides = [stride * operand.dtype.size for stride in operand.strides]
        dtype = operand.dtype.numpy
        size = operand.size * operand.dtype.size
        return lambda: np.ndarray(operand.shape, dtype, np.empty(size, np.uint8), 0, strides)

    def scratch(self, size: int, device: int, stream: int) -> tuple[int, Any]:
        memory = np.empty(size + 255, np.uint8)
        return -(-memory.ctypes.data // 256) * 256, memory

    def will_write(self, array: Any, name: str) -> None:
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only; pass a writable array")
