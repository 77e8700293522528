"""Matrix products against cuBLAS and cuBLASLt, as PyTorch calls them.

A shape is MxNxK, after a batch size if there is one. In a layout, "t" marks an operand that is
stored transposed: "nt" is a linear layer's.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

import tensorcraft as tc

from ..cases import Case, Expected, Extra, Group, Work
from ..timing import Call, Inputs

Shape = tuple[int, ...]

_DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "fp64": torch.float64,
    "int8": torch.int8,
    "fp8": torch.float8_e4m3fn,
}
# The error allowed before the result is rounded, as a share of a typical element. Tensor cores
# truncate as they add, and keep fewer bits for fp8. A product made in TF32 fails fp32's limit.
_NOISE = {
    "bf16": 2**-10,
    "fp16": 2**-10,
    "fp32": 2**-14,
    "tf32": 2**-7,
    "fp64": 2**-42,
    "int8": 0,
    "fp8": 2**-6,
}


def _random(shape: Shape, kind: str, device: str, scale: float = 1) -> Any:
    if kind == "int8":
        return torch.randint(-128, 128, shape, dtype=torch.int8, device=device)
    source = torch.float64 if kind == "fp64" else torch.float32
    return torch.randn(shape, dtype=source, device=device).mul_(scale).to(_DTYPES[kind])


def _operands(shape: Shape, kind: str, layout: str, device: str, b_scale: float = 1) -> Inputs:
    *batch, m, n, k = shape

    def matrix(rows: int, columns: int, order: str, scale: float) -> Any:
        if order == "t":
            return _random((*batch, columns, rows), kind, device, scale).mT
        return _random((*batch, rows, columns), kind, device, scale)

    return matrix(m, k, layout[0], 1), matrix(k, n, layout[1], b_scale)


def _product(a: Any, b: Any, kind: str) -> Expected:
    a, b = a.double(), b.double()
    rows, columns = a.norm(dim=-1, keepdim=True), b.norm(dim=-2, keepdim=True)
    slack = rows * (_NOISE[kind] / math.sqrt(a.shape[-1])) * columns
    dtype = {"int8": torch.int32, "fp8": torch.bfloat16}.get(kind, _DTYPES[kind])
    return Expected(a @ b, dtype, slack)


def _matmul_float32(a: Any, b: Any, precision: str) -> Any:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        return torch.matmul(a, b)
    finally:
        torch.set_float32_matmul_precision(before)


_CUBLAS: dict[str, Call] = {
    "fp32": functools.partial(_matmul_float32, precision="highest"),
    "tf32": functools.partial(_matmul_float32, precision="high"),
    "int8": torch._int_mm,
}


def product_case(shape: Shape, kind: str, layout: str, part: str = "", **options: Any) -> Case:
    """tc.gemm(a, b, **options) against cuBLAS."""
    return Case(
        name=f"{'x'.join(map(str, shape))} {kind} {layout}",
        make_inputs=functools.partial(_operands, shape, kind, layout),
        ours=functools.partial(tc.gemm, **options),
        peers={"cuBLAS": _CUBLAS.get(kind, torch.matmul)},
        reference=functools.partial(_product, kind=kind),
        work=Work.flops(2 * math.prod(shape)),
        part=part,
    )


def rung_case(shape: Shape, kind: str, version: str) -> Case:
    case = product_case(shape, kind, "nn", part=version, version=version)
    return replace(case, name=f"{version} {case.name}")


def fp8_case(shape: Shape) -> Case:
    def make_inputs(device: str) -> Inputs:
        scales = [torch.rand((), device=device) + 0.5 for _ in "ab"]
        return (*_operands(shape, "fp8", "nt", device), *scales)

    def reference(a: Any, b: Any, scale_a: Any, scale_b: Any) -> Expected:
        return _product(a.double() * scale_a, b.double() * scale_b, "fp8")

    def peer(a: Any, b: Any, scale_a: Any, scale_b: Any) -> Any:
        return torch._scaled_mm(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype=torch.bfloat16)

    return replace(
        product_case(shape, "fp8", "nt", part="fp8"),
        make_inputs=make_inputs,
        ours=lambda a, b, scale_a, scale_b: tc.gemm(a, b, scale_a=scale_a, scale_b=scale_b),
        peers={"cuBLAS": peer},
        reference=reference,
    )


def bias_gelu_case(shape: Shape, layout: str) -> Case:
    gelu = torch.nn.functional.gelu

    def make_inputs(device: str) -> Inputs:
        # Scaled like a layer's weights, so that the sums fall where GELU is curved.
        operands = _operands(shape, "bf16", layout, device, b_scale=shape[-1] ** -0.5)
        return (*operands, _random((shape[-2],), "bf16", device))

    def ours(activation: str) -> Call:
        return lambda a, b, bias: tc.gemm(a, b, bias=bias, activation=activation)

    def reference(approximate: str) -> Callable[..., Expected]:
        def expect(a: Any, b: Any, bias: Any) -> Expected:
            product = _product(a, b, "bf16")
            value = gelu(product.value + bias.double(), approximate=approximate)
            # The hardware's tanh has 11 bits, which costs about as much again as the sums.
            return Expected(value, product.dtype, 2 * product.slack)

        return expect

    return replace(
        product_case(shape, "bf16", layout),
        make_inputs=make_inputs,
        ours=ours("gelu_tanh"),
        peers={
            "cuBLASLt": lambda a, b, bias: torch._addmm_activation(bias, a, b, use_gelu=True),
            "eager": lambda a, b, bias: gelu(torch.addmm(bias, a, b), approximate="tanh"),
        },
        reference=reference("tanh"),
        extras={"our erf form": Extra(ours("gelu"), reference("none"))},
    )


def _cube(size: int) -> Shape:
    return size, size, size


_LARGE = (
    *map(_cube, (1024, 2048, 4096, 8192)),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (8192, 8192, 512),
    (4096, 4096, 1024),
)
_MEDIUM = (
    *((_cube(size), "nn") for size in (1536, 2560, 3072)),
    ((1024, 6144, 4096), "nt"),
    ((512, 4096, 4096), "nt"),
    # GPT-2's projections for 8192 tokens. It stores its weights as (in, out).
    ((8192, 768, 768), "nn"),
    ((8192, 2304, 768), "nn"),
    ((8192, 768, 3072), "nn"),
)
_SKINNY = (
    (1, 4096, 4096),
    (16, 14336, 4096),
    (64, 4096, 14336),
    (128, 6144, 4096),
    (256, 256, 65536),
    *map(_cube, (256, 512)),
    (1024, *_cube(64)),
    (256, *_cube(128)),
    (32, 512, 512, 64),
)
_RAGGED = (
    ((4095, 4097, 4093), "nn"),
    ((2048, 50257, 768), "nt"),
    ((16, 50257, 768), "nt"),
    ((128, 4099, 4096), "nt"),
    ((64, 4099, 4096), "nn"),
)
_FUSED = ((8192, 3072, 768), (4096, 16384, 4096), (8192, 2048, 512))

GROUPS = (
    Group(
        name="large",
        description="Large 16-bit products in all four layouts, against `torch.matmul`.",
        cases=[
            product_case(shape, kind, layout)
            for kind in ("bf16", "fp16")
            for shape in _LARGE
            for layout in ("nn", "nt", "tn", "tt")
        ],
    ),
    Group(
        name="medium",
        description=(
            "Mid-sized products, where a part-filled last wave of tiles can leave SMs idle, "
            "against `torch.matmul`."
        ),
        cases=[product_case(shape, "bf16", layout) for shape, layout in _MEDIUM],
    ),
    Group(
        name="ladder",
        description="Each `version=` against `torch.matmul` in the same dtype, with TF32 off.",
        cases=[
            *(rung_case(_cube(4096), "fp32", v) for v in ("naive", "tiled", "double_buffer")),
            *(rung_case(_cube(4096), "fp16", v) for v in ("tensor_core", "mma", "wgmma")),
        ],
    ),
    Group(
        name="skinny",
        description="Few rows, long K, small squares and batches, against `torch.matmul`.",
        cases=[product_case(shape, "bf16", "nt") for shape in _SKINNY],
    ),
    Group(
        name="ragged",
        description="Rows that are not a multiple of 16 bytes long, against `torch.matmul`.",
        cases=[product_case(shape, "bf16", layout) for shape, layout in _RAGGED],
    ),
    Group(
        name="fused",
        description=(
            "Bias and GELU, against `torch._addmm_activation` (cuBLASLt) and against `addmm` "
            "followed by `gelu`. cuBLASLt has only the tanh form, so all three compute that. Our "
            "erf form is shown but not ranked."
        ),
        cases=[bias_gelu_case(shape, layout) for shape in _FUSED for layout in ("nn", "nt")],
    ),
    Group(
        name="types",
        description=(
            "The other dtypes, against `torch.matmul`, `torch._int_mm` for int8, and "
            "`torch._scaled_mm` with its default accumulation for fp8 (e4m3, a scale per tensor, "
            "bfloat16 results). For int8 the rate counts integer operations."
        ),
        cases=[
            product_case(_cube(4096), "fp32", "nn", part="fp32"),
            product_case(_cube(4096), "tf32", "nt", part="tf32", precision="tf32"),
            product_case(_cube(4096), "fp64", "nn", part="fp64"),
            *(product_case(_cube(size), "int8", "nt", part="int8") for size in (4096, 8192)),
            *map(fp8_case, (_cube(4096), _cube(8192), (64, 14336, 4096))),
        ],
    ),
)
