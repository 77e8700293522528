"""The benchmark's builder on small arrays, and the page's examples."""

import re

import pytest
import torch
from support.processes import ROOT

import tensorcraft as tc
from bench import measure
from bench.groups.quantized_weights import layer_case
from bench.results import CaseResult

pytestmark = pytest.mark.long


@pytest.mark.parametrize("backward", [False, True])
def test_a_case_and_its_peer_agree_with_its_reference(backward):
    case = layer_case(45, 72, 256, backward=backward)
    torch.manual_seed(0)
    result = CaseResult(case.name)
    with tc.simulate("sm_90"):
        measure.checked_calls(case, case.make_inputs("cpu"), result)
    assert result.failures == [] and result.launches


@pytest.mark.archs("sm_90")
def test_the_page(backend):
    page = (ROOT / "docs/quantized-weights.md").read_text(encoding="utf-8")
    examples, names = re.findall(r"```python\n(.*?)```", page, re.DOTALL), {}
    assert examples
    for example in examples:
        exec(example, names)
