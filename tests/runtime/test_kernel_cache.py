"""Compiled kernels outlive a process, and nothing stale or damaged is ever run."""

import os
import shutil

import pytest
from support.backend import HAS_GPU
from support.processes import (
    ASCII_LOCALE,
    ROOT,
    SMALL_FILES,
    UNPRIVILEGED,
    finish,
    run_python,
    start_python,
)

SCRIPT = """import numpy as np, tensorcraft as tc
x = np.ones((4, 4), np.float32)
with tc.trace() as launches:
    y = tc.gemm(x, x, version="naive")
print(y[0, 0], launches[0].compiled)
"""
WHERE = {} if HAS_GPU else {"TENSORCRAFT_SIMULATE": "sm_90"}


def product(root, cache, before="", **variables):
    return run_python(before + SCRIPT, root, CUPY_CACHE_DIR=cache, **WHERE, **variables)


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled")
    product(ROOT, folder)
    return folder


@pytest.fixture
def warm(filled, tmp_path):
    """A cache that holds all that SCRIPT needs."""
    return shutil.copytree(filled, tmp_path / "warm cäche")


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
    assert product(moved, cache, **ASCII_LOCALE).stdout == "5.0 True\n"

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


@pytest.mark.parametrize("before", ["", "import cupy\n"], ids=["alone", "after CuPy"])
def test_a_warm_read_only_cache_is_read(warm, before):
    for folder in warm, warm / "tensorcraft":
        folder.chmod(0o555)
    check = f"import os; assert not os.access({str(warm)!r}, os.W_OK, effective_ids=True)\n"
    done = product(ROOT, warm, UNPRIVILEGED + check + before)
    assert done.stdout == "4.0 False\n"
    assert "kernel cache" not in done.stderr


def test_a_folder_of_another_user_costs_one_warning(warm, tmp_path):
    (warm / "tensorcraft").chmod(0o555)
    scratch, held = tmp_path / "scratch", files_in(warm)
    scratch.mkdir()
    script = """import numpy as np, tensorcraft as tc
out = np.zeros(1, "int32")
with tc.trace() as launches:
    for value in 1, 2, 1:
        tc.Kernel("__global__ void f(int* x) { *x = {{ N }}; }", "f", N=value)(1, 1, (out,))
        print(out[0], launches[-1].compiled)
"""
    variables = {"CUPY_CACHE_DIR": warm, "TMPDIR": scratch, "PYTHONWARNINGS": "always", **WHERE}
    done = run_python(UNPRIVILEGED + script, **variables)
    assert done.stdout == "1 True\n2 True\n1 False\n"
    assert done.stderr.count("cannot write to the kernel cache") == 1
    assert (files_in(warm), files_in(scratch)) == (held, set())


def test_a_write_that_fails_partway_leaves_nothing(tmp_path):
    script = 'import tensorcraft as tc; tc.Kernel("__global__ void f() {}", "f").compile("sm_80")'
    done = run_python(SMALL_FILES + script, CUPY_CACHE_DIR=tmp_path)
    assert done.stderr.count("cannot write to the kernel cache") == 1
    assert not files_in(tmp_path)


def test_whoever_shares_the_folder_can_read_its_entries(tmp_path):
    script = 'import tensorcraft as tc; tc.Kernel("__global__ void f() {}", "f").compile("sm_80")'
    run_python(f"import os; os.umask(0o022); {script}", CUPY_CACHE_DIR=tmp_path)
    assert [entry.stat().st_mode & 0o777 for entry in files_in(tmp_path)] == [0o644]


def test_paths_need_not_fit_the_locale(warm, tmp_path):
    folder = tmp_path / "données"
    folder.mkdir()
    source = '#include "größe.h"\n__global__ void f(int* x) { *x = {{ N }} + kSize; }'
    (folder / "noyau.cu").write_text(source, "utf-8")
    (folder / "größe.h").write_text("constexpr int kSize = 40;")
    script = """import os, numpy as np, tensorcraft as tc
out, kernel = np.zeros(1, "int32"), tc.Kernel(os.environ["SOURCE"], "f", N=2)
kernel(1, 1, (out,))
print(out[0])
folder = os.fsencode(os.path.dirname(os.environ["SOURCE"])).decode()  # as a literal would be
tc.Kernel(f"{folder}/noyau.cu", "f", include_dirs=folder, N=2).compile("sm_80")
kernel.compile("sm_80")
for arch in None, "sm_80":
    try:
        kernel.with_values(N="oops").compile(arch)
    except tc.CompileError as error:
        print("donn\\xe9es/noyau.cu is: __global__" in str(error))
"""
    variables = {"CUPY_CACHE_DIR": warm, "SOURCE": folder / "noyau.cu", **ASCII_LOCALE, **WHERE}
    assert run_python(script, **variables).stdout == "42\nTrue\nTrue\n"
    assert product(ROOT, warm, "import cupy\n", **ASCII_LOCALE).stdout == "4.0 False\n"
