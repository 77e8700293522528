"""Refuses the launches that the driver would refuse, and those that misdescribe their kernel."""

import math
from collections.abc import Iterator

from .._arch import PORTABLE_CLUSTER, Device
from .._errors import CudaError
from .._plan import Argument, Launch, Parameter, Scalar, TensorMap
from ._kernel import Kernel
from ._tensor_map import TENSOR_MAP_BYTES

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_THREADS = 1024
_MAX_STATIC_SHARED_BYTES = 48 * 1024
_MAX_PARAMETER_BYTES = 4096


def check_launch(launch: Launch, kernel: Kernel, device: Device) -> None:
    for problem in _cluster_problems(launch, kernel, device):
        raise CudaError("CUDA_ERROR_INVALID_CLUSTER_SIZE", problem, launch.kernel.name)
    for problem in (*_size_problems(launch, kernel, device), *_parameter_problems(launch, kernel)):
        raise CudaError("CUDA_ERROR_INVALID_VALUE", problem, launch.kernel.name)


def _size_problems(launch: Launch, kernel: Kernel, device: Device) -> Iterator[str]:
    for what, size, limit in (
        ("grid", launch.grid, _MAX_GRID),
        ("block", launch.block, _MAX_BLOCK),
    ):
        if not all(1 <= n <= most for n, most in zip(size, limit)):
            yield f"the {what} is {size}, and must be from (1, 1, 1) to {limit}"
    threads, most_threads = math.prod(launch.block), kernel.max_threads or _MAX_THREADS
    if threads > min(most_threads, _MAX_THREADS):
        yield f"the block has {threads} threads, and the kernel allows {most_threads}"
    static = kernel.static_shared_bytes
    if static > _MAX_STATIC_SHARED_BYTES:
        yield f"{static} bytes of static shared memory exceed {_MAX_STATIC_SHARED_BYTES}"
    if not 0 <= launch.shared_bytes <= device.shared_bytes - static:
        yield (
            f"the block asks for {static + launch.shared_bytes} bytes of shared memory, "
            f"and {device.arch} has {device.shared_bytes}"
        )


def _cluster_problems(launch: Launch, kernel: Kernel, device: Device) -> Iterator[str]:
    if (launch.cluster > 1 or kernel.cluster) and not device.features.has_clusters:
        yield f"{device.arch} has no clusters"
    # Only a cluster that the launch asks for is allowed past the portable size.
    most = PORTABLE_CLUSTER if kernel.cluster else device.max_cluster
    if not 1 <= launch.cluster <= most:
        yield f"a cluster has 1 to {most} blocks, not {launch.cluster}"
    elif launch.grid[0] % launch.cluster:
        yield f"the grid {launch.grid} does not divide into clusters of {launch.cluster}"
    if kernel.cluster not in (0, launch.cluster):
        yield f"the kernel's __cluster_dims__ are not ({launch.cluster}, 1, 1), as the launch's are"


def _parameter_problems(launch: Launch, kernel: Kernel) -> Iterator[str]:
    taken, given = kernel.parameter_bytes, launch.parameters
    if len(taken) != len(given):
        yield f"the kernel takes {len(taken)} parameters, and the plan gives {len(given)}"
    for index, (size, parameter) in enumerate(zip(taken, given)):
        sizes = _sizes(parameter)
        if size not in sizes:
            yield f"parameter {index} has {size} bytes in the kernel, and {sizes[0]} in the plan"
    if sum(taken) > _MAX_PARAMETER_BYTES:
        yield f"{sum(taken)} bytes of parameters exceed {_MAX_PARAMETER_BYTES}"


def _sizes(parameter: Parameter) -> tuple[int, ...]:
    """The sizes that a kernel may declare for it."""
    if isinstance(parameter, TensorMap):
        return (TENSOR_MAP_BYTES,)
    if isinstance(parameter, Argument):
        return (parameter.layout.size,)
    if isinstance(parameter, tuple):
        return (8 * len(parameter) or 1,)
    return (8, parameter.dtype.size) if isinstance(parameter, Scalar) else (8,)
