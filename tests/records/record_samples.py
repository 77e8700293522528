"""The records' samples, and what the generic tests share."""

import pytest

from tensorcraft.core._op import OPS
from tensorcraft.core._verdict import problem_with

SAMPLES = {name: list(op.samples()) for name, op in OPS.items()}
FIRST = {name: samples[0] for name, samples in SAMPLES.items() if samples}


def each(samples):
    return pytest.mark.parametrize("sample", samples.values(), ids=samples.keys())


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


def assert_right(backend, results, expected):
    problem = problem_with([backend.get(x) for x in as_list(results)], expected)
    assert problem is None, problem
