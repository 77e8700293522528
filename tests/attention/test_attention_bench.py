"""The benchmark's cases agree with their references."""

from dataclasses import replace

import pytest
import torch

import tensorcraft as tc
from bench.cases import Expected
from bench.check import WrongResultError, check_elements, check_roughly
from bench.groups import attention, attention_serving, attention_trained
from bench.groups import attention_variants as variants
from bench.groups.attention import Shape

PREFILL, DECODE = Shape(2, 2, 1, 70, 70, 64, causal=True), Shape(2, 4, 2, 1, 96, 64)
CASES = {
    "prefill": attention.prefill_case(PREFILL),
    "paged": attention.paged_case(DECODE, 16),
    "paged prefill": attention.paged_case(PREFILL, 16),
    "uneven": attention_serving.uneven_case(DECODE, "", [160]),
    "mixed": attention_serving.mixed_case(DECODE, 48),
    "fp8": attention_serving.fp8_case(DECODE),
    "latent": attention_serving.latent_case(2, 16, 64),
    "turing": attention.turing_case(PREFILL),
    "alibi": variants.forward_case(variants.alibi, PREFILL),
    "documents": variants.forward_case(variants.documents, PREFILL),
    "sinks": variants.sinks_case(DECODE),
    "window": variants.adapter_case(PREFILL, 70, 20),
    "static cache": variants.adapter_case(DECODE, 50),
    "masked": attention.masked_case(PREFILL._replace(causal=False), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees_with_its_reference(name, monkeypatch):
    monkeypatch.setattr(attention, "_REFERENCE_SCORES", 9000)  # several, uneven parts
    torch.manual_seed(0)
    inputs = CASES[name].make_inputs("cpu")
    with tc.simulate("sm_90"):
        got = CASES[name].ours(*inputs)
    want = CASES[name].reference(*inputs)
    check_elements(got, want)
    with pytest.raises(WrongResultError):
        check_elements(got * 1.05, want)


@pytest.mark.parametrize("name", ["uneven", "mixed", "fp8", "latent", "window", "static cache"])
def test_a_serving_case_has_peers_that_do_the_same(name):
    inputs = CASES[name].make_inputs("cpu")
    with tc.simulate("sm_90"):
        for peer in CASES[name].peers.values():
            check_roughly(peer(*inputs), CASES[name].reference(*inputs))


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", ["alibi", "documents"])
def test_flex_attention_is_given_the_same_variant(name, monkeypatch):
    monkeypatch.setattr(variants, "_compiled", lambda: variants.flex_attention)
    inputs = CASES[name].make_inputs("cpu")
    check_roughly(CASES[name].peers["FlexAttention"](*inputs), CASES[name].reference(*inputs))


TRAINED = {
    "plain": attention_trained.trained_case(PREFILL),
    "alibi": variants.trained_case(variants.alibi, PREFILL),
    "documents": variants.trained_case(variants.documents, PREFILL),
}


@pytest.mark.parametrize(
    "name", ["plain", *(pytest.param(x, marks=pytest.mark.long) for x in ("alibi", "documents"))]
)
def test_a_trained_case_agrees_with_its_reference(name):
    torch.manual_seed(0)
    case = TRAINED[name]
    inputs = case.make_inputs("cpu")
    with tc.simulate("sm_90"):
        results = case.ours(*inputs)
    for got, want in zip(results, case.reference(*inputs), strict=True):
        check_elements(got, want)
        with pytest.raises(WrongResultError):
            check_elements(got * 1.05, want)


def test_the_error_ratio_is_to_the_most_accurate_peer():
    def off_by(error):
        return lambda: torch.tensor([1, 1 + error])

    case = replace(CASES["prefill"], ours=off_by(-0.75), peers={"a": off_by(1), "b": off_by(0.5)})
    assert case.figures["error ratio"](case, (), Expected(torch.ones(2), torch.float32)) == 1.5
