"""Turns a template and its values into one self-contained CUDA source."""

import functools
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from ._errors import CompileError

_PACKAGE = Path(__file__).resolve().parent.parent
_DATA = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parent
KERNELS = _DATA / "kernels"
TEMPLATES = _DATA / "templates"

_CHECKS = "parameters.j2"
_INCLUDE = re.compile(r'\s*#\s*include\s+"([^"]+)"')
_PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once")

Headers = tuple[tuple[str, str], ...]  # the name and the text of each


@dataclass(frozen=True)
class KernelSpec:
    """One kernel: a template, the name of its entry point and the values bound into it."""

    template: str  # a name under templates/, or an absolute path
    name: str
    values: tuple[tuple[str, Hashable], ...]
    # For each parameter that is a struct: its place, and the C++ name of each of its words.
    structs: tuple[tuple[int, tuple[str, ...]], ...] = ()
    headers: Headers = field(default=(), repr=False)  # from tc.override_kernels
    # Only an fma() is fused. Which other products the compiler fuses with a sum depends on the code
    # around them, so two kernels might round one expression differently.
    explicit_fma: bool = field(default=False, repr=False)

    @property
    def options(self) -> tuple[str, ...]:
        """For NVRTC."""
        return ("-fmad=false",) if self.explicit_fma else ()

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def _hash(self) -> int:
        return hash((self.template, self.name, self.values, self.headers))

    @classmethod
    def of(cls, template: str, name: str, **values: Hashable) -> "KernelSpec":
        return cls(template, name, tuple(sorted(values.items())))


def get_include() -> str:
    """The folder of TensorCraft's C++ headers, for a compiler's -I."""
    return str(KERNELS)


def render(
    spec: KernelSpec,
    flags: Mapping[str, bool],
    roots: Sequence[Path] = (KERNELS,),
    prelude: str | None = None,
) -> str:
    """The whole source of a kernel, with headers taken from the first of `roots` that has them.

    Headers are inlined so that any cache keyed on the source covers their contents. `#line` keeps
    their names, relative ones so that a moved install finds its old cache entries. `prelude` is a
    header to put first.
    """
    text = _template(spec.template).render(dict(spec.values), name=spec.name)
    lines = [f"#define {flag} {int(value)}" for flag, value in flags.items()]
    lines += ["#define TC_EXPLICIT_FMA"] * spec.explicit_fma
    seen: set[str] = set()
    read = functools.partial(_read, roots, dict(spec.headers))
    if prelude:
        lines += _inline(prelude, f'#include "{prelude}"', read, seen)
    lines += _inline(spec.template, text, read, seen)
    if spec.structs:
        checks = _template(_CHECKS).render(name=spec.name, structs=spec.structs)
        lines += _inline(_CHECKS, checks, read, seen)
    # CuPy writes the source to a file in the locale's encoding, which may be ASCII.
    return "\n".join([*lines, ""]).encode("ascii", "backslashreplace").decode("ascii")


def inline_headers(name: str, text: str, roots: Sequence[Path]) -> str:
    """Does for plain C++ what `render` does for a template."""
    return "\n".join([*_inline(name, text, functools.partial(_read, roots, {}), set()), ""])


def _inline(
    name: str, text: str, read: Callable[[str], str | None], seen: set[str]
) -> Iterator[str]:
    yield f'#line 1 "{name}"'
    for number, line in enumerate(text.split("\n"), start=1):
        include = _INCLUDE.match(line)
        if include and include[1] in seen:
            yield ""
        elif include and (header := read(include[1])) is not None:
            seen.add(include[1])
            yield from _inline(include[1], header, read, seen)
            yield f'#line {number + 1} "{name}"'
        else:
            yield "" if _PRAGMA_ONCE.match(line) else line


def _read(roots: Sequence[Path], edited: Mapping[str, str], header: str) -> str | None:
    root = next((root for root in roots if (root / header).is_file()), None)
    if header not in edited:
        return (root / header).read_text(encoding="utf-8-sig") if root else None
    if root not in (None, KERNELS):
        raise CompileError(
            f"your {header} cannot be simulated, as the simulator has its own in place of that "
            "header; run it on a GPU"
        )
    return edited[header]


def _template(name: str) -> jinja2.Template:
    if Path(name).is_absolute():
        return _environment().from_string(Path(name).read_text(encoding="utf-8-sig"))
    return _environment().get_template(name)


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
    )
