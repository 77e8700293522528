"""Compiling for the host, the cache, and use from several threads and processes."""

import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tensorcraft.jit._errors import CompileError
from tensorcraft.runtime._errors import SetupError
from tensorcraft.runtime._simulator._compiler import find_compiler
from tensorcraft.runtime._simulator._scheduler import scheduler_library

from .harness import Call, kernel

TESTS = Path(__file__).parent.parent


def run_statement(statement, blocks=1):
    spec = kernel("broken/statement", statement=statement)
    return Call(spec, [], [np.zeros(1, np.int32)], blocks=blocks).simulate()[0].item()


def test_compile_error_names_the_line():
    with pytest.raises(CompileError, match=r"statement\.cu\.j2:1:.*misspelt") as caught:
        run_statement("*out = misspelt;")
    assert "misspelt" in caught.value.log


def test_extern_shared_names_the_way_out():
    with pytest.raises(CompileError, match="shared_storage"):
        run_statement("extern __shared__ int words[]; *out = words[0];")


@pytest.mark.parametrize(("variable", "text"), [("PATH", "none of g"), ("CXX", "does not run")])
def test_missing_compiler(monkeypatch, tmp_path, variable, text):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(SetupError, match=f"{text}.*install g"):
        run_statement("*out = 404;")


def test_threads_and_large_grids():
    sizes = [70_000, *range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda blocks: run_statement("atomicAdd(out, 1);", blocks), sizes)
    assert list(counts) == [32 * size for size in sizes]


def test_processes_race_for_one_entry_and_mend_it(tmp_path):
    # Eight builds of the scheduler would be slow, and would take the same path as a kernel's.
    cache, built = tmp_path / "tensorcraft", scheduler_library().path
    cache.mkdir()
    shutil.copy(built, cache)
    path = os.pathsep.join([str(TESTS), str(TESTS.parent)])
    environment = os.environ | {"CUPY_CACHE_DIR": str(tmp_path), "PYTHONPATH": path}

    def race(count):
        command = [sys.executable, "-m", "simulator.race", str(count)]
        output = subprocess.check_output(command, env=environment, text=True, timeout=300)
        assert output.split() == ["42"] * count

    race(8)
    (entry,) = (file for file in cache.iterdir() if file.name != built.name)
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    race(1)
    assert entry.stat().st_size == size


def test_key_covers_compiler_flags_and_dependencies(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    compiler, source = find_compiler(), "int x = 1;"
    monkeypatch.setenv("CXX", shlex.join([*compiler.command, "-DOTHER"]))
    builds = [
        (compiler, "-O0", "a"),
        (compiler, "-O1", "a"),
        (compiler, "-O0", "b"),
        (find_compiler(), "-O0", "a"),
        (compiler, "-O0", "a"),
    ]
    built = [c.build("x", source, [flag], depends_on).is_new for c, flag, depends_on in builds]
    assert built == [True, True, True, True, False]
