"""The one place that says what NVRTC compiles for."""

from ..jit import _nvrtc
from ._arch import Device, nearest_arch
from ._errors import SetupError
from ._setup import install_command, nvrtc_version, package_version

# By a compute capability's major number, the first NVRTC that compiles for it.
_FIRST_NVRTC = {10: (12, 8), 11: (13, 0), 12: (12, 8)}


def compile_target(device: Device, capability: int | None = None) -> str:
    """The target, such as "sm_90a", for kernels that are planned for `device`.

    `capability` is that of the GPU that will run them; by default the plan's own.
    """
    capability = capability or int(device.arch)
    version, known = nvrtc_version(), _nvrtc.capabilities()
    # A cubin runs on the later members of its family. Only the table's members stand in, since
    # those between them, such as sm_87 and sm_101, are embedded chips that differ.
    for member in capability, nearest_arch(capability) or 0:
        if member in known and member // 10 == capability // 10:
            return device.target if member == device.arch else f"sm_{member}"
    problem = f"NVRTC {version[0]}.{version[1]} cannot compile for sm_{capability}"
    raise SetupError(f"{problem}. {_remedy(capability, version, min(known))}")


def _remedy(capability: int, version: tuple[int, int], oldest: int) -> str:
    if capability < oldest:
        wanted, command = "12", f"pip uninstall cupy-cuda13x && {install_command(12)}"
    else:
        major, minor = _FIRST_NVRTC.get(capability // 10) or max((13, 0), _after(version))
        wanted = f"{major}.{minor} or later"
        wheel = "nvidia-cuda-nvrtc-cu12" if major == 12 else "nvidia-cuda-nvrtc"
        command = f'pip install "{wheel}>={major}.{minor}"'
        if major != version[0]:
            command = f"pip uninstall cupy-cuda{version[0]}x && {install_command(major)}"
    if package_version("torch"):
        return (
            f"PyTorch pins NVRTC, so install its build for CUDA {wanted} first. Then run: {command}"
        )
    return f"Run: {command}"


def _after(version: tuple[int, int]) -> tuple[int, int]:
    return version[0], version[1] + 1
