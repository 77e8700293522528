"""The tuning file, and how plans follow it."""

import json
import shutil
import warnings
from pathlib import Path

import pytest
from support.planning import blank, plan_of, planning
from support.processes import SMALL_FILES, finish, run_python, start_python

import tensorcraft as tc
from tensorcraft.runtime._tuning_file import TuningFile
from tensorcraft.tuning._save import save

# Users ship such files, so this one must never be edited to make a test pass.
FORMAT_1 = Path(__file__).parent / "format-1.json"
GPU = "CPU simulator of sm_90"
ENTRY = {"version": "naive", "config": {}}

A, B = blank((256, 512), "float16"), blank((384, 512), "float16")
Q, X, WEIGHT = (blank(n, "float16") for n in ((2, 4, 256, 64), (2, 8, 16, 16), (8, 8, 3, 3)))
CALLS = {
    "gemm": lambda: tc.linear(A, B, B[0, :384], activation="gelu"),
    "attention": lambda: tc.attention(Q, Q, Q, causal=True),
    "conv2d": lambda: tc.conv2d(X, WEIGHT, padding=1),
}


def planned(call, arch="sm_90"):
    launch = next(x for x in plan_of(arch, call).launches if x.version)
    fields = vars(launch.config) if launch.config else {}
    return {"version": launch.version, "config": {k: v for k, v in fields.items() if v is not None}}


@pytest.fixture
def file(folder):
    folder.mkdir()
    return TuningFile(str(folder), GPU)


def test_format_1_opens_whole(file):
    untuned = {name: planned(call) for name, call in CALLS.items()}
    on_older_gpu = planned(CALLS["gemm"], "sm_80")
    shutil.copy(FORMAT_1, file.path)
    winners = json.loads(FORMAT_1.read_text())["winners"]
    entries = {key.split()[0]: entry for key, entry in winners.items()}
    assert entries.keys() == {*CALLS, "kernel"}
    for name, call in CALLS.items():
        stored = {key: entries[name][key] for key in ENTRY}
        if name == "attention":  # the fields that are newer than the file stay off
            stored["config"] |= {"column_warps": 1, "decodes_apart": False}
        assert planned(call) == stored != untuned[name]
    assert planned(CALLS["gemm"], "sm_80") == on_older_gpu

    kernel = tc.Kernel("__global__ void fill(__half* x, int n) {}", "fill", TILE=16)
    with tc.simulate("sm_90"):
        assert kernel.tuned(A, 5).values == {"TILE": 32}


def test_a_winner_serves_its_own_size_among_many(file):
    shutil.copy(FORMAT_1, file.path)
    tuned = plan_of("sm_90", CALLS["gemm"])
    with planning("sm_90") as plans:
        for rows in 10, 20, 250, 256, 100:
            tc.linear(A[:rows], B, B[0, :384], activation="gelu")
    configs = [plan.launches[0].config for plan in plans]
    assert plans[3] == tuned and configs.count(configs[3]) == 1


def test_the_variable_may_name_a_file_and_takes_effect_at_once(monkeypatch):
    def tile():
        with tc.trace() as launches:
            CALLS["conv2d"]()
        return launches[-1].config

    with tc.simulate("sm_90"):
        untuned = tile()
        monkeypatch.setenv("TENSORCRAFT_TUNING", str(FORMAT_1))
        assert tile() != untuned


@pytest.mark.parametrize(
    "stale",
    [
        {"version": "retired"},
        {"version": None},
        {"config": {"retired": 1}},
        {"config": {"block_m": 7}},
        {"config": {"block_m": "large"}},
    ],
    ids=str,
)
def test_a_stale_entry_falls_back_to_the_cost_model(file, stale):
    untuned = planned(CALLS["gemm"])
    document = json.loads(FORMAT_1.read_text())
    for entry in document["winners"].values():
        entry.update(stale)
    file.path.write_text(json.dumps(document))
    assert planned(CALLS["gemm"]) == untuned


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (FORMAT_1.read_bytes()[:200], "damaged"),
        (b"", "damaged"),
        (b"\xff\xfe\xfd", "damaged"),
        (b"[]", "no format number"),
        (b'{"format": 1, "winners": []}', "damaged"),
        (b'{"format": 2}', "newer TensorCraft"),
        (b'{"format": 1, "gpu": "Another", "winners": {}}', "is for 'Another'"),
    ],
    ids=["cut", "empty", "binary", "list", "winners", "newer", "other"],
)
def test_an_unusable_file_warns_once_and_is_kept(file, contents, message):
    untuned = planned(CALLS["gemm"])
    file.path.write_bytes(contents)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert planned(CALLS["gemm"]) == planned(CALLS["gemm"]) == untuned
        assert not save(file, "key", ENTRY)
    assert [message in str(warning.message) for warning in caught] == [True]
    assert file.path.read_bytes() == contents


def edit_gemm_entry(file, edit):
    """Writes format-1.json with `edit(entry)` for its product's entry, and returns that key."""
    document = json.loads(FORMAT_1.read_text())
    key = next(key for key in document["winners"] if key.startswith("gemm"))
    document["winners"][key] = edit(document["winners"][key])
    file.path.write_text(json.dumps(document))
    return key


@pytest.mark.parametrize(
    "entry", [None, "mma", {"version": "mma"}, {"config": {}}, ENTRY | {"version": 3}], ids=str
)
def test_a_malformed_entry_warns_once_and_the_rest_are_used(file, entry):
    untuned = planned(CALLS["gemm"])
    key = edit_gemm_entry(file, lambda _: entry)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert planned(CALLS["gemm"]) == planned(CALLS["gemm"]) == untuned
        assert planned(CALLS["conv2d"]) == ENTRY
        assert save(file, "key", ENTRY)
    assert [key in str(warning.message) for warning in caught] == [True]
    assert json.loads(file.path.read_text())["winners"][key] == entry


def test_each_unusable_entry_has_a_warning_of_its_own(file, folder):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for key in "first", "second", "first":
            TuningFile(str(folder), GPU).warn_unusable(key, "too wide")
    for warning, key in zip(caught, ("first", "second"), strict=True):
        assert all(part in str(warning.message) for part in (key, str(file.path), "too wide"))


def test_a_whole_number_may_be_written_as_a_float(file):
    shutil.copy(FORMAT_1, file.path)
    tuned = planned(CALLS["gemm"])
    edit_gemm_entry(file, lambda entry: entry | {"config": entry["config"] | {"block_m": 64.0}})
    assert repr(planned(CALLS["gemm"])) == repr(tuned)


@pytest.mark.parametrize("name", ["x.JSON", "données.json"])
def test_a_files_name_may_have_any_letters(name, tmp_path, monkeypatch):
    assert planned(CALLS["conv2d"]) != ENTRY
    monkeypatch.setenv("TENSORCRAFT_TUNING", str(shutil.copy(FORMAT_1, tmp_path / name)))
    assert planned(CALLS["conv2d"]) == ENTRY


def test_a_save_that_fails_partway_leaves_the_old_file(file, folder):
    shutil.copy(FORMAT_1, file.path)
    script = f"""
from tensorcraft.runtime._tuning_file import TuningFile
from tensorcraft.tuning._save import save
assert not save(TuningFile({str(folder)!r}, {GPU!r}), "key", {ENTRY!r})
"""
    assert "cannot write the tuning file" in run_python(SMALL_FILES + script).stderr
    assert file.path.read_bytes() == FORMAT_1.read_bytes()
    assert [path for path in folder.iterdir() if path.suffix != ".lock"] == [file.path]


def test_saving_keeps_what_it_does_not_know(file):
    document = {**json.loads(FORMAT_1.read_text()), "note": "shipped"}
    file.path.write_text(json.dumps(document))
    assert save(file, "key", ENTRY)
    document["winners"]["key"] = ENTRY
    assert json.loads(file.path.read_text()) == document


def test_a_place_that_cannot_be_written_warns(tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot write the tuning file"):
        assert not save(TuningFile(str(tmp_path / "file" / "folder"), GPU), "key", ENTRY)


def test_concurrent_writers_lose_nothing(folder):
    script = f"""
import os, warnings
from tensorcraft.runtime._tuning_file import TuningFile
from tensorcraft.tuning._save import save
warnings.simplefilter("error")
file = TuningFile({str(folder)!r}, {GPU!r})
for i in range(25):
    assert save(file, f"{{os.getpid()}} {{i}}", {ENTRY!r}) and file.read()
"""
    for process in [start_python(script) for _ in range(4)]:
        finish(process)
    assert len(TuningFile(str(folder), GPU).winners) == 100
