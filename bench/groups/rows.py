"""Softmax and the norms against PyTorch, and against a copy."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import tensorcraft as tc

from ..cases import Case, CustomCase, Expected, Group, Work
from ..check import check_elements
from ..timing import Call, Inputs, time_on_host
from ._memory_bound import COMPILE_NOTE, COPY, DTYPES, peers, random

_ARRAY_BYTES = 2**27
_COMPILED_SHAPES = (
    (65536, 768, "bf16"),
    (16384, 4096, "bf16"),
    (2048, 50257, "fp32"),
    (1024, 131072, "bf16"),
)
_OTHER_LENGTHS = {
    "bf16": (64, 65, 73, 81, 89, 197, 1001, 4097, 16384, 32768, 50257, 202047, 262143, 262144),
    "fp32": (65, 127, 2048, 262143, 262144),
}
_SHAPES = sorted(
    [
        *_COMPILED_SHAPES,
        *(
            (_ARRAY_BYTES // (length * DTYPES[kind].itemsize), length, kind)
            for kind, lengths in _OTHER_LENGTHS.items()
            for length in lengths
        ),
    ],
    key=lambda shape: shape[1:],
)


def _softmax(x: Any) -> Any:
    return torch.softmax(x, -1)


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return functional.layer_norm(x, x.shape[-1:], weight, bias)


def _rms_norm(x: Any, weight: Any) -> Any:
    return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)


# Ours, PyTorch's, and how many weights and biases they take.
_OPERATIONS: dict[str, tuple[Call, Call, int]] = {
    "softmax": (tc.softmax, _softmax, 0),
    "layer_norm": (tc.layer_norm, _layer_norm, 2),
    "rms_norm": (tc.rms_norm, _rms_norm, 1),
}


def _inputs(
    name: str, rows: int, length: int, kind: str, arrays: int = 1
) -> Callable[[str], Inputs]:
    shapes = [(rows, length)] * arrays + [(length,)] * _OPERATIONS[name][2]
    return lambda device: tuple(random(shape, kind, device) for shape in shapes)


def _expected(name: str, *inputs: Any) -> Expected:
    value = _OPERATIONS[name][1](*(array.double() for array in inputs))
    return Expected(value, inputs[0].dtype, value * 4e-6 if name == "softmax" else 1e-5)


def _case(name: str, rows: int, length: int, kind: str) -> Case:
    ours, eager, _ = _OPERATIONS[name]
    size = rows * length * DTYPES[kind].itemsize
    return Case(
        name=f"{name} {rows}x{length} {kind}",
        make_inputs=_inputs(name, rows, length, kind),
        ours=ours,
        peers=peers(eager, (rows, length, kind) in _COMPILED_SHAPES),
        reference=functools.partial(_expected, name),
        work=Work.bytes_moved(2 * size),
        extras={"copy": COPY},
        part=name,
    )


def _wide_terms_case(length: int) -> Case:
    rows = _ARRAY_BYTES // (2 * length)

    def make_inputs(device: str) -> Inputs:
        weight, bias = (random((length,), "fp32", device) for _ in range(2))
        return random((rows, length), "bf16", device), weight, bias

    return Case(
        name=f"layer_norm {rows}x{length} bf16, fp32 weights",
        make_inputs=make_inputs,
        ours=tc.layer_norm,
        peers=peers(lambda x, *terms: _layer_norm(x.float(), *terms).to(x.dtype), False),
        reference=functools.partial(_expected, "layer_norm"),
        work=Work.bytes_moved(4 * rows * length),
        extras={"copy": COPY},
        part="float32 weights",
    )


def _residual_case(name: str, rows: int, length: int) -> Case:
    def eager(x: Any, residual: Any, *terms: Any) -> tuple[Any, Any]:
        total = x + residual
        return _OPERATIONS[name][1](total, *terms), total

    def reference(x: Any, residual: Any, *terms: Any) -> tuple[Expected, Expected]:
        total = x + residual
        return _expected(name, total, *terms), Expected(total.double(), total.dtype)

    size = rows * length * 2
    return Case(
        name=f"add_{name} {rows}x{length} bf16",
        make_inputs=_inputs(name, rows, length, "bf16", arrays=2),
        ours=getattr(tc, f"add_{name}"),
        peers=peers(eager, False),
        reference=reference,
        work=Work.bytes_moved(4 * size),
        extras={"copy": COPY},
        part="with a residual",
    )


def _host_seconds(name: str) -> tuple[float, dict[str, float]]:
    ours, eager, _ = _OPERATIONS[name]
    inputs = _inputs(name, 8, 256, "bf16")("cuda")
    check_elements(ours(*inputs), _expected(name, *inputs))
    seconds = time_on_host({"ours": lambda: ours(*inputs), "eager": lambda: eager(*inputs)}, 31)
    return seconds.pop("ours"), seconds


GROUPS = (
    Group(
        name="rows",
        description=(
            "Softmax and the norms over the last axis, against eager PyTorch. Weights and biases "
            "have the rows' dtype unless a case says fp32; there PyTorch converts the rows to "
            f"float32 and back. {COMPILE_NOTE}"
        ),
        cases=[
            *(_case(name, *shape) for name in _OPERATIONS for shape in _SHAPES),
            *map(_wide_terms_case, (65, 768, 4097, 32768, 50257, 262143)),
            *(
                _residual_case(name, rows, length)
                for name in ("layer_norm", "rms_norm")
                for rows, length in ((65536, 768), (8192, 8192))
            ),
        ],
        yardstick="copy",
    ),
    Group(
        name="rows_host",
        description="The host time of a repeated call on an 8x256 bf16 tensor, without graphs.",
        cases=[
            CustomCase(name=name, measure=functools.partial(_host_seconds, name))
            for name in _OPERATIONS
        ],
    ),
)
