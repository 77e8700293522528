"""Convolutions that would fill little of a matrix product's tiles. Names are as in conv.py."""

from dataclasses import replace
from typing import Any

import torch

from tensorcraft.runtime._arrays import cupy_stream
from tensorcraft.runtime._setup import import_cupy

from ..cases import Case, Expected, Group
from .conv import Layer, plain_case


def _ndimage(x: Any, weight: Any) -> Any:
    cupy = import_cupy()
    from cupyx.scipy import ndimage

    out = torch.empty_like(x)  # CuPy's pool knows nothing of graphs
    with cupy_stream(cupy, torch.cuda.current_stream().cuda_stream):
        image, taps, target = (cupy.from_dlpack(array[0, 0]) for array in (x, weight, out))
        ndimage.correlate(image, taps, output=target, mode="constant")
    return out


def _sum_of_shifts(x: Any, weight: Any) -> Expected:
    """PyTorch's convolution may unfold the image, which takes its size again for every tap."""
    taps, side = weight.shape[-1], x.shape[-1]
    padded = torch.nn.functional.pad(x.double(), (taps // 2,) * 4)
    value = torch.zeros_like(x, dtype=torch.float64)
    for r, row in enumerate(weight[0, 0].tolist()):
        for s, tap in enumerate(row):
            value.add_(padded[..., r : r + side, s : s + side], alpha=tap)
    return Expected(value, x.dtype, 256 * torch.finfo(x.dtype).eps)


def filter_case(side: int, taps: int, kind: str) -> Case:
    layer = Layer(1, 1, side, taps, images=1, kind=kind, channels_last=False)
    peers = {"cupyx.scipy.ndimage": _ndimage}
    return replace(plain_case(layer, kind), peers=peers, reference=_sum_of_shifts)


THIN = {
    "groups of 4 to 32": [
        Layer(128, 128, 56, 3, 2, groups=32),
        Layer(56, 56, 56, 3, 2, groups=7, images=128),
        Layer(400, 400, 28, 3, groups=50, images=32),
        Layer(512, 512, 14, 3, groups=32, images=8),
        Layer(240, 240, 28, 3, groups=10),
        Layer(1024, 1024, 56, 3, 2, groups=32, images=32),
    ],
    "3 or 16 channels": [
        Layer(16, 32, 96, 3, images=128),
        Layer(3, 16, 224, 7),
        Layer(3, 64, 224, 3, images=2),
        Layer(3, 64, 224, 7, 2, images=16),
    ],
}


def _thin_case(layer: Layer, part: str) -> Case:
    return replace(plain_case(layer, part), name=f"{layer.images} x {layer.name}")


GROUPS = [
    Group(
        name="conv_thin",
        description="Layers with few channels in a group: float16, channels last. A name starts "
        "with the number of images.",
        cases=[_thin_case(layer, part) for part, layers in THIN.items() for layer in layers],
    ),
    Group(
        name="conv_filter",
        description="Large filters on one image of one channel, with zeros around it, against "
        "`cupyx.scipy.ndimage.correlate`.",
        cases=[filter_case(4096, taps, kind) for kind in ("fp32", "fp64") for taps in (15, 21, 31)],
    ),
]
