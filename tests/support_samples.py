"""The samples behind docs/support.md: one call for each operation and dtype.

A sample makes all its calls before it checks anything, so a dry run sees all its kernels. Sizes
are ragged, and large enough that `auto` takes the version that it takes for large arrays.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

# pytest finds these folders' helpers by itself, but record_support.py runs without it.
sys.path += [str(Path(__file__).with_name(name)) for name in ("attention", "gemm", "sparse")]

import attention_support
import ml_dtypes
import numpy as np
import test_attention_paged
import test_attention_varlen
import test_gemm_types
from elementwise import test_rope
from rows.reference import roundoff, run_norm, run_softmax
from structured import pruning
from support import convolutions
from support.arrays import assert_close, random
from support.backend import FLOATS, Backend, bfloat16, e4m3, e5m2
from support.products import ACTIVATIONS, check_product, wide

import tensorcraft as tc

float32, int8, uint8 = map(np.dtype, ("float32", "int8", "uint8"))
M, N, K = 200, 264, 272


def gemm(backend: Backend, dtype: np.dtype, **options: str) -> None:
    # Splitting float32 for the tensor cores pays only on larger matrices.
    shape = (1032, 1032, 400) if dtype == float32 and not options else (M, N, K)
    check_product(backend, *test_gemm_types.operands(*shape, dtype), **options)


def scaled_gemm(backend: Backend, dtype: np.dtype) -> None:
    a, b = test_gemm_types.operands(M, N, K, dtype)
    scale_a, scale_b = (np.exp2(random(shape, float32)) for shape in ((M, 3), (3, 3)))
    out = backend.poisoned((M, N), bfloat16)
    scales = {"scale_a": backend.put(scale_a), "scale_b": backend.put(scale_b)}
    tc.gemm(backend.put(a), backend.put(b), out=out, **scales)
    real_a = wide(a) * test_gemm_types.stretched(scale_a, (1, 128), a.shape)
    real_b = wide(b) * test_gemm_types.stretched(scale_b, (128, 128), b.shape)
    assert_close(backend.get(out), real_a @ real_b, 2.0**-11 * (abs(real_a) @ abs(real_b)))


def packed_gemm(backend: Backend, kind: str, bit_op: str | None = None) -> None:
    # Widening 4-bit operands, on GPUs that only emulate them, pays only on larger matrices.
    m, n, k = (M, N, 1280) if bit_op else (520, 528, 4096)
    a, b = (test_gemm_types.narrow((rows, k), kind, seed=rows) for rows in (m, n))
    packed = tc.pack(backend.put(a), kind), tc.pack(backend.put(b.T), kind, axis=0)
    out = backend.poisoned((m, n), np.int32)
    tc.gemm(*packed, bit_op=bit_op, out=out)
    a, b = wide(a), wide(b.T)
    want = a @ (1 - b) + (1 - a) @ b if bit_op == "xor" else a @ b
    np.testing.assert_array_equal(backend.get(out), want)


def pruned_linear(backend: Backend, dtype: np.dtype) -> None:
    pruning.check_linear(backend, *pruning.operands(backend, M, N, K, dtype))


def quantize(backend: Backend, dtype: np.dtype, target: np.dtype) -> None:
    x = random((33, 272), dtype)
    outs = backend.poisoned(x.shape, target), backend.poisoned((33, 1), float32)
    tc.quantize(backend.put(x), target, block=(1, None), out=outs)
    values, scale = map(backend.get, outs)
    largest = 127 if target == int8 else float(ml_dtypes.finfo(target).max)
    want_scale = abs(wide(x)).max(1, keepdims=True) / largest
    assert_close(scale, want_scale, 2.0**-23 * want_scale)
    want = wide(x) / wide(scale)
    if target == int8:
        np.testing.assert_allclose(values, want, rtol=2.0**-22, atol=0.5)
    else:
        assert_close(values, want, 2.0**-22 * abs(want))


def softmax(backend: Backend, dtype: np.dtype) -> None:
    run_softmax(backend, random((9, 4000), dtype))


def layer_norm(backend: Backend, dtype: np.dtype) -> None:
    run_norm(backend, random((9, 4000), dtype), *random((2, 4000), dtype, 1), centered=True)


def add_rms_norm(backend: Backend, dtype: np.dtype) -> None:
    x, residual = random((2, 9, 4000), dtype)
    run_norm(backend, x, random(4000, dtype, 1), centered=False, residual=residual)


def elementwise(backend: Backend, dtype: np.dtype) -> None:
    x, y = random((2, 33, 272), float32) > 0 if dtype.kind == "b" else random((2, 33, 272), dtype)
    expression = {"b": "x & ~y", "i": "x // 3 + y // 5", "u": "x // 3 + y // 5"}.get(dtype.kind)
    out = backend.poisoned(x.shape, dtype)
    operands = {"x": backend.put(x), "y": backend.put(y)}
    tc.elementwise(expression or "silu(x) * y", out=out, out_dtype=dtype, **operands)
    if expression:  # as bytes, since a poisoned bool counts as true
        want = x & ~y if dtype.kind == "b" else x // 3 + y // 5
        np.testing.assert_array_equal(backend.get(out).view(uint8), want.view(uint8))
    else:
        want = ACTIVATIONS["silu"](wide(x)) * wide(y)
        assert_close(backend.get(out), want, 16 * roundoff(x) * abs(wide(x) * wide(y)))


def rope(backend: Backend, dtype: np.dtype) -> None:
    test_rope.run(backend, random((2, 5, 19, 64), dtype), *test_rope.tables(19, 32, dtype))


def attention(backend: Backend, dtype: np.dtype) -> None:
    operands = attention_support.operands(150, 150, dtype=dtype)
    attention_support.check(backend, *operands, causal=True)


def attention_varlen(backend: Backend, dtype: np.dtype) -> None:
    arrays = test_attention_varlen.packed([(130, 140), (7, 33)])
    arrays[:3] = (random(x.shape, dtype, seed) for seed, x in enumerate(arrays[:3]))
    test_attention_varlen.check(backend, arrays, causal=True)


def attention_paged(backend: Backend, dtype: np.dtype) -> None:
    test_attention_paged.Paged([300, 90], dtype=dtype).check(backend)


def kv_append(backend: Backend, dtype: np.dtype) -> None:
    paged = test_attention_paged.Paged([19, 19], dtype=dtype)
    caches = [backend.poisoned(cache.shape, dtype) for cache in paged.caches]
    arrays = paged.k[:, :, :19], paged.v[:, :, :19], paged.table, paged.lengths
    tc.kv_append(*caches, *map(backend.put, arrays))
    for cache, want in zip(caches, paged.caches):
        assert_close(backend.get(cache), wide(want))


def conv2d(backend: Backend, dtype: np.dtype, **options: str) -> None:
    operands = convolutions.operands((4, 64, 14, 14), 128, 3, dtype)
    convolutions.check_convolution(backend, *operands, padding=1, **options)


def depthwise_conv2d(backend: Backend, dtype: np.dtype) -> None:
    operands = convolutions.operands((2, 64, 14, 14), 64, 3, dtype, groups=64)
    convolutions.check_convolution(backend, *operands, padding=1, groups=64)


def csr_product(backend: Backend, dtype: np.dtype, width: int | None) -> None:
    import csr_cases  # which imports PyTorch, so only the processes that need it wait for that

    csr = csr_cases.Csr.of(csr_cases.ragged_lengths(), dtype=dtype)
    csr_cases.check(backend, csr, csr_cases.dense_for(csr, width))


Sample = Callable[[Backend], None]


def _each(
    function: Callable[..., None], dtypes: Iterable = FLOATS, **options: object
) -> dict[str, Sample]:
    return {_name(x): partial(function, dtype=np.dtype(x), **options) for x in dtypes}


def _name(dtype: np.dtype | str) -> str:
    return np.dtype(dtype).name.removeprefix("float8_").removesuffix("fn")


_OPERATIONS = {
    "gemm": {
        **_each(gemm),
        "tf32": partial(gemm, dtype=float32, precision="tf32"),
        **_each(gemm, (int8, uint8, e4m3, e5m2)),
        **{kind: partial(packed_gemm, kind=kind) for kind in ("int4", "uint4")},
        **{f"bit {op}": partial(packed_gemm, kind="bit", bit_op=op) for op in ("xor", "and")},
    },
    "gemm, block scales": _each(scaled_gemm, (e4m3, e5m2)),
    "linear, 2:4 weight": _each(pruned_linear, FLOATS[:2]),
    "attention": _each(attention),
    "attention_varlen": _each(attention_varlen),
    "attention_paged": _each(attention_paged),
    "kv_append": _each(kv_append),
    "conv2d": {**_each(conv2d), "tf32": partial(conv2d, dtype=float32, precision="tf32")},
    "conv2d, depthwise": _each(depthwise_conv2d),
    "spmv": _each(csr_product, width=None),
    "spmm": _each(csr_product, width=64),
    "quantize, to e4m3": _each(quantize, target=e4m3),
    "quantize, to e5m2": _each(quantize, [bfloat16], target=e5m2),
    "quantize, to int8": _each(quantize, [bfloat16], target=int8),
    "softmax": _each(softmax),
    "layer_norm": _each(layer_norm),
    "add_rms_norm": _each(add_rms_norm),
    "rope": _each(rope),
    "elementwise": _each(elementwise, (*FLOATS, e4m3, e5m2, int8, uint8, "int32", "int64", "bool")),
}
SAMPLES = {
    f"{operation}: {dtype}": sample
    for operation, samples in _OPERATIONS.items()
    for dtype, sample in samples.items()
}
