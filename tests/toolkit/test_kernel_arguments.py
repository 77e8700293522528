"""What a user's kernel is given: arrays, numbers, sizes, and each way of getting them wrong."""

import copy
import ctypes
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.arrays import LAYOUTS, Foreign, random
from support.backend import bfloat16
from support.processes import run_python

import tensorcraft as tc

pytestmark = pytest.mark.archs("sm_90")

SOURCE = """
#include <cuda_bf16.h>
typedef float real;
struct Range { short first; double last; };
enum class Mode : unsigned char { kOff, kOn };

__global__ void scale(const real* __restrict__ x, const float* shift, float* out, float by, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] * by + (shift ? shift[i] : {{ SHIFT }});
}

__global__ void numbers(double* out, signed char tiny, unsigned long long huge, bool flag,
                        double wide, __half narrow, __nv_bfloat16 brain, Mode mode, int3 sizes,
                        Range range) {
  const double all[] = {double(tiny), double(huge), double(flag), wide, narrow, brain,
                        double(mode), double(sizes.z), double(range.first), range.last};
  for (int i = 0; i < 10; ++i) out[i] = all[i];
}

__global__ void negate(const float* x, float* out, int x_row, int x_col, int row, int col) {
  const int i = threadIdx.y, j = threadIdx.x;
  out[i * row + j * col] = -x[i * x_row + j * x_col];
}

__global__ void relay(float* first, const float* second, float* last) {
  first[1] = 7;
  *last = *second;
}

__global__ void doubled(__nv_bfloat16* x, const void* count, const float4* unused) {
  if (threadIdx.x < *static_cast<const int*>(count)) x[threadIdx.x] += x[threadIdx.x];
}

__global__ void stash(float* out) {
  __shared__ float held[10000];
  held[threadIdx.x] = *out;
  __syncthreads();
  *out = held[blockIdx.x];
}
"""


def kernel(name, **options):
    return tc.Kernel(SOURCE, name, SHIFT=0, **options)


SCALE = kernel("scale")
X = np.arange(8, dtype="float32")
RANGE = np.array([(-3, 4.5)], np.dtype([("first", "i2"), ("last", "f8")], align=True))
NUMBERS = {
    "tiny": -128,
    "huge": 2**63,
    "flag": True,
    "wide": 0.1,
    "narrow": 2,
    "brain": np.float32(-1.5),
    "mode": np.int64(1),
    "sizes": (1, 2, 3),
    "range": RANGE,
}


def on_torch(backend, array):
    return torch.tensor(array, device="cpu" if backend.simulated else "cuda")


@pytest.mark.parametrize("library", ["native", "numpy", "torch", "tensor", "dlpack"])
def test_each_library(backend, library):
    put, get = {
        "native": (backend.put, backend.get),
        "numpy": (np.array, np.array),
        "torch": (lambda x: on_torch(backend, x), lambda x: x.cpu().numpy()),
        "tensor": (tc.Tensor.from_numpy, tc.Tensor.data),
        "dlpack": (lambda x: Foreign(backend.put(x)), lambda x: tc.Tensor.from_dlpack(x).data()),
    }[library]
    x, out = put(X.copy()), put(np.zeros(8, "float32"))
    SCALE((1,), (32,), (x, None, out, 2.0, 8))
    assert get(out).tolist() == (2 * X).tolist()
    SCALE([2, 1], np.int64(4), [x, x, out, 3, np.uint8(7)])
    assert get(out).tolist() == [*(4 * X[:7]), 14]


def test_numbers_become_their_parameters_types(backend):
    class Range(ctypes.Structure):
        _fields_ = (("first", ctypes.c_short), ("last", ctypes.c_double))

    numbers = kernel("numbers")
    for changes in ({}, {"range": RANGE[0], "flag": 1}, {"range": Range(-3, 4.5)}):
        out = backend.poisoned(10, "float64")
        numbers(1, 1, (out, *(NUMBERS | changes).values()))
        assert backend.get(out).tolist() == [-128, 2**63, 1, 0.1, 2, -1.5, 1, 3, -3, 4.5]


def test_a_bad_number_is_named_and_nothing_runs(backend):
    numbers, out = kernel("numbers"), backend.put(np.zeros(10))
    for name, value, error, text in [
        ("tiny", 128, ValueError, "is 128, and int8 holds -128 to 127"),
        ("tiny", 2.0, TypeError, "needs an integer, and got the float 2.0"),
        ("tiny", None, TypeError, "got None"),
        ("huge", -1, ValueError, "uint64 holds 0 to"),
        ("flag", 2, ValueError, "True or False"),
        ("wide", "1", TypeError, "needs a number"),
        ("wide", out, TypeError, "got an array"),
        ("wide", 10**400, ValueError, "float64 holds"),
        ("narrow", 70000.0, ValueError, "float16 holds"),
        ("brain", 1e39, ValueError, "bfloat16 holds"),
        ("sizes", (1, 2), TypeError, "a tuple of 3 numbers"),
        ("sizes", (1, 2, 2**31), ValueError, "int32 holds"),
        ("range", b"short", TypeError, "got 5 bytes.*16 bytes long"),
    ]:
        for launch in numbers, numbers.check:
            with pytest.raises(error, match=rf"of numbers \([\w ]+ {name}\).*{text}"):
                launch(1, 1, (out, *(NUMBERS | {name: value}).values()))
    assert not backend.get(out).any()


def test_a_bad_array_is_named(backend):
    x = backend.put(X.copy())
    SCALE(1, 8, (x, None, x, 1.0, 8))  # a launch that is remembered must not excuse the rest
    for bad, error, text in [
        (
            backend.put(np.zeros(8)),
            TypeError,
            r"\(float\* out\) needs an array of float32.*got float64",
        ),
        (backend.put(np.zeros(16, "f")[::2]), ValueError, r"not contiguous.*strided=\['out'\]"),
        (backend.put(np.zeros((2, 4), "f").T), ValueError, "not contiguous"),
        (on_torch(backend, X), TypeError, "out is a PyTorch array"),
        ([0.0] * 8, TypeError, "needs an array or None, and got the list"),
        (4096, TypeError, "needs an array or None, and got the int"),
    ]:
        with pytest.raises(error, match=text):
            SCALE(1, 8, (x, None, bad, 1.0, 8))
    with pytest.raises(TypeError, match=r"scale\(const real.*int n\) takes 5 arguments, and got 2"):
        SCALE(1, 8, (x, x))
    with pytest.raises(TypeError, match="pass a tuple"):
        SCALE(1, 8, x)
    with pytest.raises(ValueError, match="out is read-only"):
        SCALE(1, 8, (X, None, np.frombuffer(bytes(32), "float32"), 1.0, 8))
    with pytest.raises(ValueError, match=r"strided has 'n'.*'x', 'shift', 'out'"):
        kernel("scale", strided="n")(1, 8, (x, None, x, 1.0, 8))


def test_bfloat16_void_and_vector_pointers(backend):
    doubled, count = kernel("doubled"), np.array(3, "int32")
    x = on_torch(backend, X[:3]).bfloat16()
    doubled(1, 32, (x, on_torch(backend, count), None))
    assert x.tolist() == [0, 2, 4]
    y = X[:3].astype(bfloat16)
    doubled(1, 32, (y, count, np.zeros(2, "complex64")))
    assert y.tolist() == [0, 2, 4]
    with pytest.raises(ValueError, match=r"float4\* unused\) needs .* multiple of 16.* 4 bytes"):
        doubled(1, 32, (y, count, X[1:5]))


def test_a_remembered_launch_excuses_no_tensor(backend):
    x = on_torch(backend, X)
    SCALE(1, 4, (x, None, x, 1.0, 4))
    for bad, text in [
        (x[::2], "not contiguous"),
        (x.int(), "got int32"),
        (x._neg_view(), "negated"),
        (x.clone().requires_grad_(), "requires a gradient"),
        (x.to_sparse(), "not a dense"),
        (x.to("meta"), "on meta"),
    ]:
        with pytest.raises((TypeError, ValueError), match=text):
            SCALE(1, 4, (bad, None, x, 1.0, 4))


def test_autograd_is_not_misled(backend):
    x = on_torch(backend, X).requires_grad_()
    with pytest.raises(ValueError, match="x requires a gradient"):
        SCALE(1, 8, (x, None, x.detach(), 1.0, 8))
    y = x.exp()
    with torch.no_grad():
        SCALE(1, 8, (y, None, torch.empty_like(y), 1.0, 8))
        y.backward(torch.ones_like(y), retain_graph=True)
        SCALE(1, 8, (x, None, y, 1.0, 8))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_numpy_arrays_keep_their_strides_and_overlaps(backend):
    negate, want = kernel("negate", strided=["x", "out"]), random((3, 5), "float32")
    for arrange in LAYOUTS.values():
        x, whole = arrange(want), np.zeros((3, 10), "float32")
        out = whole[::-1, ::2]
        negate(1, (5, 3), (x, out, *(stride // 4 for stride in x.strides + out.strides)))
        assert (out == -want).all() and not whole[:, 1::2].any()
    shared = np.zeros(4, "float32")
    kernel("relay")(1, 1, (shared, shared[1:], shared[3:]))
    assert shared.tolist() == [0, 7, 0, 7]


def test_an_empty_grid_is_for_empty_arrays_only(backend):
    empty, x = backend.put(X[:0]), backend.put(X.copy())
    with tc.trace() as launches:
        SCALE(0, 256, (empty, None, empty, 1.0, 0))
        SCALE(1, 256, (empty, None, empty, 1.0, 0))
    assert len(launches) == 1
    with pytest.raises(tc.ConfigError, match="grid is 0, which has no blocks"):
        SCALE(8 // 256, 256, (x, None, x, 1.0, 8))


@pytest.mark.parametrize(
    ("grid", "block", "shared_mem", "error", "text"),
    [
        (1, 2048, 0, tc.ConfigError, r"block.x is 2048.* 1024 \(max_block_dim\)"),
        (1, (1, 1, 65), 0, tc.ConfigError, "block.z is 65.* 64"),
        (1, (64, 32), 0, tc.ConfigError, "2048 threads.*max_threads_per_block is 1024"),
        (1, 0, 0, tc.ConfigError, "block.x is 0"),
        ((1, 65536), 1, 0, tc.ConfigError, r"grid.y is 65536.* 65535 \(max_grid_dim\)"),
        (-1, 1, 0, tc.ConfigError, "grid.x is -1"),
        ((1, 1, 1, 1), 1, 0, ValueError, "one to three"),
        (8 / 3, 1, 0, TypeError, "grid has 2.6.* where an integer is needed"),
        (1, 1, -4, tc.ConfigError, "shared_mem is -4"),
        (1, 1, 10**6, tc.ConfigError, "shared_mem is 1000000 bytes.*shared_memory_per_block"),
    ],
)
def test_limits_are_named_before_compiling(backend, grid, block, shared_mem, error, text):
    broken = tc.Kernel("__global__ void f() { not C++; }", "f")
    for launch in broken, broken.check:
        with pytest.raises(error, match=text):
            launch(grid, block, (), shared_mem)


def test_check_counts_static_shared_memory_and_runs_nothing(backend):
    stash, limit = kernel("stash"), tc.device_info().shared_memory_per_block
    stash.check(1, 32, shared_mem=limit - 40_000)
    with pytest.raises(tc.ConfigError, match="besides 40000 in __shared__ variables"):
        stash.check(1, 32, shared_mem=limit - 39_999)
    SCALE.check(1, 32, shared_mem=limit)  # the other kernel's variables do not count
    x = backend.put(X.copy())
    SCALE.check(1, 8, (x, None, x, 0.0, 8))
    assert (backend.get(x) == X).all()


def test_variants_copies_and_the_trace(backend):
    shifted = SCALE.with_values(SHIFT=10)
    kernels = [SCALE, shifted, pickle.loads(pickle.dumps(shifted)), copy.copy(SCALE)]
    firsts = []
    with tc.trace() as launches:
        for each in kernels:
            out = backend.poisoned(8, "float32")
            each(1, 8, (backend.put(X), None, out, 1.0, 8), 16)
            firsts.append(backend.get(out)[0])
    assert firsts == [0, 10, 10, 0]
    record = launches[2]
    assert (record.kernel, record.config, record.compiled) == ("scale", {"SHIFT": 10}, False)
    assert (record.grid, record.block, record.shared_bytes) == ((1, 1, 1), (8, 1, 1), 16)
    with pytest.raises(TypeError, match=r"SHIFTS is no template value of scale; it has \['SHIFT'"):
        SCALE.with_values(SHIFTS=1)


def test_threads_share_a_kernel(backend):
    def launch(by):
        out = np.zeros(8, "float32")
        if backend.simulated:
            with tc.simulate("sm_90"):
                SCALE(1, 8, (X, None, out, by, 8))
        else:
            SCALE(1, 8, (X, None, out, by, 8))
        return out[1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, range(40))) == list(range(40))


def test_the_simulator_has_no_streams():
    with tc.simulate(), pytest.raises(ValueError, match="no streams"):
        SCALE(1, 8, (X, None, X.copy(), 1.0, 8), stream=1)


@pytest.mark.gpu
@pytest.mark.parametrize("how", ["pytorch", "cupy", "stream", "tensor"])
def test_a_launch_waits_behind_its_stream_and_the_host_does_not(how):
    import cupy

    x, out, side = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda"), torch.cuda.Stream()
    view = {"cupy": cupy.from_dlpack, "tensor": tc.Tensor.from_dlpack}.get(how, lambda x: x)
    args = (view(x), None, view(out), 2.0, 8)
    SCALE(1, 8, args)
    x.fill_(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(500_000_000)
        x.fill_(5)
    if how in ("stream", "tensor"):
        SCALE(1, 8, args, stream=side)
    else:
        with torch.cuda.stream(side) if how == "pytorch" else cupy.cuda.Stream.from_external(side):
            SCALE(1, 8, args)
    assert not side.query()
    side.synchronize()
    assert out.tolist() == [10] * 8


@pytest.mark.gpu
def test_a_graph_replays_a_launch():
    x, out, graph = torch.ones(8, device="cuda"), torch.ones(8).cuda(), torch.cuda.CUDAGraph()
    SCALE(1, 8, (x, x, out, 1.0, 8))
    with torch.cuda.graph(graph):
        SCALE(1, 8, (x, x, out, 1.0, 8))
    SCALE(1, 8, (x, x, out, 100.0, 8))
    x.fill_(5)
    graph.replay()
    assert out.tolist() == [10] * 8


@pytest.mark.gpu
def test_pytorch_alone_needs_no_cupy_and_debugging_names_the_kernel():
    script = """import sys, torch, tensorcraft as tc
poke = tc.Kernel("__global__ void poke(float* x) { *x = 3; }", "poke")
x = torch.zeros(1, device="cuda")
poke(1, 1, (x,))
print(x.item(), "cupy" in sys.modules)
try:
    poke(1, 1, (None,))
except tc.CudaError as error:
    print(error.name, error.kernel, error.lineno, flush=True)
import os; os._exit(0)
"""
    printed = run_python(script, TENSORCRAFT_DEBUG=1).stdout
    assert printed == "3.0 False\nCUDA_ERROR_ILLEGAL_ADDRESS poke 7\n"
