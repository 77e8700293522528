"""A user's kernel on its way to a compiler: one self-contained source, and its errors."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from . import _cache, _nvrtc
from ._errors import CompileError
from ._files import readable
from ._host_headers import brought_by, is_unneeded
from ._render import KERNELS
from ._signature import table_definition
from ._user_constants import symbols_in, with_tables
from ._user_includes import THRUST_NAMESPACE, Inliner, cupy_headers, without_includes
from ._user_program import DeviceCode, Unfilled, device_code
from ._user_shown import with_includes
from ._user_text import Declaration, find_kernels

_Built = TypeVar("_Built")

_NAME = re.compile(r"(?:::)?(?P<scope>(?:\w+::)*)(?P<function>\w+)\s*(?P<arguments><.*>)?")


@dataclass(frozen=True)
class KernelName:
    """Such as "ns::add<float>"."""

    scope: str  # "ns::"
    function: str  # "add"
    arguments: str  # "<float>"

    @classmethod
    def parse(cls, text: str) -> "KernelName":
        match = _NAME.fullmatch(text.strip())
        if match is None:
            raise ValueError(
                f'name is {text!r}; name a __global__ function, as in "add" or "ns::add<float>"'
            )
        return cls(match["scope"], match["function"], match["arguments"] or "")

    def __str__(self) -> str:
        return self.scope + self.function + self.arguments


@dataclass(frozen=True)
class Unit:
    """What a compiler is given."""

    text: str
    missing: tuple[str, ...]  # headers that are neither the user's nor ours
    kernels: tuple[Declaration, ...]
    options: tuple[str, ...]
    part: DeviceCode | None  # if host code is set aside
    left_out: tuple[str, ...]  # the headers that went with it
    constants: tuple[str, ...]  # the __constant__ variables that have tables, by their numbers

    @property
    def unfilled(self) -> tuple[Unfilled, ...]:
        return self.part.unfilled if self.part else ()

    def declaration(self, name: KernelName) -> Declaration | None:
        return next((kernel for kernel in self.kernels if kernel.name == name.function), None)


@dataclass(frozen=True)
class UserSource:
    """A rendered template, whose headers are still to be read."""

    name: KernelName
    filename: str
    template: str
    lines: tuple[tuple[int, str], ...]
    folder: Path
    include_dirs: tuple[Path, ...]
    options: tuple[str, ...]
    is_program: bool = False  # whether to set its host code aside

    def unit(
        self,
        defines: Mapping[str, int],
        roots: Sequence[Path] = (KERNELS,),
        preludes: Sequence[str] = (),
        genuine: Sequence[str] = (),
    ) -> Unit:
        def head(*more: str) -> tuple[Inliner, list[str]]:
            inliner = Inliner(self.include_dirs, roots, genuine)
            first = [(1, f'#include "{h}"') for h in (*preludes, "compat/prelude.h", *more)]
            macros = [f"#define {macro} {int(value)}" for macro, value in defines.items()]
            return inliner, [*macros, *inliner.expand("prelude", first, None)]

        inliner, lines = head()
        ours, own = inliner.ours, with_includes(self.lines)
        body = "\n".join(inliner.expand(readable(self.filename), own, self.folder))
        kernels, missing = tuple(find_kernels(body)), inliner.missing
        part, left_out = None, []
        if self.is_program:
            also_used = " ".join([self.name.arguments, *(option[2:] for option in self.options)])
            part = device_code(body, ours, self.name.function, also_used)
            left_out = [header for header in missing if is_unneeded(header, part.words)]
            body = without_includes(part.text, left_out)
            inliner, lines = head("compat/program.h", *brought_by(left_out, part.words))
            missing = [*inliner.missing, *(h for h in missing if h not in left_out)]
        body, constants = with_tables(body, ours)
        tail = ["", '#line 1 "the name given to tc.Kernel"', table_definition(str(self.name)), ""]
        text = "\n".join([*lines, body, *tail])
        return Unit(text, tuple(missing), kernels, self.options, part, tuple(left_out), constants)

    def gpu_unit(self, defines: Mapping[str, int]) -> Unit:
        """With CUDA's own headers, if it includes one that is installed and has no stand-in."""
        unit = self.unit(defines)
        folders = _toolkit_folders(unit.missing) if unit.missing else []
        if not any((folder / header).is_file() for folder in folders for header in unit.missing):
            return unit
        genuine = ["cuda_fp16.h", "cuda_bf16.h", THRUST_NAMESPACE]
        if any((folder / "crt/mma.h").is_file() for folder in folders):  # which pip's may lack
            genuine.append("mma.h")
        unit = self.unit(defines, preludes=["compat/toolkit.h"], genuine=genuine)
        return replace(unit, options=(*unit.options, *(f"-I{folder}" for folder in folders)))

    def built(
        self,
        unit_of: Callable[["UserSource"], Unit],
        compiler: str,
        build: Callable[[Unit], _Built],
    ) -> tuple[Unit, _Built]:
        """Builds the source as it stands or, if that fails, with its host code set aside.

        So a source that needs no such help never depends on our reading of C++.
        """
        whole, refusal = unit_of(self), None
        key = repr((whole.text, whole.options, compiler))
        if not _cache.has(key, ".program"):
            try:
                return whole, build(whole)
            except CompileError as error:
                refusal = error
        unit = unit_of(replace(self, is_program=True))
        if refusal and unit.declaration(self.name) and unit.part and not unit.part.scopes:
            raise self._explained(refusal, whole)  # a syntax error has hidden the kernel from us
        try:
            result = build(unit)
        except CompileError as error:
            raise self._explained(error, unit) from None
        _cache.cached(key, ".program", bytes)  # spares later processes the first try
        return unit, result

    def built_for_gpu(
        self, defines: Mapping[str, int], target: str, build: Callable[[Unit], _Built]
    ) -> tuple[Unit, _Built]:
        return self.built(lambda s: s.gpu_unit(defines), _nvrtc.cache_key("", target), build)

    def _explained(self, error: CompileError, unit: Unit) -> CompileError:
        message = "\n".join([str(error), *self._notes(error.log, unit)])
        return CompileError(message, error.log, error.source)

    def _notes(self, log: str, unit: Unit) -> Iterator[str]:
        filename = readable(self.filename)
        # Compilers quote the rendered line, if any.
        places = re.finditer(rf"{re.escape(filename)}[:(](\d+)(.*)", log)
        numbers = [int(place[1]) for place in places if "warning" not in place[2]]
        for number in numbers[:1]:
            line = "".join(self.template.split("\n")[number - 1 : number]).strip()
            yield f"note: line {number} of {filename} is: {line}"
        declaration = unit.declaration(self.name)
        if declaration is None:
            names = ", ".join(kernel.name for kernel in unit.kernels) or "none"
            yield f"note: found no __global__ function {self.name.function}; found {names}"
        elif declaration.template and not self.name.arguments:
            yield f'note: {self.name} is a template; name it as in "{self.name}<float>"'
        scopes = unit.part.scopes if unit.part else ()
        if scopes and not self.name.scope and "" not in scopes:
            yield f'note: {self.name} is in a namespace; name it "{scopes[0]}{self.name}"'
        absent = [h for h in unit.missing if re.search(rf"error: .*{re.escape(h)}", log)]
        for header in absent:
            if header.startswith("cupy/") and not cupy_headers():
                yield f"note: {header} comes with CuPy; pip install cupy-cuda12x needs no GPU"
                continue
            yield (
                f"note: {header} is not in {self.folder}, in include_dirs= or among "
                "TensorCraft's headers"
            )
        if unit.part and not absent:
            yield from _notes_on_host_code(log, unit.part, unit.left_out)


def _notes_on_host_code(log: str, part: DeviceCode, left_out: Sequence[str]) -> Iterator[str]:
    quoted = set(re.findall(r"(\w+)[\"'\N{RIGHT SINGLE QUOTATION MARK}]", log))
    for name in sorted(quoted.intersection(part.refused)):
        yield f"note: {name} was set aside as host code; a kernel needs it __device__ or constexpr"
    if left_out and re.search("undefined|declared|name a type|namespace|member", log):
        headers = ", ".join(dict.fromkeys(left_out))
        yield f"note: these were left out as headers for the host: {headers}"


class Built(NamedTuple):
    unit: Unit
    image: bytes
    symbol: str  # the kernel's
    constant_symbols: dict[str, str]
    uses_grid_barrier: bool
    is_new: bool  # it was compiled just now


def build_cubin(source: UserSource, defines: Mapping[str, int], target: str) -> Built:
    def build(unit: Unit) -> _cache.Entry:
        def run_nvrtc() -> bytes:
            name = str(source.name)
            cubin = _nvrtc.compile_cubin(unit.text, name, target, unit.options, lower=True)
            symbols = {unit.constants[i]: symbol for i, symbol in symbols_in(cubin.ptx).items()}
            body = cubin.ptx.partition(f".entry {cubin.symbol}(")[2].partition(".entry ")[0]
            # A cooperative launch puts the address of the grid's barrier in this register.
            facts = cubin.symbol, symbols, "%envreg2;" in body
            return json.dumps(facts).encode() + b"\0" + cubin.image

        key = _nvrtc.cache_key(unit.text, target, unit.options)
        return _cache.cached(key, ".kernel", run_nvrtc)

    unit, entry = source.built_for_gpu(defines, target, build)
    facts, _, image = entry.contents.partition(b"\0")
    symbol, symbols, uses_grid_barrier = json.loads(facts)
    return Built(unit, image, symbol, symbols, uses_grid_barrier, entry.is_new)


def _toolkit_folders(headers: Sequence[str]) -> list[Path]:
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:
        return []
    runtime, cccl = (find_nvidia_header_directory(package) for package in ("cudart", "cccl"))
    folders = [Path(folder) for folder in (runtime, cccl) if folder]
    if "curand_kernel.h" in headers and (curand := find_nvidia_header_directory("curand")):
        folders.append(Path(curand))
    # Cooperative groups need CCCL, and a pip install has only CuPy's copy of it.
    if runtime and not cccl and (cupy := cupy_headers()):
        folders += [cupy / "cupy/_cccl" / part for part in ("libcudacxx", "cub", "thrust")]
    return folders
