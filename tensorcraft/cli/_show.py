"""Show the kernels of one call: their source, PTX, registers and shared memory. Needs no GPU."""

import argparse
import contextlib
import dataclasses
import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import tensorcraft as tc

from ..core._prepared import Prepared
from ..core._rehearsal import rehearsing
from ..core._select import config_from, main_launch
from ..jit._nvrtc import Cubin, compile_cubin
from ..jit._render import KernelSpec, render
from ..jit._user_source import Unit
from ..runtime._arch import DEVICES, Device, parse_arch
from ..runtime._plan import Launch
from ..runtime._settings import Settings, current_settings
from ..runtime._setup import gpu_count
from ..runtime._target import compile_target
from ._call import add_call_arguments, literal, operation_named, read_arguments, read_settings
from ._file import add_file_arguments, kernel_from, names_a_file


@dataclasses.dataclass(frozen=True)
class _Kernel:
    name: str
    source: str
    compile: Callable[[str], Cubin]  # for a target
    launch: Launch | None = None
    is_main: bool = False


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, "such as gemm or softmax; or a .cu file, with a kernel's name next")
    parser.add_argument("--arch", help="such as sm_80 (default: this GPU's, or else sm_90)")
    parser.add_argument("--config", nargs="+", default=[], metavar="FIELD=VALUE")
    parser.add_argument(
        "--launch", type=int, metavar="N", help="only this launch; the first is number 1"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--source", action="store_true", help="print the main kernel's whole source")
    form.add_argument("--ptx", action="store_true", help="print the main kernel's PTX")
    add_file_arguments(parser)


def run(options: argparse.Namespace) -> int:
    device = DEVICES[_arch(options.arch)]
    is_file = names_a_file(options)
    kernels = [_own_kernel(options, device)] if is_file else _planned_kernels(options, device)
    if not kernels:
        raise ValueError("this call launches nothing; give it arrays that are not empty")
    numbered = list(enumerate(kernels, start=1))
    if options.launch is not None:
        if not 1 <= options.launch <= len(kernels):
            raise ValueError(f"--launch is {options.launch}; use from 1 to {len(kernels)}")
        numbered = [numbered[options.launch - 1]]

    main = next((k for _, k in numbered if k.is_main), numbered[0][1])
    if options.source:
        # Comments and file names may have letters that the locale lacks.
        encoding = sys.stdout.encoding or "utf-8"
        print(main.source.encode(encoding, "backslashreplace").decode(encoding), end="")
        return 0
    target = _target(options.arch, device)
    if options.ptx:
        print(main.compile(target).ptx, end="")
        return 0
    for number, kernel in numbered:
        print(f"{number}. {kernel.name} for {target}")
        for name, value in _facts(kernel, device, target).items():
            print(f"  {name:<14} {value}")
    return 0


def _arch(name: str | None) -> tc.CudaArch:
    if name is not None:
        return parse_arch(name, "--arch")
    return tc.detect_arch() if current_settings().simulated or gpu_count() else tc.CudaArch.SM_90


def _target(arch: str | None, device: Device) -> str:
    """With no --arch, what a call on this GPU would compile for."""
    is_real = arch is None and not current_settings().simulated and gpu_count()
    major, minor = tc.device_info().compute_capability if is_real else divmod(device.arch, 10)
    return compile_target(device, 10 * major + minor)


def _planned_kernels(options: argparse.Namespace, device: Device) -> list[_Kernel]:
    function = operation_named(options.operation)
    seen: list[Prepared] = []
    with rehearsing(lambda prepared, _: seen.append(prepared), Settings(device.arch)):
        # The arrays are never touched, so they take no memory.
        args, keywords = read_arguments(options.arguments, lambda n, x: np.empty(n, x.numpy))
        function(*args, **keywords)
        config_types = seen[-1].planner.op.config_types if seen else ()
        if options.config:
            function(*args, **keywords, config=_config(config_types, options))
    launches = seen[-1].plan.launches if seen else ()
    main = main_launch(launches, config_types or (object,))

    def kernel(launch: Launch) -> _Kernel:
        assert isinstance(launch.kernel, KernelSpec)
        name, source = launch.kernel.name, render(launch.kernel, device.features.flags())
        build = functools.partial(compile_cubin, source, name)
        return _Kernel(name, source, build, launch, launch is main)

    return [kernel(launch) for launch in launches]


def _config(config_types: tuple[type, ...], options: argparse.Namespace) -> Any:
    if not config_types:
        raise ValueError(f"{options.operation} takes no config; leave --config out")
    fields = {name: literal(value) for name, value in read_settings(options.config).items()}
    return config_from(fields, config_types)


def _own_kernel(options: argparse.Namespace, device: Device) -> _Kernel:
    settings = read_settings([*options.arguments[1:], *options.config])
    values = {name: literal(value) for name, value in settings.items()}
    source = kernel_from(options, values)._code.source
    name, flags = str(source.name), device.features.flags()

    def build(target: str) -> tuple[Unit, Cubin]:
        return source.built_for_gpu(
            flags, target, lambda u: compile_cubin(u.text, name, target, u.options, lower=True)
        )

    unit = source.gpu_unit(flags)
    if options.source:  # only a compiler can tell whether host code must be set aside
        with contextlib.suppress(tc.CompileError, tc.SetupError):
            unit = build(_target(options.arch, device))[0]
    return _Kernel(name, unit.text, lambda target: build(target)[1])


def _facts(kernel: _Kernel, device: Device, target: str) -> dict[str, str]:
    cubin, launch = kernel.compile(target), kernel.launch
    # A user's file may hold other kernels too.
    log = cubin.log.partition(f"Function properties for {cubin.symbol}\n")[2]
    log = log.partition("Compiling entry function")[0]

    def count(what: str) -> int:
        found = re.search(rf"(\d+) {what}", log)
        return int(found[1]) if found else 0

    facts: dict[str, str] = {}
    shared = f"{count('bytes smem')} bytes static"
    if launch is not None:
        facts |= {"version": launch.version or "", "config": str(launch.config or "")}
        facts["launch"] = f"{math.prod(launch.grid)} blocks of {math.prod(launch.block)} threads"
        facts["launch"] += f", in clusters of {launch.cluster}" * (launch.cluster > 1)
        shared += f" and {launch.shared_bytes} dynamic"
    facts |= {
        "registers": f"{count('registers')} for each thread",
        "spills": f"{count('bytes spill stores')} bytes stored and {count('bytes spill loads')} "
        f"loaded; a stack of {count('bytes stack frame')}",
        "shared memory": f"{shared}, of {device.shared_bytes}",
        "ptxas's notes": "; ".join(line for line in cubin.log.splitlines() if "(C75" in line),
    }
    return {name: value for name, value in facts.items() if value}
