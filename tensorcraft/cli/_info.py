"""Describe the GPUs and the installation, and say how to mend whatever is missing."""

import argparse
import contextlib
import os
import platform
from collections.abc import Iterator, Mapping, Sequence

import tensorcraft as tc

from ..jit import _cache
from ..runtime import _setup
from ..runtime._settings import current_settings
from ..runtime._simulator._compiler import find_compiler

_MISSING = "not found"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(options: argparse.Namespace) -> int:
    problems: list[str] = []
    print_section("Software", software(problems))

    # With no GPU, asking for the first one gives the reason.
    for index in range(max(_setup.gpu_count(), 1)):
        with _collecting(problems):
            gpu = tc.device_info(index)
            print_section(gpu.name if gpu.simulated else f"GPU {index}: {gpu.name}", hardware(gpu))
            if gpu.simulated:
                break

    problems += _setup.mismatches()
    if problems:
        print("To do")
        for problem in dict.fromkeys(problems):
            print(f"  - {problem}")
    else:
        print("No problems found.")
    return 0


def software(problems: list[str]) -> dict[str, str]:
    driver = _setup.driver_version()
    rows = {
        "TensorCraft": tc.__version__,
        "Python": platform.python_version(),
        "NVIDIA driver": f"supports CUDA {_dotted(driver)}" if driver else _MISSING,
        "GPUs": str(_setup.gpu_count()),
        **dict.fromkeys(("CuPy", "CUDA runtime", "NVRTC"), _MISSING),
        "cuda-bindings": _setup.package_version("cuda-bindings") or _MISSING,
        "PyTorch (optional)": _setup.package_version("torch") or _MISSING,
    }
    with _collecting(problems):
        cupy = _setup.import_cupy()
        rows["CuPy"] = cupy.__version__
        try:
            runtime = cupy.cuda.runtime.runtimeGetVersion()
        except cupy.cuda.runtime.CUDARuntimeError:  # it does not answer without a driver
            runtime = cupy.cuda.driver.get_build_version()
        rows["CUDA runtime"] = _dotted((runtime // 1000, runtime % 1000 // 10))
    with _collecting(problems):
        rows["NVRTC"] = _dotted(_setup.nvrtc_version())

    rows["simulator's compiler"] = _MISSING
    needs_simulator = _setup.gpu_count() == 0 or os.environ.get("TENSORCRAFT_SIMULATE")
    with _collecting(problems if needs_simulator else []):
        rows["simulator's compiler"] = find_compiler().version.partition("\n")[0]

    rows["kernel cache"] = str(_cache.configured_folder())
    settings = {
        name: value for name, value in os.environ.items() if name.startswith("TENSORCRAFT_")
    }
    return rows | settings


def hardware(gpu: tc.DeviceInfo) -> dict[str, str]:
    return {
        "compute capability": _dotted(gpu.compute_capability),
        "planned for": str(gpu.arch),
        "compiled for": "the host"
        if gpu.simulated
        else current_settings().executor(gpu.index).target,
        "SMs": str(gpu.sm_count),
        "warp size": str(gpu.warp_size),
        "threads per block": str(gpu.max_threads_per_block),
        "largest block": " x ".join(map(str, gpu.max_block_dim)),
        "largest grid": " x ".join(map(str, gpu.max_grid_dim)),
        "shared memory": f"{gpu.shared_memory_per_block // 1024} KiB per block",
        "memory": "the host's" if gpu.simulated else f"{gpu.total_memory / 2**30:.1f} GiB",
        "features": ", ".join(sorted(gpu.features)),
    }


@contextlib.contextmanager
def _collecting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (tc.SetupError, tc.ConfigError, tc.CudaError) as error:
        problems.append(str(error))


def print_section(title: str, rows: Mapping[str, str]) -> None:
    print(title)
    for name, value in rows.items():
        print(f"  {name:<20}  {value}")
    print()


def _dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))
