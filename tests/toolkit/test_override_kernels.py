"""Operations with edited copies of our headers."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorcraft as tc
from tensorcraft.cli._main import main

pytestmark = pytest.mark.archs("sm_90")

PRODUCT = "sum += a * b;"


def forked(folder, header, old="", new=""):
    assert main(["fork", header, str(folder)]) == 0
    edit(folder / header, old, new)
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.fixture
def doubling(tmp_path):
    return forked(tmp_path / "mine", "gemm/naive.cuh", PRODUCT, "sum += 2 * a * b;")


def factor(put=np.asarray, rows=4):
    """What the naive GEMM makes of 1."""
    a, b = put(np.ones((rows, 8), "float32")), put(np.full((8, 4), 1 / 8, "float32"))
    (value,) = set(tc.gemm(a, b, version="naive").flatten().tolist())
    return value


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_nothing_is_stale_on_entering_or_leaving(backend, doubling, library):
    device = "cpu" if backend.simulated else "cuda"
    put = backend.put if library == "numpy" else lambda x: torch.tensor(x, device=device)

    def factors():  # enough calls for a shortcut, and enough sizes for a replay
        return {factor(put, rows) for rows in (4, 4, 4, 5, 6, 7)}

    assert factors() == {1}
    with tc.override_kernels(doubling):
        assert factors() == {2}
    assert factors() == {1}
    edit(doubling / "gemm/naive.cuh", "2 * a", "3 * a")
    with tc.override_kernels(doubling):
        assert factors() == {3}


def test_it_nests_with_itself_and_with_simulate(doubling, tmp_path):
    other = forked(tmp_path / "other", "gemm/tiled.cuh")
    with tc.override_kernels(doubling), tc.simulate():
        assert factor() == 2
        with tc.override_kernels(other):
            assert factor() == 2
    with tc.simulate(), tc.override_kernels(other):
        assert factor() == 1


def test_other_threads_keep_our_headers(doubling):
    seen = []
    with tc.override_kernels(doubling):
        thread = threading.Thread(target=tc.simulate()(lambda: seen.append(factor())))
        thread.start()
        thread.join()
    assert seen == [1]


def test_compare_and_tune_run_the_edited_header(backend, doubling, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORCRAFT_TUNING", str(tmp_path))
    a = backend.put(np.ones((32, 32), "float32"))

    def ours(a):
        return tc.gemm(a, a, version="naive")

    mine = tc.override_kernels(doubling)(ours)
    assert tc.compare(mine, ours, a, strict=False, seconds=0.01).max_error == 32
    edit(doubling / "gemm/naive.cuh", "2 * a * b", "a * b + 1")
    forked(doubling, "gemm/tiled.cuh")
    with tc.override_kernels(doubling):
        result = tc.tune(tc.gemm, a, a, candidates=["naive", "tiled"], progress=False, save=False)
    problems = {trial.version: trial.problem for trial in result.trials}
    assert "wrong" in (problems["naive"] or problems["tiled"])


def test_a_new_header_may_be_included_and_an_error_has_its_line(backend, tmp_path):
    folder = forked(tmp_path, "gemm/naive.cuh", "#pragma once", '#include "gemm/extra.cuh"')
    (folder / "gemm/extra.cuh").write_text("// größe\r\nint i = misspelt;\r\n", "utf-16")
    with tc.override_kernels(folder), pytest.raises(tc.CompileError, match=r"extra.cuh[:(]2\b"):
        factor(backend.put)


def test_the_simulator_refuses_a_header_that_it_replaces(tmp_path):
    folder = forked(tmp_path, "core/ptx/control.cuh")
    refused = pytest.raises(tc.CompileError, match=r"control\.cuh cannot be simulated")
    with tc.simulate(), tc.override_kernels(folder), refused:
        factor()


def test_a_folder_that_would_change_nothing(tmp_path):
    with (
        pytest.raises(NotADirectoryError, match="absent"),
        tc.override_kernels(tmp_path / "absent"),
    ):
        pass
    (tmp_path / "mma.cuh").write_text("")
    with pytest.raises(ValueError, match="need their subfolders"), tc.override_kernels(tmp_path):
        pass
    forked(tmp_path, "gemm/naive.cuh")
    with pytest.warns(UserWarning, match=r"mma\.cuh replaces none"), tc.override_kernels(tmp_path):
        pass


def test_fork_and_show(doubling, capsys):
    assert main(["fork", "gemm/naive.cuh", str(doubling)]) == 1
    assert "may hold your edits" in capsys.readouterr().err
    for wrong in "mma.cuh", "../gemm/mma.cuh":
        assert main(["fork", wrong, str(doubling)]) == 1
        assert "gemm/mma.cuh" in capsys.readouterr().err.partition("use one of")[2]
    assert PRODUCT in Path(tc.get_include(), "gemm/naive.cuh").read_text()
    call = ["gemm", "f32:4x4", "f32:4x4", "version=naive", "--source"]
    assert main(["show", *call, "--kernels", str(doubling)]) == 0
    assert "sum += 2 * a * b;" in capsys.readouterr().out
