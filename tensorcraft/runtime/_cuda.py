"""The executor that runs plans on a GPU. Importing it needs cuda-bindings."""

import contextlib
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from cuda.bindings import driver

from ..jit import _nvrtc
from ..jit._cache import Entry
from ..jit._render import KernelSpec, render
from ._arch import DEVICES, PORTABLE_CLUSTER, CudaArch, nearest_arch, real_device
from ._cuda_program import CudaProgram
from ._driver import attribute, check
from ._errors import ConfigError, SetupError
from ._operand import Operand
from ._plan import Launch, Plan
from ._target import compile_target


class CudaExecutor:
    """One GPU. `arch` plans as for an older one, and `debug` synchronizes after each launch."""

    def __init__(self, index: int, arch: CudaArch | None = None, debug: bool = False) -> None:
        check(driver.cuInit(0))
        capability = 10 * attribute(index, "COMPUTE_CAPABILITY_MAJOR")
        capability += attribute(index, "COMPUTE_CAPABILITY_MINOR")
        self.device = real_device(
            _planned_arch(capability, arch),
            attribute(index, "MULTIPROCESSOR_COUNT"),
            attribute(index, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )
        self.debug = debug
        self.capability = capability
        self.target = compile_target(self.device, capability)
        self._context = check(driver.cuDevicePrimaryCtxRetain(index))
        self._context_handle = int(self._context)
        # Never evicted: a captured graph may launch a kernel for as long as the process lives.
        self._kernels: dict[KernelSpec, tuple[Any, Any]] = {}
        self._lock = threading.Lock()

    def is_current(self) -> bool:
        """False on another device, and in a thread that has not used CUDA yet."""
        return int(driver.cuCtxGetCurrent()[1] or 0) == self._context_handle

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        check(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def load(self, plan: Plan, inputs: Sequence[Operand]) -> tuple[CudaProgram, list[bool]]:
        with self.current():
            loaded = [self._kernel(launch) for launch in plan.launches]
        program = CudaProgram(self, plan.launches, [function for function, _ in loaded])
        return program, [compiled for _, compiled in loaded]

    def compile(self, spec: KernelSpec) -> bool:
        """Only fills the cache, and tells whether NVRTC ran. For any thread, with no context."""
        return spec not in self._kernels and self.cubin(spec).is_new

    def cubin(self, spec: KernelSpec) -> Entry:
        source = render(spec, self.device.features.flags())
        return _nvrtc.cached_cubin(source, spec.name, self.target)

    def _kernel(self, launch: Launch) -> tuple[Any, bool]:
        spec, compiled = launch.kernel, False
        if spec not in self._kernels:
            cubin = self.cubin(spec)
            self._kernels.setdefault(spec, _load_function(cubin, spec.name))
            compiled = cubin.is_new
        function = self._kernels[spec][0]
        attributes = driver.CUfunction_attribute
        if launch.cluster > PORTABLE_CLUSTER:
            allowed = attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            check(driver.cuFuncSetAttribute(function, allowed, 1), spec.name)
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        with self._lock:
            if launch.shared_bytes > check(driver.cuFuncGetAttribute(limit, function), spec.name):
                check(driver.cuFuncSetAttribute(function, limit, launch.shared_bytes), spec.name)
        return function, compiled


def _load_function(cubin: Entry, name: str) -> tuple[Any, Any]:
    """The function, and what keeps it loaded."""
    # Importing CuPy takes longer than all the rest of a PyTorch user's first call. And it spells
    # paths in UTF-8, whatever the locale.
    if sys.modules.get("cupy") and cubin.path and str(cubin.path).isascii():
        import cupy

        # The file may be gone by now. Any other fault shows again below, as a CudaError.
        with contextlib.suppress(cupy.cuda.driver.CUDADriverError):
            kernel = cupy.RawModule(path=str(cubin.path)).get_function(name)
            return driver.CUfunction(kernel.kernel.ptr), kernel
    module = check(driver.cuModuleLoadData(cubin.contents), name)
    return check(driver.cuModuleGetFunction(module, name.encode()), name), module


def _planned_arch(capability: int, asked: CudaArch | None) -> CudaArch:
    own = nearest_arch(capability)
    if own is None:
        raise SetupError(f"this GPU is sm_{capability}; TensorCraft needs sm_70 (Volta) or later")
    if asked is None:
        return own
    if asked > own or (DEVICES[asked].features.has_wgmma and asked != own):
        raise ConfigError(
            f"TENSORCRAFT_ARCH is {asked}, whose kernels this {own} GPU cannot run; name an older "
            f"architecture, or set TENSORCRAFT_SIMULATE={asked} instead"
        )
    return asked
