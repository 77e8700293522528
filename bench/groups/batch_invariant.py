"""What tc.batch_invariant() costs, at the sizes of Llama-3-8B and Qwen3-30B-A3B."""

from dataclasses import replace

import tensorcraft as tc

from ..cases import Case, Group
from .attention import Shape, paged_case, prefill_case
from .experts import QWEN3_30B, moe_case
from .gemm import product_case
from .quantized_weights import layer_case
from .rows import _case as rows_case


def against_default(case: Case, part: str = "") -> Case:
    ours, peers = tc.batch_invariant()(case.ours), {"default": case.ours}
    return replace(case, ours=ours, peers=peers, extras={}, figures={}, part=part)


def linear_case(tokens: int, features: int, k: int, kind: str = "bf16") -> Case:
    return product_case((tokens, features, k), kind, "nt")


def row_case(name: str, rows: int, length: int) -> Case:
    return rows_case(name, rows, length, "bf16")


_STEP = Shape(64, 32, 8, 1, 4096, 128)
_PARTS = {
    "decoding": [
        linear_case(1, 4096, 4096),
        linear_case(16, 4096, 14336),
        linear_case(64, 14336, 4096),
        layer_case(1, 14336, 4096),
        moe_case(64, QWEN3_30B),
        paged_case(_STEP, 16),
        paged_case(_STEP._replace(batch=1), 16),
    ],
    "prompts": [
        linear_case(4096, 14336, 4096),
        linear_case(2048, 4096, 4096, "fp32"),
        moe_case(4096, QWEN3_30B),
        prefill_case(Shape(4, 32, 8, 4096, 4096, 128, causal=True)),
        row_case("rms_norm", 16384, 4096),
        row_case("softmax", 1024, 50257),
    ],
}

GROUPS = (
    Group(
        name="batch_invariant",
        description="Calls inside `tc.batch_invariant()`, against the same calls outside it.",
        cases=[against_default(case, part) for part, cases in _PARTS.items() for case in cases],
    ),
)
