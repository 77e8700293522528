"""Quantized products compile for each SM, with no C75xx notes or main-loop spills."""

import numpy as np
import pytest
from support.backend import bfloat16
from support.planning import compilable_archs, compile_launch, main_loop_spills, plan_of

import tensorcraft as tc

from .weights import planned_layer

pytestmark = pytest.mark.long


def assert_clean(arch, version, call):
    function, arguments, options = call
    launch = plan_of(arch, function, *arguments, **options).launches[0]
    assert launch.version == version
    assert main_loop_spills(compile_launch(arch, launch)) == []


@pytest.mark.parametrize("arch", compilable_archs())
def test_each_generation(arch):
    tokens = 4096 if arch in ("sm_80", "sm_120") else 16
    version = "tensor_core" if arch in ("sm_70", "sm_75") else "mma" if tokens > 16 else "sliced_k"
    assert_clean(arch, version, planned_layer(tokens, dtype=np.float16))


@pytest.mark.parametrize(
    ("kind", "tokens", "function"),
    [
        ("int4", 64, tc.linear),
        ("int4", 4096, tc.linear),
        ("int4", 4096, tc.matmul),
        ("fp8", 4096, tc.linear),
        ("int8", 16, tc.linear),
        ("mxfp4", 16, tc.linear),
    ],
)
def test_hopper(kind, tokens, function):
    call = planned_layer(tokens, kind, bfloat16, function)
    assert_clean("sm_90", "sliced_k" if tokens == 16 else "wgmma", call)
