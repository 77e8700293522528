"""docs/support.md, the runs that it is written from, and their recorder."""

import numpy as np
import pytest
import record_support
from record_support import SAMPLES

import tensorcraft as tc
from docs import make_support
from docs.make_support import ARCHS, FAILED, PASSED, REFUSED, TENSOR_CORES
from tensorcraft.core._sample import Expected, Sample

RUNS = make_support.load()


def test_the_page_is_current():
    page = make_support.PAGE.read_text(encoding="utf-8")
    assert page == make_support.render(RUNS), "run python docs/make_support.py"


@pytest.mark.parametrize("mode", ["compile", "simulate"])
def test_every_sample_is_recorded_for_every_architecture(mode):
    (results,) = (run["results"] for run in RUNS if run["mode"] == mode)
    settled = {
        name: sorted(result.get(PASSED, []) + result.get(REFUSED, []))
        for name, result in results.items()
    }
    remedy = f"run python tests/record_support.py {mode}"
    assert settled == {name: list(ARCHS) for name in SAMPLES}, remedy


def test_what_is_recorded_as_refused_still_is():
    (results,) = (run["results"] for run in RUNS if run["mode"] == "compile")
    refused = [(name, arch) for name in results for arch in results[name].get(REFUSED, ())]
    assert refused
    for name, arch in refused:
        with pytest.raises(tc.ConfigError, match=f"sm_{arch}"):
            record_support.planned_launches(SAMPLES[name], arch)


def test_the_recorder_tells_a_failure_from_a_refusal(monkeypatch):
    def function(x, out):
        if tc.detect_arch() == 70:
            raise tc.ConfigError("too old")
        if tc.detect_arch() == 90:
            out[...] = x

    sample = Sample("new", function, [np.ones(3)], lambda x: Expected(x, x.dtype))
    monkeypatch.setitem(SAMPLES, "new", sample)
    outcomes = record_support.attempt("simulate", "new", [70, 80, 90])
    assert outcomes == {70: [REFUSED], 80: [FAILED], 90: [PASSED]}
    assert record_support.attempt("compile", "new", [90]) == {90: [FAILED]}  # it launches nothing


def run_of(mode, result, capability=None):
    facts = {"mode": mode, "on": f"{mode} {capability}", "capability": capability, "commit": "0"}
    return facts | {"results": {"add: int8": result}}


def test_a_mark_claims_no_more_than_was_recorded():
    runs = [
        run_of("compile", {REFUSED: [70], PASSED: [75, 80, 86, 89, 90], TENSOR_CORES: [90]}),
        run_of("simulate", {PASSED: [80, 86, 89, 90, 100], REFUSED: [120]}),
        run_of("gpu", {PASSED: [86, 90, 120], FAILED: [89]}, capability=90),
    ]
    marks = [make_support.mark(runs, "add: int8", arch) for arch in ARCHS]
    assert marks == ["no", "compiled", "sim", "newer", "FAILED", "**GPU**", "?", "FAILED"]


def test_a_run_replaces_only_its_own_kind(tmp_path):
    old = [run_of("simulate", {}), run_of("gpu", {}, 80), run_of("gpu", {}, 90)]
    new = run_of("gpu", {PASSED: [80, 90], REFUSED: [70]}, 90)
    make_support.save(make_support.merged(old, [new]), tmp_path / "runs.json")
    assert make_support.load(tmp_path / "runs.json") == [*old[:2], new]
