"""Every family's default kernels compile, with no C75xx note, under the NVRTC that PyTorch pins.

`make test-nvrtc` runs this file once for each release. The rest of the suite does not collect it.
"""

import os

import numpy as np
import pytest
from quantized.weights import planned_layer
from record_support import SAMPLES, planned_launches
from support.backend import bfloat16, e4m3
from support.planning import blank, compilable_archs, compile_launch, plan_of, planning

import tensorcraft as tc
from tensorcraft.jit import _nvrtc
from tensorcraft.runtime._arch import DEVICES
from tensorcraft.runtime._target import compile_target


def product(m, n, k, dtype=bfloat16, **options):
    return tc.gemm, (blank((m, k), dtype), blank((n, k), dtype).T), options


def pruned(tokens):
    weight = tc.PrunedMatrix(blank((128, 128, 4608), np.uint8), (8192, 8192), bfloat16)
    return tc.linear, (blank((tokens, 8192), bfloat16), weight), {}


def convolution(channels, side, dtype=np.float16, **options):
    shapes = (64, side, side, channels), (channels, 3, 3, channels)
    arrays = tuple(blank(shape, dtype).transpose(0, 3, 1, 2) for shape in shapes)
    return tc.conv2d, arrays, {"padding": 1, **options}


def attention(size, **options):
    return tc.attention, (blank((4, 16, 2048, size), bfloat16),) * 3, options


def paged_prefill(size):
    cache, places = blank((999, 16, 8, size), bfloat16), (blank((4, 128), "i4"), blank(4, "i4"))
    arrays = blank((4000, 32, size), bfloat16), cache, cache, *places
    return tc.attention_paged, arrays, {"cu_seqlens_q": blank(5, "i4"), "causal": True}


def gradients(call):
    function, arguments, options = call

    def backward(*arguments):
        result, pullback = tc.vjp(function, *arguments, **options)
        pullback(np.empty_like(result))

    return backward, arguments, {}


def gated():
    return tc.gated_linear, (blank((8192, 4096), bfloat16),) * 3, {}


def quantized_experts(tokens):
    with planning("sm_90"):
        shapes = (8, 8192, 4096), (8, 4096, 4096)
        weights = [tc.quantize_weight(blank(shape, bfloat16), "int4") for shape in shapes]
    choices = blank((tokens, 2), "i4"), blank((tokens, 2), bfloat16)
    return tc.moe, (blank((tokens, 4096), bfloat16), *weights, *choices), {}


def grouped(rows, **options):
    arrays = blank((rows, 4096), bfloat16), blank((8, 4096, 4096), bfloat16), blank(9, "i4")
    return tc.grouped_gemm, arrays, options


def mixture(tokens):
    shapes = (tokens, 2048), (128, 1536, 2048), (128, 2048, 768)
    choices = blank((tokens, 8), "i8"), blank((tokens, 8), "f4")
    return tc.moe, (*(blank(shape, bfloat16) for shape in shapes), *choices), {}


def bits():
    data = blank((4096, 4096), np.uint8)
    operands = tuple(tc.Packed(x, "bit", axis, 8 * 4096) for x, axis in ((data, -1), (data.T, -2)))
    return tc.gemm, operands, {"bit_op": "and"}


ALIBI = tc.Score("score + slopes[head] * (key - query)", slopes=blank(16, "f4"))
DOCUMENTS = tc.Mask("doc[query] == doc[key]", doc=blank(2048, "i4"))
LARGE = 8192, 8192, 8192
SCALES = {"scale_a": blank((8192, 64), "f4"), "scale_b": blank((64, 64), "f4")}
# Sizes at which Hopper takes each form of its main loops.
WGMMA_CALLS = {
    "gemm": product(*LARGE),
    "gemm, fused": product(*LARGE, bias=blank(8192, bfloat16), activation="gelu_tanh"),
    "gemm, short K": product(8192, 8192, 256),
    "gemm, medium": product(1024, 1024, 1024),
    "gemm, few rows": product(16, 4096, 4096),
    "gemm, stream-K": product(4224, 4096, 4096, config=tc.GemmConfig(stream_k=True)),
    "gemm, fitted": product(1024, 640, 5120, config=tc.GemmConfig(block_m=64, max_block_n=192)),
    "gemm, fitted in turns": product(
        2056, 1280, 5120, config=tc.GemmConfig(ping_pong=True, max_block_n=192, swap_operands=True)
    ),
    "gemm, float32": product(*LARGE, np.float32),
    "gemm, tf32": product(*LARGE, np.float32, precision="tf32"),
    "gemm, int8": product(*LARGE, np.int8),
    "gemm, e4m3": product(*LARGE, e4m3),
    "gemm, block scales": product(*LARGE, e4m3, **SCALES),
    "gemm, bits": bits(),
    "gemm, complex64": product(4096, 4096, 4096, np.complex64),
    "gemm, emulated": product(4096, 4096, 4096, np.float64, precision="emulated"),
    "gated_linear": gated(),
    "grouped_gemm, 256 rows": grouped(8192, config=tc.GroupedConfig(block_m=256)),
    "moe, decoding": mixture(1),
    "moe, a prompt": mixture(4096),
    "nearest": (tc.nearest, (blank((65536, 128), np.float16),) * 2, {"k": 8}),
    "pruned": pruned(8192),
    "pruned, few tokens": pruned(16),
    "moe, int4 weights": quantized_experts(4096),
    "moe, int4 weights, few tokens": quantized_experts(8),
    "int4 weight": planned_layer(8192),
    "int4 weight, 64 tokens": planned_layer(64),
    "int4 weight, gradient": planned_layer(8192, function=tc.matmul),
    "fp8 weight": planned_layer(8192, "fp8"),
    "conv2d": convolution(256, 14),
    "conv2d, narrow": convolution(64, 56),
    "conv2d, tf32": convolution(256, 14, np.float32, precision="tf32"),
    "attention, 64": attention(64),
    "attention, 128, causal": attention(128, causal=True),
    "attention, 256, capped": attention(256, softcap=50),
    "attention, masked": attention(128, mask=blank((2048, 2048), bool)),
    "attention, paged": paged_prefill(128),
    "gradients of a fused gemm": gradients(product(*LARGE, activation="gelu_tanh")),
    "gradients of gated_linear": gradients(gated()),
    "gradients of grouped_gemm": gradients(grouped(8192)),
    "gradients of moe": gradients(mixture(4096)),
    "gradients of conv2d": gradients(convolution(256, 14)),
    "gradients of attention, 64": gradients(attention(64)),
    "gradients of attention, 128": gradients(attention(128)),
    "gradients of attention, 128, causal": gradients(attention(128, causal=True)),
    "gradients of attention, ALiBi": gradients(attention(128, score=ALIBI)),
    "gradients of attention, documents": gradients(attention(128, mask=DOCUMENTS)),
    "gradients of attention, 256": gradients(attention(256)),
}
THIN_CALLS = {
    "one stage": product(200704, 24, 24),
    "2-byte loads": product(200704, 49, 33),
    "4-byte loads": product(486, 192, 12546, version="mma"),
    "sliced_k": product(16384, 1, 16384, np.float32),
    "int4 weight, few tokens": planned_layer(16),
}
# One dtype for each family, to keep the run short.
PORTABLE_SAMPLES = [name for name in SAMPLES if name.endswith((": float16", ": tf32"))]

_compiled = set()


@pytest.fixture(autouse=True)
def wanted_release():
    assert "{}.{}".format(*_nvrtc.version()) == os.environ["WANTED_NVRTC"]


def compile_all(arch, launches):
    assert launches
    for launch in launches:
        if (arch, launch.kernel) not in _compiled:
            compile_launch(arch, launch)
            _compiled.add((arch, launch.kernel))


@pytest.mark.parametrize("name", WGMMA_CALLS)
def test_wgmma_is_not_serialized(name):
    function, arguments, options = WGMMA_CALLS[name]
    with planning("sm_90") as plans:
        function(*arguments, **options)
    launches = [launch for plan in plans for launch in plan.launches]
    assert any(launch.version == "wgmma" for launch in launches)
    compile_all("sm_90", launches)


@pytest.mark.parametrize("name", THIN_CALLS)
def test_thin_products_compile(name):
    function, arguments, options = THIN_CALLS[name]
    compile_all("sm_90", plan_of("sm_90", function, *arguments, **options).launches)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_operation_and_dtype_compiles_for_hopper(name):
    compile_all("sm_90", planned_launches(SAMPLES[name], 90))


@pytest.mark.parametrize("name", PORTABLE_SAMPLES)
def test_every_family_compiles_for_ampere(name):
    compile_all("sm_80", planned_launches(SAMPLES[name], 80))


@pytest.mark.parametrize("arch", compilable_archs())
@pytest.mark.parametrize("name", ["gemm: float16", "gemm: e4m3", "attention: float16"])
def test_products_compile_for_every_generation(name, arch):
    compile_all(arch, planned_launches(SAMPLES[name], arch))


def test_a_users_kernel_compiles(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    source = "#include <cuda_bf16.h>\n__global__ void f({{ T }}* x) { x[0] = x[1] + x[2]; }"
    tc.Kernel(source, "f", T=bfloat16).compile("sm_90")


def test_a_newer_gpu_gets_its_family_or_the_remedy():
    if _nvrtc.version() >= (12, 8):
        assert compile_target(DEVICES[120], 121) == "sm_120"
    else:
        with pytest.raises(tc.SetupError, match=r"nvidia-cuda-nvrtc-cu12>=12\.8"):
            compile_target(DEVICES[120], 121)
