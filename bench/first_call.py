"""Times a process's first call, and prints JSON. The host group names the operation and library."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tensorcraft as tc

_SIZE = 4096
_HEADS, _HEAD_SIZE = 16, 128


class _Library(NamedTuple):
    random: Callable[[tuple[int, ...]], Any]  # a 16-bit array on the GPU
    synchronize: Callable[[], None]
    fetch: Callable[[Any], Any]  # as float64


def _cupy() -> _Library:
    import cupy

    rng = np.random.default_rng(0)
    return _Library(
        # Made on the host: a CuPy kernel would load NVRTC, and so do part of the first call's work.
        lambda shape: cupy.asarray(rng.standard_normal(shape, np.float32).astype(np.float16)),
        cupy.cuda.runtime.deviceSynchronize,
        lambda x: x.get().astype(np.float64),
    )


def _torch() -> _Library:
    import torch

    return _Library(
        lambda shape: torch.randn(shape, dtype=torch.bfloat16, device="cuda"),
        torch.cuda.synchronize,
        lambda x: x.cpu().double().numpy(),
    )


def _timed(library: _Library, call: Callable[[], Any]) -> tuple[Any, dict[str, Any]]:
    library.synchronize()
    with tc.trace() as launches:
        start = time.perf_counter()
        result = call()
        library.synchronize()
        seconds = time.perf_counter() - start
    return result, {"seconds": seconds, "compiled": any(x.compiled for x in launches)}


def _gemm(library: _Library) -> dict[str, Any]:
    a, b = (library.random((_SIZE, _SIZE)) for _ in "ab")
    result, report = _timed(library, lambda: tc.gemm(a, b))
    # bfloat16's rounding, and a thousandth of a typical element.
    got, want = library.fetch(result[-16:]), library.fetch(a[-16:]) @ library.fetch(b)
    np.testing.assert_allclose(got, want, rtol=2**-7, atol=_SIZE**0.5 * 2**-10)
    return report


def _attention(library: _Library, slope: float = 0) -> dict[str, Any]:
    arrays = [library.random((1, _HEADS, _SIZE, _HEAD_SIZE)) for _ in "qkv"]

    def attend() -> Any:
        score = tc.Score("score + slope * (key - query)", slope=slope) if slope else None
        return tc.attention(*arrays, causal=True, score=score)

    result, report = _timed(library, attend)
    # The last query sees every key.
    q, k, v, got = (library.fetch(x[0, -1]) for x in (*arrays, result))
    weights = np.exp(k @ q[-1] * _HEAD_SIZE**-0.5 + slope * np.arange(1 - _SIZE, 1))
    want = weights @ v / weights.sum()
    np.testing.assert_allclose(got[-1], want, rtol=0, atol=2**-7 * np.abs(want).max())
    return report


_OPERATIONS: dict[str, Callable[[_Library], dict[str, Any]]] = {
    "gemm": _gemm,
    "attention": _attention,
    "attention with a score": lambda library: _attention(library, slope=2**-8),
}


def main(operation: str, library: str) -> None:
    measure = _OPERATIONS[operation]
    print(json.dumps(measure({"CuPy": _cupy, "PyTorch": _torch}[library]())))


if __name__ == "__main__":
    main(*sys.argv[1:])
