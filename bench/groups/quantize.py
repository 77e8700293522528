"""tc.quantize against the same formula in PyTorch, and against a copy."""

import functools
from typing import Any

import torch

import tensorcraft as tc

from ..cases import Case, Expected, Group, Work
from ._memory_bound import COMPILE_NOTE, COPY, DTYPES, peers, random

Block = tuple[int | None, int | None] | None

_FP8 = torch.float8_e4m3fn
_LARGEST = 448
_PARTS: dict[Block, str] = {
    (1, None): "rows",
    (1, 128): "blocks",
    (128, 128): "blocks",
    (None, 1): "columns",
    None: "whole array",
}


def _formula(block: Block, real: Any, x: Any) -> tuple[Any, Any]:
    """Blocks divide the matrix, and none is all zeros."""
    rows, columns = (size or n for size, n in zip(block or (None, None), x.shape))
    blocks = x.to(real).view(-1, rows, x.shape[1] // columns, columns)
    scale = blocks.abs().amax((1, 3), keepdim=True) / _LARGEST
    values = (blocks / scale).clamp(-_LARGEST, _LARGEST).to(_FP8).view(x.shape)
    return values, scale.view(blocks.shape[::2] if block else ())


def _reference(block: Block, x: Any) -> tuple[Expected, Expected]:
    values, scale = _formula(block, torch.float64, x)
    return Expected(values.double(), _FP8), Expected(scale, torch.float32)


def quantize_case(rows: int, columns: int, block: Block, kind: str = "bf16") -> Case:
    part = _PARTS[block]
    by = "x".join(map(str, block)) if block and all(block) else part
    return Case(
        name=f"{rows}x{columns} {kind}, {by}",
        make_inputs=lambda device: (random((rows, columns), kind, device),),
        ours=functools.partial(tc.quantize, block=block),
        peers=peers(lambda x: _formula(block, torch.float32, x), True),
        reference=functools.partial(_reference, block),
        work=Work.bytes_moved(rows * columns * (DTYPES[kind].itemsize + 1)),
        extras={"copy": COPY},
        part=part,
    )


GROUPS = (
    Group(
        name="quantize",
        description=(
            "`tc.quantize` to e4m3, against the same formula in eager PyTorch. The rate counts "
            f"one read and one write. {COMPILE_NOTE}"
        ),
        cases=[
            *(quantize_case(n, 4096, block) for block in ((1, None), (1, 128)) for n in (16, 4096)),
            quantize_case(8192, 14336, (1, None)),
            quantize_case(4096, 4096, (1, None), "fp32"),
            *(quantize_case(4096, 4096, block) for block in ((128, 128), (None, 1), None)),
            quantize_case(16, 4096, None),
        ],
        yardstick="copy",
    ),
)
