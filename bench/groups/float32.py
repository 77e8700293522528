"""float32 products, whose speed depends on the range of their data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from ..cases import Case, Group
from ..timing import Inputs
from .gemm import Shape, product_case


def _one_tiny_element(a: Any) -> None:
    a[1, 1] = 1e-20


def _after_relu(a: Any) -> None:
    a.relu_()


def _gaussian_kernel(a: Any) -> None:
    """Of points in a square, so wide that the elements run from 1 down to 0."""
    rows, columns = (12 * torch.rand(count, 2, device=a.device) for count in a.shape)
    a.copy_(torch.exp(-(torch.cdist(rows, columns) ** 2)))


def _case(shape: Shape, part: str, change: Callable[[Any], None]) -> Case:
    case = product_case(shape, "fp32", "nn", part=part)

    def make_inputs(device: str) -> Inputs:
        a, b = case.make_inputs(device)
        change(a)
        return a, b

    data = change.__name__.replace("_", " ").strip()
    return replace(case, name=f"{data} {case.name}", make_inputs=make_inputs)


_SHAPES = ((768,) * 3, (1536,) * 3, (2048,) * 3, (8192, 3072, 768), (1024, 1024, 16384))

GROUPS = (
    Group(
        name="float32",
        description="float32 of several sizes and ranges, against `torch.matmul` with TF32 off.",
        cases=[
            *(product_case(shape, "fp32", "nt", part="ordinary data") for shape in _SHAPES),
            _case((4096,) * 3, "ordinary data", _after_relu),
            _case((4096,) * 3, "wide range", _one_tiny_element),
            _case((4096,) * 3, "wide range", _gaussian_kernel),
            _case((4096, 512, 4096), "wide range", _gaussian_kernel),
        ],
    ),
)
