"""Products that are bound by memory, for which large tiles are the wrong shape.

Shapes and layouts are named as in gemm.py.
"""

from dataclasses import replace
from typing import Any

import torch

import tensorcraft as tc

from ..cases import Case, Expected, Group, Work
from ..timing import Inputs
from .gemm import Shape, product_case

_BYTES = {"fp16": 2, "fp32": 4, "fp64": 8}


def thin_case(shape: Shape, kind: str, layout: str, part: str) -> Case:
    *batch, m, n, k = shape
    elements = (batch[0] if batch else 1) * (m * k + k * n + m * n)
    work = Work.bytes_moved(elements * _BYTES[kind])
    return replace(product_case(shape, kind, layout, part), work=work)


def dot_case(length: int, kind: str) -> Case:
    """The peer is cuBLAS's own dot, and not a product of two matrices."""
    case = thin_case((1, 1, length), kind, "nn", "dot")
    return replace(case, peers={"cuBLAS": lambda a, b: torch.dot(a[0], b[:, 0]).view(1, 1)})


def gram_case(rows: int, columns: int, kind: str) -> Case:
    """Both operands are one array."""
    case = product_case((columns, columns, rows), kind, "tn", "tall A^T B")

    def reference(x: Any) -> Expected:
        # The diagonal's terms all have one sign, so it errs in proportion to its own size.
        expected = case.reference(x.T, x)
        assert isinstance(expected, Expected)
        roundings = 16 * torch.finfo(x.dtype).eps * expected.value.abs()
        return replace(expected, slack=expected.slack + roundings)

    return replace(
        case,
        name=f"A^T A {case.name}",
        make_inputs=lambda device: case.make_inputs(device)[1:],
        ours=lambda x: tc.gemm(x.T, x),
        peers={"cuBLAS": lambda x: case.peers["cuBLAS"](x.T, x)},
        reference=reference,
        work=Work.bytes_moved(rows * columns * _BYTES[kind]),
    )


def bias_case(shape: Shape, part: str) -> Case:
    case = thin_case(shape, "fp16", "nt", part)

    def make_inputs(device: str) -> Inputs:
        return (*case.make_inputs(device), torch.randn(shape[1], device=device).half())

    def reference(a: Any, b: Any, bias: Any) -> Expected:
        expected = case.reference(a, b)
        assert isinstance(expected, Expected)
        return replace(expected, value=expected.value + bias.double())

    return replace(
        case,
        name=f"bias {case.name}",
        make_inputs=make_inputs,
        ours=lambda a, b, bias: tc.gemm(a, b, bias=bias),
        peers={"cuBLAS": lambda a, b, bias: torch.addmm(bias, a, b)},
        reference=reference,
    )


_VECTORS = (
    ((16384, 1, 16384), "fp32", "nn"),
    ((16384, 1, 16384), "fp32", "tn"),
    ((1, 8192, 8192), "fp32", "nt"),
    ((8191, 4, 8191), "fp32", "nn"),
    ((1000000, 1, 100), "fp32", "nn"),
    ((8192, 1, 8192), "fp64", "nn"),
    ((8192, 1, 8192), "fp64", "tn"),
)
_GRAMS = (3000000, 12, "fp32"), (1000000, 64, "fp32"), (3000000, 12, "fp64"), (3000000, 3, "fp64")
_NARROW = (300000, 20, 200), (65536, 40, 512), (60000, 64, 784), (512, 12, 200000)
_SHALLOW = (663552, 16, 16), (1204224, 96, 16), (401408, 40, 64)
_BATCHES = (
    ((4096, 16, 144, 16), "nn"),
    ((50176, 16, 6, 16), "nn"),
    ((1024, 16, 16, 60), "nt"),
    ((8192, 49, 49, 32), "nn"),
    ((32, 1, 577, 48), "nt"),
)
_UNALIGNED = ((4096, 196, 32, 196), "tn"), ((384, 197, 64, 197), "nn"), ((486, 192, 12544), "tn")

GROUPS = (
    Group(
        name="thin",
        description=(
            "Products that memory limits, against `torch.dot`, `torch.matmul` and `torch.addmm`: "
            "thin results, a short K, many small matrices, and rows aligned to under 16 bytes."
        ),
        cases=[
            *(dot_case(2**25, kind) for kind in ("fp32", "fp64")),
            *(thin_case(*case, "matrix times vectors") for case in _VECTORS),
            *(gram_case(*case) for case in _GRAMS),
            thin_case((13, 5, 2000000), "fp32", "tn", "tall A^T B"),
            *(thin_case(shape, "fp32", "nn", "few columns") for shape in _NARROW),
            *(thin_case(shape, "fp16", "nt", "short K") for shape in _SHALLOW),
            bias_case((200704, 24, 24), "short K"),
            *(thin_case(shape, "fp16", layout, "small batches") for shape, layout in _BATCHES),
            *(thin_case(shape, "fp16", layout, "unaligned rows") for shape, layout in _UNALIGNED),
            bias_case((49152, 196, 196), "unaligned rows"),
        ],
    ),
)
