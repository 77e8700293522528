"""The benchmark of large filters has a reference of its own."""

import pytest

import tensorcraft as tc

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("kind", ["fp32", "fp64"])
def test_a_filter_case_agrees_with_its_reference(kind):
    from bench.check import check_elements
    from bench.groups.conv_thin import filter_case

    torch.manual_seed(0)
    case = filter_case(40, 15, kind)
    inputs = case.make_inputs("cpu")
    with tc.simulate("sm_90"):
        check_elements(case.ours(*inputs), case.reference(*inputs))
