"""Builds and runs a user's kernel on the simulator."""

import contextlib
import ctypes
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...jit._errors import failed
from ...jit._render import KERNELS
from ...jit._signature import CType, read_signature
from ...jit._user_source import KernelName, UserSource
from ...jit._user_text import Declaration, without_comments
from .._arch import Device
from .._errors import CudaError
from .._plan import Launch
from .._user_launch import ArrayArgument, Packing
from ._compiler import find_compiler
from ._executor import SimulatorExecutor
from ._kernel import Kernel, kernel_flags, open_kernel
from ._limits import cluster_problems
from ._memory import GlobalMemory
from ._scheduler import SOURCES, Arrangement, scheduler

# The host's headers are hidden, as from NVRTC. Other kernels of the same file must count neither
# for shared memory nor for inline PTX.
_FLAGS = ("-nostdinc", "-fdata-sections", "-ffunction-sections", "-Wl,--gc-sections")
# Without the second, GCC calls an initializer for `extern __shared__` that does not exist.
_GCC_FLAGS = ("-fwhole-program", "-fno-extern-tls-init")
# See kernels/simulator/user_prelude.h.
_BEYOND_MACROS = re.compile(
    r'(?P<shared>\bextern\b(?=[^;{}"]*\b__shared__\b)|(?<=__shared__ )extern\b)'
    r'|\b(?:asm|__asm|__asm__)\b(?:\s*(?:volatile|__volatile__)\b)?(?=\s*\((?!\s*""\s*[:)]))'
)


def load(executor: SimulatorExecutor, source: UserSource) -> tuple["SimulatedKernel", bool]:
    """The kernel, and whether it was compiled now."""
    device, compiler, name = executor.device, find_compiler(), str(source.name)
    macros = {"TC_SIMULATOR": 1, "__CUDACC__": 1, "__CUDA_ARCH__": 10 * device.arch}
    unit = source.unit(device.features.flags() | macros, (SOURCES, KERNELS), ["user_prelude.h"])
    declaration = unit.declaration(source.name)
    text = _for_the_host(unit.text) + _entry_definition(source.name, declaration)
    options = [option for option in source.options if option.startswith(("-D", "-U", "-std="))]
    flags = (*kernel_flags(compiler), *_FLAGS, *(() if compiler.is_clang else _GCC_FLAGS), *options)
    with source.explaining_errors(unit):
        library = compiler.build(name, text, flags, scheduler().build_id)
        try:
            kernel = open_kernel(library)
        except OSError as error:  # a function that is declared, and defined nowhere
            raise failed(name, "the simulator", str(error), text) from None
    parameters = read_signature(library.contents)
    return SimulatedKernel(device, kernel, parameters, declaration), library.is_new


def _for_the_host(text: str) -> str:
    pieces: list[str] = []
    position = 0
    for match in _BEYOND_MACROS.finditer(without_comments(text)):
        macro = "TC_EXTERN_SHARED" if match["shared"] else "TC_INLINE_PTX"
        pieces += text[position : match.start()], "\n" * match[0].count("\n"), macro
        position = match.end()
    return "".join([*pieces, text[position:]])


def _entry_definition(name: KernelName, declaration: Declaration | None) -> str:
    """The attributes' arguments are evaluated where the kernel's template parameters are known."""
    found = declaration or Declaration(name.function, "", "", "", ())
    template, arguments = (found.template, name.arguments)
    if not (found.launch_bounds or found.cluster_dims) or re.fullmatch(r"template\s*<>", template):
        template = arguments = ""
    return (
        '#line 1 "entry point"\n'
        f"namespace {name.scope}tc_attributes {{ {template} constexpr auto tc_entry_of() {{"
        f" return ::tc::sim::Signature<::{name}>::entry("
        f"::tc::sim::launch_bounds({found.launch_bounds}), "
        f"::tc::sim::cluster_dims({found.cluster_dims})); }} }}\n"
        'extern "C" [[gnu::visibility("default"), gnu::externally_visible]] const tc::sim::Entry'
        f" tc_entry = {name.scope}tc_attributes::tc_entry_of{arguments}();\n"
        'extern "C" [[gnu::visibility("default"), gnu::externally_visible]] const void* const'
        " tc_kept_signature = &tc_signature;\n"
    )


@dataclass(frozen=True)
class SimulatedKernel:
    device: Device
    kernel: Kernel
    parameters: tuple[CType, ...]
    declaration: Declaration | None

    @property
    def max_threads(self) -> int:
        return self.kernel.max_threads or 1024

    @property
    def static_shared_bytes(self) -> int:
        return self.kernel.static_shared_bytes

    def program(
        self, launch: Launch, packing: Packing, arrays: Sequence[ArrayArgument]
    ) -> "_Program":
        launch = replace(launch, cluster=max(self.kernel.cluster, 1))
        for problem in cluster_problems(launch, self.kernel, self.device):
            raise CudaError("CUDA_ERROR_INVALID_CLUSTER_SIZE", problem, launch.kernel.name)
        ordered = tuple(sorted(arrays, key=lambda array: array.is_written))
        return _Program(self.kernel, launch, packing, ordered)


@dataclass(frozen=True)
class _Program:
    kernel: Kernel
    launch: Launch
    packing: Packing
    arrays: tuple[ArrayArgument, ...]  # those that are only read come first

    def run(self, values: list[Any], stream: int) -> None:
        name, arrays = self.launch.kernel.name, self.arrays
        sizes = [array.bytes.shape for array in arrays]
        arrangement = Arrangement.drawn_from((sizes, name, self.launch.grid, self.launch.block))
        names = [array.name for array in arrays]
        with contextlib.closing(GlobalMemory(arrangement.guard_start, names)) as memory:
            memory.copy_in(
                [array.bytes for array in arrays if not array.is_written],
                [array.bytes for array in arrays if array.is_written],
                (),
                [values[array.bytes.buffer] for array in arrays],
            )
            moved = list(values)
            for array, pointer in zip(arrays, memory.pointers):
                moved[array.bytes.buffer] = pointer
            data = self.packing.layout.pack(*moved)
            parameters = [data[i : i + n] for i, n in zip(self.packing.offsets, self.packing.sizes)]
            entry, static_bytes = self.kernel.entry, self.kernel.static_shared_bytes
            fault = scheduler().run(entry, static_bytes, self.launch, parameters, arrangement)
            ctypes.CDLL(None).fflush(None)  # what the kernel has printed
            if fault is not None:
                place = f"; {memory.describe(fault.address)}" if fault.address else ""
                raise CudaError(fault.name, fault.description + place, name)
            if (stray := memory.copy_out()) is not None:
                problem = f"a write outside the writable arrays; {memory.describe(stray)}"
                raise CudaError("CUDA_ERROR_ILLEGAL_ADDRESS", problem, name)
