"""Attention against cuDNN and FlashAttention-2, as PyTorch's scaled_dot_product_attention has them.

A shape reads batch x query heads / key heads x queries x keys, then the head size.
"""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

import tensorcraft as tc
from tensorcraft.runtime._settings import Settings, current_settings, using

from ..cases import Case, Expected, Group, Work
from ..timing import Call, Inputs

_REFERENCE_SCORES = 2**26  # at a time


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False

    def __str__(self) -> str:
        lengths = f"{self.batch}x{self.heads}/{self.key_heads}x{self.queries}x{self.keys}"
        return f"{lengths} d{self.size}{' causal' * self.causal}"

    @property
    def flops(self) -> Work:
        scores = self.batch * self.heads * self.queries * self.keys / (1 + self.causal)
        return Work.flops(4 * scores * self.size)

    @property
    def cache_bytes(self) -> Work:
        return Work.bytes_moved(4 * self.batch * self.key_heads * self.keys * self.size)


def _operands(shape: Shape, device: str, dtype: Any = torch.bfloat16) -> Inputs:
    lines = (shape.heads, shape.queries), *[(shape.key_heads, shape.keys)] * 2
    return tuple(
        torch.randn(shape.batch, *x, shape.size, dtype=dtype, device=device) for x in lines
    )


def reference(q: Any, k: Any, v: Any, mask: Any = None, *, causal: bool = False) -> Expected:
    batch, heads, queries, size = q.shape
    key_heads, keys = k.shape[1:3]
    k, v = k.double(), v.double()
    squares = v * v
    value, spread = torch.empty(2, *q.shape[:3], v.shape[3], dtype=torch.float64, device=q.device)
    step = max(1, _REFERENCE_SCORES // (batch * heads * keys))
    for first in range(0, queries, step):
        rows, end = slice(first, first + step), first + step if causal else keys
        part = q[:, :, rows].double() * size**-0.5
        scores = part.reshape(batch, key_heads, -1, size) @ k[:, :, :end].mT
        scores = scores.view(*part.shape[:3], -1)
        if causal:
            hidden = torch.ones(scores.shape[2:], dtype=torch.bool, device=q.device)
            scores.masked_fill_(hidden.triu(first + 1), -torch.inf)
        if mask is not None and mask.dtype == torch.bool:
            scores.masked_fill_(~mask[..., rows, :end], -torch.inf)
        elif mask is not None:
            scores += mask[..., rows, :end]
        weights = scores.softmax(-1).view(batch, key_heads, -1, scores.shape[3])
        value[:, :, rows] = (weights @ v[:, :, :end]).view(*part.shape[:3], -1)
        spread[:, :, rows] = (weights.square_() @ squares[:, :, :end]).view(*part.shape[:3], -1)
    # Each weight is rounded to 16 bits. Those errors are independent, and this is nine deviations.
    return Expected(value, q.dtype, 2 * torch.finfo(q.dtype).eps * spread.sqrt_())


def _peer(backend: Any, shape: Shape) -> Call:
    def attend(q: Any, k: Any, v: Any) -> Any:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(
                q, k, v, is_causal=shape.causal, enable_gqa=shape.heads != shape.key_heads
            )

    return attend


def _error_ratio(case: Case, inputs: Inputs, expected: Expected) -> float:
    ours, *peers = (
        float((call(*inputs) - expected.value).abs_().max())
        for call in (case.ours, *case.peers.values())
    )
    return ours / min(peers)


def _workspace_percent(case: Case, inputs: Inputs, _: Expected) -> float:
    out = torch.empty_like(inputs[0])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    case.ours(*inputs, out=out)
    return float(100 * (torch.cuda.max_memory_allocated() - before) / sum(x.nbytes for x in inputs))


_FIGURES = {"error ratio": _error_ratio, "workspace %": _workspace_percent}


def prefill_case(shape: Shape) -> Case:
    return Case(
        name=str(shape),
        make_inputs=functools.partial(_operands, shape),
        ours=functools.partial(tc.attention, causal=shape.causal),
        peers={
            "cuDNN": _peer(SDPBackend.CUDNN_ATTENTION, shape),
            "FlashAttention-2": _peer(SDPBackend.FLASH_ATTENTION, shape),
        },
        reference=functools.partial(reference, causal=shape.causal),
        work=shape.flops,
        figures=_FIGURES,
    )


def portable_case(shape: Shape) -> Case:
    return replace(
        prefill_case(shape),
        ours=functools.partial(tc.attention, causal=shape.causal, version="mma"),
        peers={"FlashAttention-2": _peer(SDPBackend.FLASH_ATTENTION, shape)},
    )


@functools.cache
def _as_turing(settings: Settings) -> Settings:
    """TENSORCRAFT_ARCH would also reach the other cases, whose threads compile meanwhile."""
    return settings.renewed().changed(arch=tc.CudaArch.SM_75, _executors={})


def turing_case(shape: Shape) -> Case:
    def attend(*arrays: Any, **options: Any) -> Any:
        with using(_as_turing(current_settings())):
            return tc.attention(*arrays, causal=shape.causal, **options)

    return replace(
        prefill_case(shape),
        make_inputs=functools.partial(_operands, shape, dtype=torch.float16),
        ours=attend,
        peers={"simple": functools.partial(attend, version="simple")},
        figures={},
    )


def wide_case(shape: Shape) -> Case:
    peer = _peer(SDPBackend.EFFICIENT_ATTENTION, shape)
    return replace(prefill_case(shape), peers={"memory-efficient": peer})


def decode_case(shape: Shape) -> Case:
    return replace(prefill_case(shape), work=shape.cache_bytes)


def paged_case(shape: Shape, page_size: int) -> Case:
    def make_inputs(device: str) -> Inputs:
        q, k, v = _operands(shape, device)
        padded = [pad(x, (0, 0, 0, -shape.keys % page_size), value=torch.nan) for x in (k, v)]
        table = torch.randperm(shape.batch * padded[0].shape[2] // page_size, device=device)
        pages = (x.transpose(1, 2).reshape(-1, page_size, *x.shape[1::2]) for x in padded)
        caches = (x[table.argsort()] for x in pages)
        lengths = torch.full((shape.batch,), shape.keys, dtype=torch.int32, device=device)
        return q, k, v, *caches, table.int().view(shape.batch, -1), lengths

    attend = functools.partial(tc.attention_paged, causal=shape.causal)
    return Case(
        name=f"{shape} page {page_size}",
        make_inputs=make_inputs,
        ours=lambda q, k, v, *cache, **options: attend(q, *cache, **options),
        peers={"contiguous": lambda q, k, v, *_: tc.attention(q, k, v, causal=shape.causal)},
        reference=lambda q, k, v, *_: reference(q, k, v, causal=shape.causal),
        work=shape.cache_bytes if shape.queries == 1 else shape.flops,
    )


def masked_case(shape: Shape, mask_batch: int) -> Case:
    def make_inputs(device: str) -> Inputs:
        mask = torch.rand(mask_batch, 1, shape.queries, shape.keys, device=device) < 0.7
        return *_operands(shape, device), mask

    return Case(
        name=f"{shape} {mask_batch} mask{'s' * (mask_batch > 1)}",
        make_inputs=make_inputs,
        ours=lambda q, k, v, mask, **options: tc.attention(q, k, v, mask=mask, **options),
        peers={"PyTorch": scaled_dot_product_attention},
        reference=reference,
        work=shape.flops,
        figures=_FIGURES,
    )


_PREFILL = (
    Shape(4, 16, 16, 4096, 4096, 128),
    Shape(4, 16, 16, 4096, 4096, 128, causal=True),
    Shape(16, 12, 12, 1024, 1024, 64, causal=True),
    Shape(2, 8, 8, 8192, 8192, 256),
    Shape(1, 32, 8, 16384, 16384, 128, causal=True),
    Shape(32, 12, 12, 512, 512, 64),
    Shape(8, 32, 8, 256, 256, 128, causal=True),
    Shape(3, 20, 20, 1531, 1531, 128, causal=True),
)
_LONG = Shape(1, 1, 1, 131072, 131072, 128, causal=True)
_DECODE = (
    Shape(1, 32, 8, 1, 32768, 128),
    Shape(64, 32, 8, 1, 4096, 128),
    Shape(8, 32, 8, 1, 2048, 128),
)

GROUPS = (
    Group(
        name="prefill",
        description=(
            "Attention in bfloat16, against cuDNN and FlashAttention-2 through "
            "`scaled_dot_product_attention`. A shape is batch x query heads / key heads x queries "
            "x keys. A causal call counts half the operations. The error ratio is our largest "
            "error against float64 over that of the most accurate peer. Workspace is the memory "
            "that our call allocates besides its result, as a share of its inputs."
        ),
        cases=[*map(prefill_case, _PREFILL), replace(prefill_case(_LONG), part="131,072 tokens")],
    ),
    Group(
        name="portable",
        description=(
            'Attention with `version="mma"`, the kernel for GPUs other than Hopper, against '
            "FlashAttention-2, which uses the same instructions."
        ),
        cases=[portable_case(shape) for shape in _PREFILL[:4]],
    ),
    Group(
        name="turing",
        description=(
            "Attention in float16, planned for sm_75 whatever the GPU, against "
            '`version="simple"` planned likewise.'
        ),
        cases=[turing_case(shape) for shape in (_PREFILL[2], _PREFILL[5], *_PREFILL[6:])],
    ),
    Group(
        name="wide_heads",
        description="Heads above 256, against the one fused kernel of PyTorch's that takes them.",
        cases=[wide_case(Shape(2, 8, 8, 4096, 4096, size, causal=True)) for size in (320, 512)],
    ),
    Group(
        name="decode",
        description="Attention of one new token. The rate counts the bytes of keys and values.",
        cases=[decode_case(shape) for shape in _DECODE],
    ),
    Group(
        name="paged",
        description="`attention_paged` on shuffled pages, against our call on contiguous arrays.",
        cases=[paged_case(shape, 16) for shape in _DECODE],
    ),
    Group(
        name="masked",
        description=(
            "Attention under a random boolean mask that all heads share, against the kernel that "
            "PyTorch picks for the same call. Both times include converting the mask."
        ),
        cases=[masked_case(_PREFILL[0], 4), masked_case(Shape(16, 12, 12, 1024, 1024, 64), 1)],
    ),
)
