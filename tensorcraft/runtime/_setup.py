"""Finds CuPy, the driver and NVRTC, and says how to mend whatever is missing."""

import ctypes
import functools
import importlib.metadata
import os
import sys
from typing import Any

from ..jit import _cache, _nvrtc
from ._errors import SetupError

_SIMULATOR_HINT = (
    "To run on the CPU simulator instead, set TENSORCRAFT_SIMULATE=sm_90 or use "
    'tc.simulate("sm_90").'
)
_CUPY_BUILDS = ("cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x", "cupy")


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the installed driver supports. Needs no package."""
    library = _driver_library()
    version = ctypes.c_int()
    if library is None or library.cuDriverGetVersion(ctypes.byref(version)) != 0:
        return None
    return version.value // 1000, version.value % 1000 // 10


def gpu_count() -> int:
    library = _driver_library()
    count = ctypes.c_int()
    if library is None or library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count)):
        return 0
    return count.value


def package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def import_cupy() -> Any:
    """CuPy 14 or later, which need not have a GPU."""
    if "cupy" not in sys.modules:
        _cache.make_folder_for_cupy()
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "CuPy is not installed" if missing else f"CuPy does not import ({error})"
        raise SetupError(f"{problem}. Run: {install_command()}") from None
    if int(cupy.__version__.split(".")[0]) < 14:
        raise SetupError(f"CuPy {cupy.__version__} is older than 14. Run: {install_command()}")
    return cupy


def nvrtc_version() -> tuple[int, int]:
    try:
        import cuda.bindings.driver  # noqa: F401
    except ImportError:
        raise SetupError(f"cuda-bindings is missing. Run: {install_command()}") from None
    try:
        return _nvrtc.version()
    except (ImportError, OSError, RuntimeError):
        problem = "NVRTC, CUDA's run-time compiler, was not found"
        raise SetupError(f"{problem}. Run: {install_command()}") from None


@functools.cache
def require_gpu() -> None:
    """Raises SetupError unless kernels can be compiled and launched. That alone needs no CuPy."""
    driver = driver_version()
    if driver is None:
        raise SetupError(
            "No NVIDIA driver was found. Install one (Ubuntu: sudo ubuntu-drivers install), or "
            f"start the container with --gpus all. {_SIMULATOR_HINT}"
        )
    if gpu_count() == 0:
        raise SetupError(
            "The NVIDIA driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES; a process "
            f"forked after CUDA started must be spawned instead. {_SIMULATOR_HINT}"
        )
    major = nvrtc_version()[0]
    if driver[0] < major:
        raise SetupError(
            f"The installed packages are for CUDA {major}, but the driver supports only CUDA "
            f"{driver[0]}.{driver[1]}. Update the driver"
            + (f", or run: pip uninstall cupy-cuda13x && {install_command(12)}" * (driver[0] == 12))
        )


def mismatches() -> list[str]:
    """Installed packages that disagree with each other, each with its remedy."""
    builds = [name for name in _CUPY_BUILDS if package_version(name)]
    if len(builds) > 1:
        return [
            f"Several CuPy builds are installed, and they overwrite each other. Run: pip uninstall "
            f"{' '.join(builds)} && {install_command()}"
        ]
    if not builds or builds[0] == "cupy":
        return []
    major = int(builds[0].removeprefix("cupy-cuda").removesuffix("x"))
    bindings = package_version("cuda-bindings")
    if bindings is not None and int(bindings.split(".")[0]) != major:
        return [
            f"cuda-bindings {bindings} does not match {builds[0]}. If PyTorch is installed, use "
            f"the CuPy build that matches torch.version.cuda; else run: {install_command(major)}"
        ]
    return []


def install_command(major: int | None = None) -> str:
    """For that CUDA release; by default the one that other packages have settled on, else 12."""
    if major is None:
        bindings = package_version("cuda-bindings") or ""
        major = 13 if package_version("cupy-cuda13x") or bindings.startswith("13.") else 12
    if major >= 13:
        packages = '"cuda-bindings==13.*" "nvidia-cuda-nvrtc==13.*" "nvidia-cuda-runtime==13.*"'
        return f'pip install "cupy-cuda13x>=14" {packages}'
    packages = '"cuda-bindings==12.*" nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12'
    return f'pip install "cupy-cuda12x>=14" {packages}'


def _driver_library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
