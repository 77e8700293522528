"""Linear layers with a quantized weight, against cuBLAS on the same values in bf16.

A shape is tokens x output features x K.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch

import tensorcraft as tc

from ..cases import Case, Expected, Extra, Group, Work
from ..timing import Inputs

_NOISE = 2**-10  # allowed before rounding, as a share of a typical element
_GROUP = 128
_INNER_K_TILES = 8
_LLAMA = (14336, 4096), (4096, 14336), (6144, 4096), (4096, 4096)
# Of Qwen3-4B, Llama-3.2-3B, Phi-3-medium and Gemma-2-27B. Fit no cost model to these.
_OTHERS = (19456, 2560), (2560, 9728), (5120, 3072), (3072, 8192), (7680, 5120), (4608, 36864)
_OTHERS_ROWS = {"to 16 rows": (2, 12), "64 rows": (64,), "4096 rows": (4096,)}


@dataclass(frozen=True)
class _ForPeers:
    """It has no `nbytes`, so that sets are rotated until the quantized weights alone exceed L2."""

    dense: Any
    packed: Any = None  # for torch._weight_int4pack_mm
    factors: Any = None


def _for_peers(weight: tc.QuantizedWeight, packs: bool) -> _ForPeers:
    if not packs:
        return _ForPeers(weight.dequantize())
    saved = weight.to_dict()
    # PyTorch has the first code in the upper bits, and a value is (code - 8) x scale + offset.
    pairs, scales = saved["codes"] << 4 | saved["codes"] >> 4, saved["scales"]
    offsets = (8 - saved["zeros"].to(scales.dtype)) * scales
    factors = torch.stack([scales.T, offsets.T], -1).contiguous()
    packed = torch._convert_weight_to_int4pack(pairs, _INNER_K_TILES)
    return _ForPeers(weight.dequantize(), packed, factors)


def _expected(x: Any, matrix: Any) -> Expected:
    rows, columns = x.double(), matrix.double()
    slack = rows.norm(dim=1, keepdim=True) * columns.norm(dim=0) * _NOISE / math.sqrt(len(columns))
    return Expected(rows @ columns, x.dtype, slack)


def _int4pack(x: Any, _: Any, peers: _ForPeers) -> Any:
    return torch._weight_int4pack_mm(x, peers.packed, _GROUP, peers.factors)


def layer_case(
    tokens: int, features: int, k: int, kind: str = "int4", part: str = "", backward: bool = False
) -> Case:
    has_int4pack = kind == "int4" and tokens <= 16

    def make_inputs(device: str) -> Inputs:
        x = torch.randn(tokens, features if backward else k, device=device).bfloat16()
        weight = tc.quantize_weight(torch.randn(features, k, device=device).bfloat16(), kind)
        return x, weight, _for_peers(weight, has_int4pack and device != "cpu")

    def matrix(peers: _ForPeers) -> Any:
        return peers.dense if backward else peers.dense.T

    multiply = tc.matmul if backward else tc.linear
    return Case(
        name=f"{tokens}x{features}x{k} {kind}" + ", gradient" * backward,
        make_inputs=make_inputs,
        ours=lambda x, weight, _: multiply(x, weight),
        peers={"bf16 cuBLAS": lambda x, _, peers: torch.matmul(x, matrix(peers))},
        reference=lambda x, _, peers: _expected(x, matrix(peers)),
        work=Work.flops(2 * tokens * features * k),
        extras={"int4pack": Extra(_int4pack)} if has_int4pack else {},
        part=part,
    )


GROUPS = [
    Group(
        name="quantized_weights",
        description="`tc.linear` of bf16 activations and a weight from `tc.quantize_weight`, "
        "against cuBLAS on the same values in bf16. `int4pack` is `torch._weight_int4pack_mm`. "
        "The choice of tiles was fitted to the first shapes, which are Llama-3-8B's, and not to "
        "those of the other models.",
        cases=[
            *(layer_case(m, *shape, part="int4, to 16 rows") for m in (1, 16) for shape in _LLAMA),
            *(layer_case(64, *shape, part="int4, 64 rows") for shape in _LLAMA),
            *(layer_case(4096, *shape, part="int4, 4096 rows") for shape in _LLAMA[:2]),
            *(
                layer_case(m, *shape, part=f"int4, {part}, other models")
                for part, rows in _OTHERS_ROWS.items()
                for m in rows
                for shape in _OTHERS
            ),
            *(layer_case(m, *_LLAMA[0], part="int4, between") for m in (32, 256)),
            layer_case(4096, *_LLAMA[0], part="int4, gradient", backward=True),
            *(
                layer_case(m, *_LLAMA[0], kind, "other kinds")
                for kind in ("int8", "fp8", "mxfp4")
                for m in (16, 4096)
            ),
        ],
    )
]
