"""The samples themselves, and the comparison that judges them. Nothing is compiled."""

import numpy as np
import pytest
from record_samples import SAMPLES
from support.planning import ARCHS, planning

import tensorcraft as tc
from tensorcraft.core._op import OPS
from tensorcraft.core._rehearsal import rehearsing
from tensorcraft.core._sample import BFLOAT16, FLOAT32, Expected
from tensorcraft.core._verdict import Trial, problem_with

ALL = [sample for samples in SAMPLES.values() for sample in samples]


def test_names_are_distinct():
    assert len({sample.name for sample in ALL}) == len(ALL)


@pytest.mark.parametrize("name", OPS)
def test_samples_reach_their_record_and_its_variants_and_notice_unwritten_results(name):
    assert SAMPLES[name]
    versions, planned = set(), []
    for sample in SAMPLES[name]:
        planned.clear()
        with tc.simulate("sm_90"), rehearsing(lambda *each: planned.append(each)):
            trial = Trial(sample)
            trial.call()
        assert trial.problem(), sample.name
        plans = [prepared.plan for prepared, call in planned if call.op.name == name]
        assert plans, sample.name
        versions |= {launch.version for plan in plans for launch in plan.launches}
    missing = {variant.name for variant in OPS[name].variants} - versions
    assert not missing


def test_a_gpu_refuses_only_named_versions_and_integer_tensor_cores():
    for sample in ALL:
        # Planning a user's kernel compiles it.
        if not {"version", "config"} & sample.options.keys() and sample not in SAMPLES["kernel"]:
            with tc.simulate():
                trial = Trial(sample)
            options = sample.options
            needs_integers = options.get("bit_op") or options.get("precision") == "emulated"
            for arch in ARCHS[1:] if needs_integers else ARCHS:
                with planning(arch) as plans:
                    trial.call()
                assert plans


@pytest.mark.parametrize(
    ("got", "want", "dtype", "slack", "is_right"),
    [
        (1.0, 1 + 2**-9, BFLOAT16, 0, True),
        (1.0, 1 + 2**-7, BFLOAT16, 0, False),
        (1.0, 1.001, FLOAT32, 0.002, True),
        (1.0, 1.003, FLOAT32, 0.002, False),
        (np.nan, 1.0, FLOAT32, 1e30, False),
        (1.0, np.nan, FLOAT32, 1e30, False),
        (np.nan, np.nan, FLOAT32, 0, True),
        (1.0, np.inf, FLOAT32, 0, False),
        (-np.inf, np.inf, FLOAT32, 0, False),
        (np.inf, np.inf, FLOAT32, 0, True),
        (2**60, 2**60 + 1, np.dtype("int64"), 0, False),
        (3, 3.4, np.dtype("int8"), 0.5, True),
        (3, 3.6, np.dtype("int8"), 0.5, False),
    ],
)
def test_one_element(got, want, dtype, slack, is_right):
    problem = problem_with([np.array([got], dtype)], [Expected(np.array([want]), dtype, slack)])
    assert (problem is None) == is_right


def test_the_worst_element_is_named():
    got = np.array([[0, 1], [5, 0]], FLOAT32)
    problem = problem_with([got], [Expected(np.zeros((2, 2)), FLOAT32)])
    assert problem.startswith("2 of 4 elements are wrong; the worst, at (1, 0), is 5.0 and")
    assert "float32" in problem_with([got], [Expected(got, BFLOAT16)])
