"""The executor that runs plans on a GPU. Importing it needs cuda-bindings."""

import contextlib
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from cuda.bindings import driver

from ..jit import _nvrtc
from ..jit._cache import Entry
from ..jit._render import KernelSpec, render
from ._arch import DEVICES, PORTABLE_CLUSTER, CudaArch, nearest_arch, real_device
from ._cuda_program import CudaProgram, count_clusters
from ._driver import attribute, check, current_device
from ._errors import ConfigError, SetupError
from ._operand import Operand
from ._plan import Launch, Plan
from ._target import compile_target

# Driver versions.
_OVERLAPS = 12030  # the first that can capture a launch which starts early in a graph
_GREEN_CONTEXTS = 12040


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
        self._index = index
        self.is_alone = check(driver.cuDeviceGetCount()) == 1 and not debug
        version = check(driver.cuDriverGetVersion())
        self.overlaps_launches = self.device.features.has_dependent_launch and version >= _OVERLAPS
        self._has_green_contexts = version >= _GREEN_CONTEXTS
        # Never evicted: a captured graph may launch a kernel for as long as the process lives.
        self._kernels: dict[KernelSpec, tuple[Any, Any]] = {}
        self._allowed: dict[int, tuple[int, bool]] = {}  # by function: shared bytes, large clusters
        self._holds: dict[Hashable, bool] = {}
        self._lock = threading.Lock()

    def is_current(self) -> bool:
        """Whether this thread can launch here as it is."""
        context = int(driver.cuCtxGetCurrent()[1] or 0)
        if context == self._context_handle:
            return True
        if context != 0:
            return self._is_in_green_context()
        # With no context a thread is on GPU 0 anyway. Autograd's would push ours for every call.
        return self._index == 0 and not driver.cuCtxSetCurrent(self._context)[0]

    def _is_in_green_context(self) -> bool:
        """One shares our kernels and memory, but has a default stream of its own."""
        if not self._has_green_contexts or current_device() != self._index:
            return False
        status, green = driver.cuStreamGetGreenCtx(0)
        return not status and int(green) != 0

    def holds(self, context: int, stream: int, launch: Launch, function: int) -> bool:
        """Whether the SMs of the stream's context hold one of the launch's clusters."""
        # A destroyed context's handle may come back for another, but its number never does.
        part = 0 if context == self._context_handle else int(check(driver.cuCtxGetId(context)))
        key = part, function, launch.cluster, launch.block, launch.shared_bytes
        if key not in self._holds:
            self._holds[key] = count_clusters(launch, function, stream) > 0
        return self._holds[key]

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        check(driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def load(self, plan: Plan, inputs: Sequence[Operand]) -> tuple[CudaProgram, list[bool]]:
        loaded = [self._kernel(launch) for launch in plan.launches]
        program = CudaProgram(self, plan.launches, [function for function, _ in loaded])
        return program, [compiled for _, compiled in loaded]

    def function(self, launch: Launch) -> int:
        """The driver's handle of its kernel."""
        return self._kernel(launch)[0]

    def compile(self, spec: KernelSpec) -> bool:
        """Only fills the cache, and tells whether NVRTC ran. For any thread, with no context."""
        return spec not in self._kernels and self.cubin(spec).is_new

    def cubin(self, spec: KernelSpec) -> Entry:
        source = render(spec, self.device.features.flags())
        return _nvrtc.cached_cubin(source, spec.name, self.target, spec.options)

    def _kernel(self, launch: Launch) -> tuple[int, bool]:
        spec, compiled = launch.kernel, False
        if not isinstance(spec, KernelSpec):
            user, compiled = spec.take(self)
            function = int(user.function)
        elif known := self._kernels.get(spec):
            function = known[0]
        else:
            cubin = self.cubin(spec)
            with self.current():
                loaded, owner = _load_function(cubin, spec.name)
            function, compiled = (
                self._kernels.setdefault(spec, (int(loaded), owner))[0],
                cubin.is_new,
            )
        shared_bytes, has_large_clusters = self._allowed.get(function, (0, False))
        is_large = launch.cluster > PORTABLE_CLUSTER
        if launch.shared_bytes > shared_bytes or is_large > has_large_clusters:
            self.allow(function, spec.name, launch.shared_bytes, is_large)
        return function, compiled

    def allow(self, function: int, name: str, shared_bytes: int, is_large: bool = False) -> None:
        """Raises the kernel's limits to what one launch needs. Other launches may need more."""
        attributes = driver.CUfunction_attribute
        limit = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        large = attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        with self._lock, self.current():
            is_large |= self._allowed.get(function, (0, False))[1]
            if is_large:
                check(driver.cuFuncSetAttribute(function, large, 1), name)
            allowed = check(driver.cuFuncGetAttribute(limit, function), name)
            if shared_bytes > allowed:
                check(driver.cuFuncSetAttribute(function, limit, shared_bytes), name)
            self._allowed[function] = max(allowed, shared_bytes), is_large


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
