"""Grouped products, and whole layers of experts, against `torch._grouped_mm`."""

import functools
import itertools
from typing import Any

import torch
from torch.nn import functional

import tensorcraft as tc

from ..cases import Case, Expected, Extra, Group, Work
from ..timing import Call, Inputs
from ._memory_bound import COMPILE_NOTE, peers, random
from .losses import _expected, _trained

# Experts, hidden, inner and chosen.
QWEN3_30B, MIXTRAL = (128, 2048, 768, 8), (8, 4096, 14336, 2)
# OLMoE, DeepSeek-V2-Lite and Phi-3.5-MoE. Fit no cost model to these.
_OTHER_LAYERS = (64, 2048, 1024, 8), (64, 2048, 1408, 6), (16, 4096, 6400, 2)
_OTHER_PRODUCTS = (
    (32, 16384, 5760, 2880),
    (32, 1024, 2880, 2880),
    (32, 12000, 4096, 7168),
    (16, 4096, 16384, 5120),
    (60, 8192, 2048, 1408),
    (160, 2048, 3072, 5120),
)


def _popularity(groups: int, device: str) -> Any:
    """The busiest group gets about five times the rows of the idlest."""
    return 0.25 + torch.rand(groups, device=device)


def _weights(shape: tuple[int, int, int], device: str) -> Any:
    return random(shape, "bf16", device).mul_(shape[2] ** -0.5)


def _grouped_mm(a: Any, b: Any, starts: Any) -> Any:
    return torch._grouped_mm(a, b, offs=starts[1:])


def _group_by_group(a: Any, b: Any, starts: Any) -> Any:
    bounds = itertools.pairwise(starts.tolist())
    return torch.cat([a[slice(*rows)].double() @ x.double() for rows, x in zip(bounds, b.unbind())])


def _sorted_layer(x: Any, gate_up: Any, down: Any, experts: Any, weights: Any) -> Any:
    """The usual layer on `torch._grouped_mm`. It does not wait for the GPU either."""
    numbers, order = experts.flatten().sort()
    every = torch.arange(len(down), device=x.device)
    ends = torch.searchsorted(numbers, every, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[order // experts.shape[1]], gate_up.mT, offs=ends).chunk(2, 1)
    rows = torch._grouped_mm(functional.silu(gate) * up, down.mT, offs=ends)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (rows[places].view(*experts.shape, -1) * weights[..., None]).sum(1)


def _expert_by_expert(x: Any, gate_up: Any, down: Any, experts: Any, weights: Any) -> Any:
    result = torch.zeros_like(x, dtype=torch.float64)
    for number, (first, second) in enumerate(zip(gate_up.unbind(), down.unbind())):
        tokens, choices = torch.where(experts == number)
        gate, up = (x[tokens].double() @ first.double().T).chunk(2, 1)
        rows = (functional.silu(gate) * up) @ second.double().T
        result.index_add_(0, tokens, rows * weights[tokens, choices, None])
    return result


def grouped_case(
    groups: int, rows: int, n: int, k: int, layout: str = "nt", part: str = ""
) -> Case:
    def make(device: str) -> Inputs:
        owners = torch.multinomial(_popularity(groups, device), rows, replacement=True)
        starts = functional.pad(owners.bincount(minlength=groups).cumsum(0), (1, 0)).int()
        b = _weights((groups, n, k), device).mT
        return random((rows, k), "bf16", device), b if layout == "nt" else b.contiguous(), starts

    return Case(
        name=f"{groups} groups, {rows}x{n}x{k} {layout}",
        make_inputs=make,
        ours=tc.grouped_gemm,
        peers={"_grouped_mm": _grouped_mm},
        # The sums are about 1, and tensor cores truncate each step's share of them.
        reference=lambda *inputs: Expected(_group_by_group(*inputs), torch.bfloat16, 2**-23 * k),
        work=Work.flops(2 * rows * n * k),
        part=part,
    )


def moe_case(tokens: int, sizes: tuple[int, int, int, int], part: str = "") -> Case:
    count, hidden, inner, chosen = sizes

    def make(device: str) -> Inputs:
        experts = torch.multinomial(_popularity(count, device).expand(tokens, count), chosen)
        return (
            random((tokens, hidden), "bf16", device),
            _weights((count, 2 * inner, hidden), device),
            _weights((count, hidden, inner), device),
            experts,
            random((tokens, chosen), "bf16", device).softmax(1),
        )

    return Case(
        name=f"{tokens} tokens, {chosen} of {count} experts, {hidden}x{inner}",
        make_inputs=make,
        ours=tc.moe,
        peers=peers(_sorted_layer, True),
        reference=lambda *inputs: _expected([_expert_by_expert(*inputs)], [torch.bfloat16])[0],
        work=Work.flops(6 * tokens * chosen * hidden * inner),
        part=part,
    )


def quantized_moe_case(tokens: int, sizes: tuple[int, int, int, int], kind: str = "int4") -> Case:
    """Its inputs are those of the dense case, and then the quantized weights with those values."""
    dense = moe_case(tokens, sizes)

    def make(device: str) -> Inputs:
        x, gate_up, down, *choices = dense.make_inputs(device)
        quantized = [tc.quantize_weight(weight, kind) for weight in (gate_up, down)]
        return x, *(weight.dequantize() for weight in quantized), *choices, *quantized

    return Case(
        name=f"{dense.name}, {kind}",
        make_inputs=make,
        ours=lambda *inputs: tc.moe(inputs[0], *inputs[5:], *inputs[3:5]),
        peers={"PyTorch": lambda *inputs: _sorted_layer(*inputs[:5])},
        extras={"ours in bf16": Extra(lambda *inputs: tc.moe(*inputs[:5]))},
        reference=lambda *inputs: dense.reference(*inputs[:5]),
        work=dense.work,
        part="decoding" if tokens <= 64 else "prompts",
    )


def trained(case: Case, exact: Call, columns: int) -> Case:
    """Forward and backward together. The result has that many columns."""

    def make(device: str) -> Inputs:
        inputs = case.make_inputs(device)
        return *inputs, random((len(inputs[0]), columns), "bf16", device)

    def reference(*inputs: Any) -> tuple[Expected, ...]:
        found = _trained(exact, *(x.double() if x.is_floating_point() else x for x in inputs))
        return _expected(found, [torch.bfloat16] * len(found))

    return Case(
        name=case.name,
        make_inputs=make,
        ours=functools.partial(_trained, case.ours),
        peers={name: functools.partial(_trained, call) for name, call in case.peers.items()},
        reference=reference,
        work=Work(3 * case.work.amount, case.work.unit),
    )


def trained_grouped_case(groups: int, rows: int, n: int, k: int) -> Case:
    return trained(grouped_case(groups, rows, n, k), _group_by_group, n)


def trained_moe_case(tokens: int, sizes: tuple[int, int, int, int]) -> Case:
    return trained(moe_case(tokens, sizes), _expert_by_expert, sizes[1])


GROUPS = (
    Group(
        name="grouped",
        description="`tc.grouped_gemm` of rows x N x K in bf16, with uneven groups, against "
        "`torch._grouped_mm`. The choice of tiles was fitted to the first eight shapes only.",
        cases=[
            grouped_case(8, 8192, 14336, 4096),
            grouped_case(8, 8192, 4096, 14336, "nn"),
            grouped_case(64, 24576, 2816, 2048),
            grouped_case(128, 32768, 1536, 2048),
            grouped_case(128, 32768, 2048, 768),
            grouped_case(128, 4096, 1536, 2048, "nn"),
            grouped_case(128, 512, 1536, 2048),
            grouped_case(1000, 16384, 256, 256),
            *(grouped_case(*sizes, part="other shapes") for sizes in _OTHER_PRODUCTS),
        ],
    ),
    Group(
        name="moe",
        description="`tc.moe` in bf16 against a layer that sorts its tokens and calls "
        "`torch._grouped_mm` twice. The sizes are those of Qwen3-30B-A3B and Mixtral-8x7B, and "
        "then of OLMoE, DeepSeek-V2-Lite and Phi-3.5-MoE, to which the choice of tiles was not "
        f"fitted. {COMPILE_NOTE}",
        cases=[
            *(
                moe_case(tokens, sizes, "decoding" if tokens <= 64 else "prompts")
                for sizes in (QWEN3_30B, MIXTRAL)
                for tokens in (1, 8, 64, 1024, 4096)
            ),
            *(moe_case(n, sizes, "other models") for sizes in _OTHER_LAYERS for n in (16, 2048)),
        ],
    ),
    Group(
        name="moe_quantized",
        description="`tc.moe` with 4-bit weights and bf16 tokens, at Qwen3's and Mixtral's sizes. "
        "The peer is "
        "the same layer on `torch._grouped_mm`, in eager mode, with the weights' values in bf16.",
        cases=[
            # One token's 8 experts would stay in L2 from call to call.
            *(quantized_moe_case(tokens, QWEN3_30B) for tokens in (8, 64, 4096)),
            quantized_moe_case(64, QWEN3_30B, "mxfp4"),
            *(quantized_moe_case(tokens, MIXTRAL) for tokens in (1, 64, 4096)),
        ],
    ),
    Group(
        name="grouped_trained",
        description="`tc.grouped_gemm` and `tc.moe` in bf16, forward and backward together, "
        "against the same peers.",
        cases=[
            trained_grouped_case(8, 8192, 4096, 4096),
            trained_grouped_case(128, 32768, 1536, 2048),
            trained_moe_case(4096, QWEN3_30B),
        ],
    ),
)
