"""Attention and its gradient together, against cuDNN and FlashAttention-2."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend

import tensorcraft as tc

from ..cases import Case, Expected, Extra, Group, Work
from ..timing import Call, Inputs
from .attention import Shape, _operands, _peer


def _trained(attend: Call) -> Call:
    def step(q: Any, k: Any, v: Any, grad: Any) -> Any:
        with torch.enable_grad():
            leaves = [x.detach().requires_grad_() for x in (q, k, v)]
            return torch.autograd.grad(attend(*leaves), leaves, grad)

    return step


def _reference(*inputs: Any, causal: bool, bias: Call | None = None) -> tuple[Expected, ...]:
    """A head at a time. `bias` gives what is added to a head's scores."""
    q, k, v, grad = (x.double().flatten(0, 1) for x in inputs)
    group, scale = len(q) // len(k), q.shape[-1] ** -0.5
    values, squares = ([torch.zeros_like(x) for x in (q, k, v)] for _ in range(2))
    hidden = torch.full((q.shape[1], k.shape[1]), causal, device=q.device).triu_(1)
    for head in range(len(q)):
        shared = head // group
        scores = scale * q[head] @ k[shared].T
        if bias is not None:
            scores += bias(head)
        weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
        terms = grad[head] * (weights @ v[shared])
        slopes = (grad[head] @ v[shared].T).sub_(terms.sum(-1, keepdim=True)).mul_(weights)
        # Each weight and slope is rounded to 16 bits, and so is the result that `terms` come from.
        squared = weights.square()
        spread = terms.square() + grad[head].square() * (squared @ v[shared].square())
        errors = (squared * spread.sum(-1, keepdim=True)).addcmul_(slopes, slopes)
        products = (
            (head, slopes, errors, scale * k[shared]),
            (shared, slopes.T, errors.T, scale * q[head]),
            (shared, weights.T, squared.T, grad[head]),
        )
        for value, square, (index, x, x_errors, y) in zip(values, squares, products):
            value[index] += x @ y
            square[index] += x_errors @ y.square()
    dtype = inputs[0].dtype
    return tuple(
        Expected(
            value.view(x.shape), dtype, 4 * torch.finfo(dtype).eps * square.sqrt_().view(x.shape)
        )
        for value, square, x in zip(values, squares, inputs)
    )


def _error_ratio(case: Case, inputs: Inputs, expected: tuple[Expected, ...]) -> float:
    ours, *peers = (
        [float((x - want.value).abs_().max()) for x, want in zip(call(*inputs), expected)]
        for call in (case.ours, *case.peers.values())
    )
    return float(max(mine / min(theirs) for mine, *theirs in zip(ours, *peers)))


def _ours(shape: Shape, **options: Any) -> Call:
    return _trained(functools.partial(tc.attention, causal=shape.causal, **options))


def trained_case(shape: Shape) -> Case:
    def make_inputs(device: str) -> Inputs:
        q, k, v = _operands(shape, device)
        return q, k, v, torch.randn_like(q)

    reference = functools.partial(_reference, causal=shape.causal)
    return Case(
        name=str(shape),
        make_inputs=make_inputs,
        ours=_ours(shape),
        peers={
            "cuDNN": _trained(_peer(SDPBackend.CUDNN_ATTENTION, shape)),
            "FlashAttention-2": _trained(_peer(SDPBackend.FLASH_ATTENTION, shape)),
        },
        reference=reference,
        work=Work(3.5 * shape.flops.amount, shape.flops.unit),
        extras={"deterministic": Extra(_ours(shape, deterministic=True), reference)},
        figures={"error ratio": _error_ratio},
    )


def portable_case(shape: Shape) -> Case:
    case = trained_case(shape)
    peers = {"FlashAttention-2": case.peers["FlashAttention-2"]}
    return replace(case, ours=_ours(shape, version="mma"), peers=peers, extras={})


_SHAPES = (
    Shape(4, 16, 16, 4096, 4096, 128),
    Shape(2, 32, 8, 8192, 8192, 128, causal=True),
    Shape(16, 12, 12, 1024, 1024, 64, causal=True),
    Shape(4, 32, 8, 2048, 2048, 64, causal=True),
    Shape(1, 16, 8, 1531, 1531, 128, causal=True),
    Shape(32, 12, 12, 512, 512, 64),
    Shape(2, 8, 8, 2048, 2048, 256, causal=True),
)

GROUPS = (
    Group(
        name="attention_trained",
        description=(
            "Attention and its three gradients in bfloat16, through `torch.autograd.grad`. The "
            "work is 3.5 times the forward call's. The error ratio is that of the gradient that "
            "compares worst with the most accurate peer's."
        ),
        cases=[trained_case(shape) for shape in _SHAPES],
    ),
    Group(
        name="portable_trained",
        description='Attention and its gradients with `version="mma"`, against FlashAttention-2.',
        cases=[portable_case(shape) for shape in _SHAPES[:3]],
    ),
)
