"""The benchmark harness: its statistics, checks, cases and report. No test judges a speed."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import tensorcraft as tc
from bench import measure, report, results, summary, table, timing
from bench.cases import Case, Expected, Extra
from bench.check import WrongResultError, check_elements
from bench.groups import find_groups, gemm, thin
from bench.results import CaseResult, GroupResult, Timing
from bench.worker import Worker, WorkerLostError

ROOT = Path(__file__).parent.parent


def timed(name, ours, part="", **peers):
    def rated(microseconds):
        return Timing(microseconds / 1e6, 1000 / microseconds)

    return CaseResult(name, part, "TB/s", rated(ours), {k: rated(v) for k, v in peers.items()})


def group_of(*cases, yardstick=None):
    return GroupResult("sample", "About it.", yardstick, {"gpu": "A card"}, list(cases))


def bench(*arguments):
    command = [sys.executable, "-m", "bench", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_ratio_is_to_the_fastest_peer_and_ignores_extras():
    case = timed("x", ours=2, slow=8, fast=3)
    case.extras["copy"] = Timing(1e-6, 1000)
    assert case.ratio == pytest.approx(1.5)
    assert case.share_of("copy") == pytest.approx(0.5)


def test_summaries_are_per_part_and_admit_failed_cases():
    failed = replace(timed("failed", 1, "a", peer=100), failures=["another peer: it broke"])
    group = group_of(
        timed("x", 2, "a", peer=1), timed("y", 1, "a", peer=8), failed, timed("z", 1, "b", peer=3)
    )
    assert table.summary_rows([group])[1:] == [
        ["sample: a", "peer", "2 of 3", "2.000", "0.500"],
        ["sample: b", "peer", "1", "3.000", "3.000"],
    ]


def test_a_mean_leaves_out_the_cases_that_skipped_one_of_its_peers():
    group = group_of(timed("x", 1, eager=4, compiled=2), timed("y", 1, eager=16))
    assert table.summary_rows([group])[1:] == [
        ["sample", "eager", "2", "8.000", "4.000"],
        ["sample", "the faster of eager and compiled", "1", "2.000", "2.000"],
    ]


def test_a_table_has_a_column_for_each_contender():
    first = replace(timed("x", 2, eager=4), extras={"copy": Timing(1e-6, 1000)})
    broken = CaseResult("y", peers={"compiled": Timing(2e-3)}, failures=["ours: wrong"])
    assert table.case_rows(group_of(first, broken, yardstick="copy")) == [
        ["case", "our time", "our TB/s", "eager", "compiled", "ratio", "copy", "of copy"],
        ["x", "2.00 us", "500", "250", "-", "2.000", "1000", "0.500"],
        ["y", "-", "-", "-", "2.00 ms", "failed", "-", "-"],
    ]


def test_a_figure_is_measured_and_gets_a_column():
    def largest(case, inputs, expected):
        return float(expected.value.max())

    case = replace(gemm.product_case((1, 1, 2), "fp32", "nn"), ours=torch.matmul)
    result = timed("x", 2, eager=4)
    inputs = torch.ones(1, 2), torch.ones(2, 1)
    measure.checked_calls(replace(case, figures={"largest": largest}), inputs, result)
    rows = table.case_rows(group_of(result, timed("y", 2, eager=4)))
    assert [row[-1] for row in rows] == ["largest", "2.000", "-"]


def test_contenders_alternate_and_get_their_medians():
    assert "".join(timing.turns("abc", 3)) == "abccbaabc"
    samples = [("a", 1), ("b", 7), ("a", 90), ("b", 5), ("a", 2), ("b", 6)]
    assert timing.medians(samples) == {"a": 2, "b": 6}


@pytest.mark.parametrize(("megabytes", "count"), [(500, 2), (50, 4), (1, 151), (0.001, 1024)])
def test_input_sets_exceed_the_cache(megabytes, count):
    half = int(megabytes * 1e6 / 8)
    sets = timing.input_sets(lambda: (*torch.empty(2, half, device="meta"), 2.0))
    assert len({id(inputs[0]) for inputs in sets}) == count


@pytest.mark.parametrize("damage", [float("nan"), float("inf"), 0.1])
def test_one_bad_element_fails_the_check(damage):
    want = torch.linspace(-4, 4, 600, dtype=torch.float64).reshape(20, 30)
    expected, got = Expected(want, torch.bfloat16), want.bfloat16()
    check_elements((got, got), (expected, expected))
    got[19, 7] += damage
    with pytest.raises(WrongResultError, match=r"1 of 600 elements are wrong; at \(19, 7\)"):
        check_elements(got, expected)


def test_a_wrong_dtype_or_shape_fails_the_check():
    want = torch.ones(2, 2, dtype=torch.float64)
    for got in (want, want.float()[0]):
        with pytest.raises(WrongResultError, match=r"want torch.float32 \(2, 2\)"):
            check_elements(got, Expected(want, torch.float32))


def test_float32_is_held_to_more_than_tf32_accuracy():
    case = gemm.product_case((32, 32, 4096), "fp32", "nn")
    torch.manual_seed(0)
    a, b = case.make_inputs("cpu")
    check_elements(a @ b, case.reference(a, b))
    with pytest.raises(WrongResultError):  # float16 has as many digits as TF32
        check_elements(a.half().float() @ b.half().float(), case.reference(a, b))


def test_only_right_contenders_are_timed():
    case = gemm.product_case((8, 8, 8), "fp32", "nn")
    case = replace(
        case,
        ours=lambda a, b: (a @ b) * 1.001,
        peers={"coarse": lambda a, b: (a @ b) * 1.001, "other": torch.add, "broken": torch.dot},
        extras={"copy": Extra(lambda a, _: a.clone()), "variant": Extra(torch.add, case.reference)},
    )
    result = CaseResult(case.name)
    assert list(measure.checked_calls(case, case.make_inputs("cpu"), result)) == ["coarse", "copy"]
    assert [text.split(":")[0] for text in result.failures] == [
        "ours",
        "other",
        "broken",
        "variant",
    ]


@pytest.mark.parametrize("group", find_groups().values(), ids=lambda group: group.name)
def test_names_are_distinct(group):
    assert len({case.name for case in group.cases}) == len(group.cases) > 0
    for case in group.cases:
        if isinstance(case, Case):
            contenders = ["ours", *case.peers, *case.extras]
            assert len(set(contenders)) == len(contenders) > 1


def test_gemm_cases_are_what_their_names_say():
    for case in (case for group in gemm.GROUPS for case in group.cases):
        size, _, layout = case.name.split()[-3:]
        *batch, m, n, k = map(int, size.split("x"))
        a, b, *_ = case.make_inputs("meta")
        assert (a.shape, b.shape) == ((*batch, m, k), (*batch, k, n))
        for operand, order in zip((a, b), layout):
            assert (operand if order == "n" else operand.mT).is_contiguous()
        assert case.work.amount * 1e12 == pytest.approx(2 * a.numel() * n)


SMALL = (32, 48, 256)
SMALL_CASES = [
    gemm.product_case((2, *SMALL), "bf16", "nt"),
    gemm.product_case(SMALL, "tf32", "nt", precision="tf32"),
    gemm.product_case(SMALL, "fp64", "nn"),
    gemm.product_case(SMALL, "int8", "nt"),
    gemm.rung_case(SMALL, "fp32", "tiled"),
    gemm.fp8_case(SMALL),
    gemm.bias_gelu_case(SMALL, "nt"),
    thin.dot_case(1000, "fp32"),
    thin.gram_case(300, 12, "fp64"),
    thin.bias_case((300, 24, 24), "short K"),
]


@pytest.mark.parametrize("case", SMALL_CASES, ids=lambda case: case.name)
def test_each_kind_of_gemm_case_agrees_with_its_reference(case):
    torch.manual_seed(0)
    result = CaseResult(case.name)
    with tc.simulate("sm_90"):
        measure.checked_calls(case, case.make_inputs("cpu"), result)
    assert result.failures == []
    assert any("gemm_" in launch for launch in result.launches)


def test_the_docs_match_the_recorded_results():
    assert report.main(["--check"]) == 0


def test_every_headline_has_results():
    """A renamed group, part or peer, or a run without torch.compile, must not drop a row."""
    groups = results.load_all(results.RESULTS)
    found = [figure.operation for figure in summary.figures(groups)]
    assert found == [headline.operation for headline in summary.HEADLINES]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert "first GEMM takes" in readme and "first attention takes" in readme


def test_the_float32_headline_was_split_on_tensor_cores():
    (group,) = (group for group in results.load_all(results.RESULTS) if group.name == "float32")
    for case in group.parts()["ordinary data"]:
        assert {"gemm_pack", "gemm_wgmma"} <= {launch.split()[0] for launch in case.launches}


def test_a_headline_leaves_out_the_cases_that_skipped_one_of_its_peers():
    both = timed("x", 1, "softmax", eager=4, **{"torch.compile": 2})
    group = replace(group_of(both, timed("y", 1, "softmax", eager=50)), name="rows")
    (figure,) = summary.figures([group])
    assert (figure.operation, figure.ratios) == ("Softmax", [pytest.approx(2)])


def test_a_new_group_is_listed_where_it_loses_to_another_library():
    cases = timed("x", 2, rival=1), timed("y", 1, rival=2), timed("z", 8, tuned=1)
    groups = [replace(group_of(*cases), name="new_host")]
    readme = "\n".join(summary.for_readme(groups, "page.md", "plot.svg"))
    assert "Of 2 cases timed against another library, 1 are slower" in readme
    assert "| [new_host](page.md#new_host) | rival | 1 of 2 | 0.50 |" in readme
    page = "\n".join(summary.for_page(groups, "plot.svg"))
    assert "| x | rival | 0.50 |" in page
    assert "| z | tuned | 8.00 us | 1.00 us |" in page


def test_the_report_follows_the_results(tmp_path):
    readme, page = tmp_path / "README.md", tmp_path / "docs" / "page.md"
    plot = page.with_suffix(".svg")
    page.parent.mkdir()
    for path in readme, page:
        path.write_text(f"Before\n{report.BEGIN}\n{report.END}\nAfter\n")
    write = ["--results", str(tmp_path / "results"), "--page", str(page)]
    check = [*write, "--check"]

    def record(*cases):
        group = replace(group_of(*cases), name="large")
        results.save(group, tmp_path / "results")
        assert results.load_all(tmp_path / "results") == [group]

    assert [report.main(check), report.main(write), report.main(check)] == [1, 0, 0]
    assert not plot.exists()

    record(timed("x", 2, cuBLAS=3), CaseResult("y", failures=["it broke"]))
    assert [report.main(check), report.main(write), report.main(check)] == [1, 0, 0]
    for text in readme.read_text(), page.read_text():
        assert text.startswith("Before\n")
        assert text.endswith("\nAfter\n")
        assert "| cuBLAS | 1 of 2 | 1.50 | 1.50 |" in text
        assert "ours on one A card," in text
    assert "| x | 2.00 us | 500 | 333 | 1.500 |" in page.read_text()
    assert "(docs/page.svg)" in readme.read_text()
    assert "1.50x cuBLAS" in plot.read_text()

    old = {path: path.read_text() for path in (readme, page, plot)}
    record(timed("x", 2, cuBLAS=4))
    for path, text in old.items():
        report.main(write)
        path.write_text(text)
        assert report.main(check) == 1

    other = replace(group_of(timed("z", 1, cuBLAS=3)), name="medium", environment={"gpu": "B"})
    results.save(other, tmp_path / "results")
    report.main(write)
    for row in "| cuBLAS | A card | 1 | 2.00 |", "| cuBLAS | B | 1 | 3.00 |":
        assert row in readme.read_text()
    usual, _, last = page.read_text().partition("### medium")
    assert "Recorded on A card" in usual and "another run" in usual and "Recorded on B" in last


def test_cases_are_listed_and_chosen_without_a_gpu():
    run = bench("ladder", "skinny", "--list", "-k", "naive", "-k", "65536")
    assert run.stdout.splitlines() == [
        "ladder: naive 4096x4096x4096 fp32 nn",
        "skinny: 256x256x65536 bf16 nt",
    ]


class _Crash:
    def __reduce__(self):
        return exec, ("import os; os._exit(1)",)


def test_a_crashed_worker_is_replaced():
    worker = Worker(timeout_seconds=600)
    with pytest.raises(WorkerLostError, match="crashed"):
        worker.call("outline", _Crash())
    assert "large" in worker.call("outline")
    worker.close()


@pytest.mark.gpu
def test_a_run_records_its_results(tmp_path):
    run = bench("skinny", "-k", "256x256x256", "--output", str(tmp_path), "--commit", "abc")
    assert run.returncode == 0, run.stdout + run.stderr
    (group,) = results.load_all(tmp_path)
    assert group.environment["gpu"] == tc.device_info().name
    assert group.environment["commit"] == "abc"
    assert [case.ratio is not None for case in group.cases] == [True]


def test_a_step_in_the_clock_favours_no_contender():
    # Equal contenders; the clock drops between their turns in the middle round.
    times = [1, 1, 1, 1, 1, 1.2, 1.2, 1.2, 1.2, 1.2]
    samples = list(zip(timing.turns("ab", 5), times))
    assert timing.medians(samples) == {"a": 1, "b": 1.2}
    result = timing.medians(timing.levelled(samples, 2))
    assert result["a"] == pytest.approx(result["b"])
    slower = [(key, seconds * (2 if key == "a" else 1)) for key, seconds in samples]
    result = timing.medians(timing.levelled(slower, 2))
    assert result["a"] == pytest.approx(2 * result["b"])
