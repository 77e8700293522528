"""Compiles a source to a cubin with NVRTC alone, which needs neither a GPU nor CuPy."""

from collections.abc import Sequence
from dataclasses import dataclass

from . import _cache
from ._errors import failed
from ._log import compiling

# The last two are what CuPy gives its own kernels.
OPTIONS = ("-std=c++17", "-ftz=true", "--device-as-default-execution-space")


@dataclass(frozen=True)
class Cubin:
    image: bytes
    log: str  # with ptxas's registers, spills and notes
    symbol: str  # the kernel's name in the image
    ptx: str


def version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def capabilities() -> list[int]:
    """The compute capabilities, times ten, that this NVRTC compiles for."""
    from cuda.bindings import nvrtc

    return list(nvrtc.nvrtcGetSupportedArchs()[1])


def compile_cubin(
    source: str, name: str, target: str, extra: Sequence[str] = (), lower: bool = False
) -> Cubin:
    """Compiles for a target such as "sm_80" or "sm_90a".

    `extra` options replace ours of the same name. With `lower`, `name` may be any C++ name.
    """
    from cuda.bindings import nvrtc

    replaced = {option.lstrip("-").partition("=")[0] for option in extra}
    ours = [o for o in OPTIONS if o[1:].partition("=")[0] not in replaced]
    if version() >= (12, 9):  # we have a cache, and what comes from NVRTC's has no log
        ours.append("-no-cache")
    options = [_bytes(o) for o in (*ours, *extra, f"-arch={target}", "-Xptxas=-v")]
    _, program = nvrtc.nvrtcCreateProgram(_bytes(source), _bytes(f"{name}.cu"), 0, [], [])
    try:
        if lower:
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        with compiling(name, target):
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        text = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, text)
        log = text.rstrip(b"\0").decode(errors="replace")
        if status:
            raise failed(name, target, log or status.name, source)
        image = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, image)
        symbol = nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() if lower else name
        ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1] or 0)
        if ptx:
            nvrtc.nvrtcGetPTX(program, ptx)
        return Cubin(bytes(image), log, symbol, ptx.rstrip(b"\0").decode(errors="replace"))
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")  # a path may hold what the locale cannot decode


def cache_key(source: str, target: str, extra: Sequence[str] = ()) -> str:
    return repr((source, target, version(), (*OPTIONS, *extra)))


def cached_cubin(source: str, name: str, target: str, extra: Sequence[str] = ()) -> _cache.Entry:
    key = cache_key(source, target, extra)
    return _cache.cached(key, ".cubin", lambda: compile_cubin(source, name, target, extra).image)
