"""Compiled kernels outlive a process, and nothing stale or damaged is ever run."""

import os
import shutil

import pytest
from support.backend import HAS_GPU
from support.processes import ROOT, finish, run_python, start_python

SCRIPT = """import numpy as np, tensorcraft as tc
x = np.ones((4, 4), np.float32)
with tc.trace() as launches:
    y = tc.gemm(x, x, version="naive")
print(y[0, 0], launches[0].compiled)
"""
WHERE = {} if HAS_GPU else {"TENSORCRAFT_SIMULATE": "sm_90"}


def product(root, cache, **variables):
    return run_python(SCRIPT, root, CUPY_CACHE_DIR=cache, **WHERE, **variables)


def test_a_moved_install_reuses_the_cache_and_an_edited_header_does_not(tmp_path):
    cache, moved = tmp_path / "cache with späces", tmp_path / "moved"
    for folder in "tensorcraft", "kernels", "templates":
        shutil.copytree(ROOT / folder, moved / folder)
    assert product(ROOT, cache).stdout == "4.0 True\n"
    assert product(moved, cache).stdout == "4.0 False\n"

    header = moved / "kernels/gemm/naive.cuh"
    before = header.stat()
    text = header.read_text().replace(
        "Sum sum = 0;", "Sum sum = 1;  // \N{GREEK SMALL LETTER ALPHA}"
    )
    header.write_text(text, encoding="utf-8")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert product(moved, cache, **ascii_only).stdout == "5.0 True\n"

    header.write_text(text.replace("Sum sum = 1;", "Sum sum = oops;"), encoding="utf-8")
    line = text[: text.index("Sum sum = 1;")].count("\n") + 1
    with pytest.raises(AssertionError, match=rf"(?s)CompileError.*gemm/naive.cuh[:(]{line}\b"):
        product(moved, cache)


@pytest.mark.gpu
def test_processes_race_for_an_entry_and_rebuild_a_damaged_one(tmp_path):
    racers = [start_python(SCRIPT, CUPY_CACHE_DIR=tmp_path) for _ in range(8)]
    assert all(finish(racer).stdout.startswith("4.0") for racer in racers)
    for entry in tmp_path.rglob("*.cubin"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert product(ROOT, tmp_path).stdout == "4.0 True\n"


def test_a_cache_that_cannot_be_made_costs_one_warning(tmp_path):
    (tmp_path / "file").touch()
    done = product(ROOT, tmp_path / "file/cache")
    assert done.stdout == "4.0 True\n"
    assert done.stderr.count("cannot write to the kernel cache") == 1
