"""Loads and launches a user's kernel on a GPU. Importing this needs cuda-bindings."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver

from ..jit._signature import read_signature
from ..jit._user_source import Unit, UserSource, build_cubin
from ._cuda import CudaExecutor
from ._cuda_program import launch_config
from ._driver import check, is_capturing, launcher
from ._plan import Launch
from ._user_launch import ArrayArgument, Packing

# Never evicted: a captured graph may launch a kernel for as long as the process lives.
_loaded: dict[tuple[CudaExecutor, str, tuple[str, ...]], "CudaKernel"] = {}
_lock = threading.Lock()


def load(executor: CudaExecutor, source: UserSource) -> tuple["CudaKernel", bool]:
    """The kernel, and whether it was compiled now."""
    unit = source.gpu_unit(executor.device.features.flags())
    key, compiled = (executor, unit.text, unit.options), False
    if key not in _loaded:
        image, symbol, compiled = build_cubin(source, unit, executor.target)
        with executor.current():
            _loaded.setdefault(key, CudaKernel(executor, source, unit, image, symbol))
    return _loaded[key], compiled


class CudaKernel:
    def __init__(
        self, executor: CudaExecutor, source: UserSource, unit: Unit, image: bytes, symbol: str
    ) -> None:
        self.executor = executor
        self.name = str(source.name)
        self.parameters = read_signature(image)
        self.declaration = unit.declaration(source.name)
        self._module = check(driver.cuModuleLoadData(image), self.name)
        self.function = check(driver.cuModuleGetFunction(self._module, symbol.encode()), self.name)
        self.max_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self.static_shared_bytes = self._attribute("SHARED_SIZE_BYTES")

    def program(
        self, launch: Launch, packing: Packing, arrays: Sequence[ArrayArgument]
    ) -> "_Program":
        limit = "MAX_DYNAMIC_SHARED_SIZE_BYTES"
        with self.executor.current(), _lock:
            if launch.shared_bytes > self._attribute(limit):
                status = driver.cuFuncSetAttribute(self.function, _key(limit), launch.shared_bytes)
                check(status, self.name)
        return _Program(self, launch, packing)

    def _attribute(self, name: str) -> int:
        return int(check(driver.cuFuncGetAttribute(_key(name), self.function), self.name))


def _key(attribute: str) -> Any:
    return getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")


class _Arguments:
    def __init__(self, launch: Launch, function: Any, packing: Packing) -> None:
        self.config = launch_config(launch, overlap=False)
        self.stream = 0
        self.memory = (ctypes.c_uint64 * (packing.layout.size // 8 + 1))()
        starts = [ctypes.addressof(self.memory) + offset for offset in packing.offsets]
        self._starts = (ctypes.c_void_p * len(starts))(*starts)
        table = ctypes.addressof(self._starts) if starts else 0
        self.start = launcher(self.config, function, table)
        self.view = memoryview(self.memory).cast("B")  # quicker to write through


class _Program:
    def __init__(self, kernel: CudaKernel, launch: Launch, packing: Packing) -> None:
        self._name = kernel.name
        self._function = kernel.function
        self._debug = kernel.executor.debug
        self._launch = launch
        self._packing = packing
        self._pack_into = packing.layout.pack_into
        # A call takes a set of launch arguments for itself, so threads never share one.
        self._idle: list[_Arguments] = []

    def run(self, values: list[Any], stream: int) -> None:
        try:
            arguments = self._idle.pop()
        except IndexError:
            arguments = _Arguments(self._launch, self._function, self._packing)
        self._pack_into(arguments.view, 0, *values)
        if stream != arguments.stream:
            arguments.config.hStream = arguments.stream = stream
        status = arguments.start()
        self._idle.append(arguments)
        if status:
            check((driver.CUresult(status),), self._name)
        if self._debug and not is_capturing(stream):
            check(driver.cuStreamSynchronize(stream), self._name)
