"""A user's kernel on its way to a compiler: one self-contained source, and its errors."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from . import _cache, _nvrtc
from ._errors import CompileError
from ._files import readable
from ._render import KERNELS
from ._signature import table_definition
from ._user_includes import Inliner
from ._user_text import Declaration, find_kernels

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

    def unit(
        self,
        defines: Mapping[str, int],
        roots: Sequence[Path] = (KERNELS,),
        preludes: Sequence[str] = (),
        genuine: Sequence[str] = (),
    ) -> Unit:
        inliner = Inliner(self.include_dirs, roots, genuine)
        first = [(1, f'#include "{header}"') for header in (*preludes, "compat/prelude.h")]
        head = [f"#define {macro} {int(value)}" for macro, value in defines.items()]
        head += inliner.expand("prelude", first, None)
        body = "\n".join(inliner.expand(readable(self.filename), list(self.lines), self.folder))
        tail = ["", '#line 1 "the name given to tc.Kernel"', table_definition(str(self.name)), ""]
        text = "\n".join([*head, body, *tail])
        return Unit(text, tuple(inliner.missing), tuple(find_kernels(body)), self.options)

    def gpu_unit(self, defines: Mapping[str, int]) -> Unit:
        """With CUDA's own headers, if it includes one that is installed and has no stand-in."""
        unit = self.unit(defines)
        folders = _toolkit_folders() if unit.missing else []
        if not any((folder / header).is_file() for folder in folders for header in unit.missing):
            return unit
        genuine = ("cuda_fp16.h", "cuda_bf16.h", "mma.h")
        unit = self.unit(defines, preludes=["compat/toolkit.h"], genuine=genuine)
        return replace(unit, options=(*unit.options, *(f"-I{folder}" for folder in folders)))

    @contextlib.contextmanager
    def explaining_errors(self, unit: Unit) -> Iterator[None]:
        try:
            yield
        except CompileError as error:
            message = "\n".join([str(error), *self._notes(error.log, unit)])
            raise CompileError(message, error.log, error.source) from None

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
        for header in unit.missing:
            if re.search(rf"error: .*{re.escape(header)}", log):
                yield (
                    f"note: {header} is not in {self.folder}, in include_dirs= or among "
                    "TensorCraft's headers; headers for host code are of no use to a kernel"
                )


def build_cubin(source: UserSource, unit: Unit, target: str) -> tuple[bytes, str, bool]:
    """The cubin, the kernel's symbol in it, and whether it was compiled now. Needs no GPU."""
    name, options = str(source.name), unit.options

    def build() -> bytes:
        with source.explaining_errors(unit):
            cubin = _nvrtc.compile_cubin(unit.text, name, target, options, lower=True)
        return cubin.symbol.encode() + b"\0" + cubin.image

    key = _nvrtc.cache_key(unit.text, target) + repr(options)
    entry = _cache.cached(key, ".kernel", build)
    symbol, _, image = entry.contents.partition(b"\0")
    return image, symbol.decode(), entry.is_new


def _toolkit_folders() -> list[Path]:
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:
        return []
    folders = (find_nvidia_header_directory(package) for package in ("cudart", "cccl"))
    return [Path(folder) for folder in folders if folder]
