"""Products whose tiles do not fill the GPU evenly."""

import functools
from dataclasses import replace

import tensorcraft as tc

from ..cases import Case, Extra, Group
from .gemm import Shape, product_case

_LAST_WAVE = (
    ((1536, 1536, 1536), "nt"),
    ((6272, 512, 2048), "nt"),
    ((1576, 384, 1536), "nn"),
    ((4224, 4096, 4096), "nt"),
    ((2056, 1280, 5120), "nt"),
    ((2048, 7000, 2048), "tt"),
)
_LONG_K = (
    ((384, 128, 100480), "tn"),
    ((288, 144, 65536), "tn"),
    ((768, 768, 2856), "tn"),
    ((1024, 8, 500000), "tt"),
)
_OTHER_WAYS = {
    "stream-K": tc.GemmConfig(stream_k=True),
    "swapped": tc.GemmConfig(swap_operands=True),
}


def _last_wave_case(shape: Shape, layout: str) -> Case:
    case = product_case(shape, "fp16", layout, part="part-filled last wave")
    extras = {
        name: Extra(functools.partial(tc.gemm, config=config), case.reference)
        for name, config in _OTHER_WAYS.items()
    }
    return replace(case, extras=extras)


GROUPS = (
    Group(
        name="waves",
        description=(
            "Products whose last wave of tiles is part-filled, and those with few tiles and a long "
            "K, against `torch.matmul`. Two other configs are shown but not ranked."
        ),
        cases=[
            *(_last_wave_case(*each) for each in _LAST_WAVE),
            *(product_case(shape, "fp16", layout, part="long K") for shape, layout in _LONG_K),
        ],
    ),
)
