"""Loads a user's kernel on a GPU. Importing this needs cuda-bindings."""

from cuda.bindings import driver

from ..jit._signature import read_signature
from ..jit._user_source import Unit, UserSource, build_cubin
from ._cuda import CudaExecutor
from ._driver import check

# Never evicted: a captured graph may launch a kernel for as long as the process lives.
_loaded: dict[tuple[CudaExecutor, str, tuple[str, ...]], "CudaKernel"] = {}


def load(executor: CudaExecutor, source: UserSource) -> tuple["CudaKernel", bool]:
    """The kernel, and whether it was compiled now."""
    flags = executor.device.features.flags()
    whole = source.gpu_unit(flags)
    key, compiled = (executor, whole.text, whole.options), False
    if key not in _loaded:
        unit, image, symbol, compiled = build_cubin(source, flags, executor.target)
        source.check_variables(unit)
        with executor.current():
            _loaded.setdefault(key, CudaKernel(source, unit, image, symbol))
    return _loaded[key], compiled


class CudaKernel:
    def __init__(self, source: UserSource, unit: Unit, image: bytes, symbol: str) -> None:
        self.name = str(source.name)
        self.parameters = read_signature(image)
        self.declaration = unit.declaration(source.name)
        self._module = check(driver.cuModuleLoadData(image), self.name)
        self.function = check(driver.cuModuleGetFunction(self._module, symbol.encode()), self.name)
        self.max_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self.static_shared_bytes = self._attribute("SHARED_SIZE_BYTES")

    def _attribute(self, name: str) -> int:
        key = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(check(driver.cuFuncGetAttribute(key, self.function), self.name))
