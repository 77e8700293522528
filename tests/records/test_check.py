"""`tensorcraft check`."""

import dataclasses
import re
import shutil

import pytest
from record_samples import FIRST, SAMPLES
from support.backend import HAS_GPU
from support.processes import ROOT, start_python

import tensorcraft as tc
from tensorcraft.cli import _check
from tensorcraft.cli._main import main

pytestmark = [] if HAS_GPU else pytest.mark.archs("sm_90")


def check_in_a_process(root, *names):
    script = (
        "import sys\n"
        "sys.modules['torch'] = sys.modules['scipy'] = None\n"
        "from tensorcraft.cli._main import main\n"
        f"sys.exit(main(['check', *{names}]))"
    )
    process = start_python(script, root, TENSORCRAFT_SIMULATE="" if HAS_GPU else "sm_90")
    report, progress = process.communicate(timeout=600)
    assert "Traceback" not in progress, progress
    return process.returncode, report, progress


def with_a_changed_header(root, header, old, new):
    for folder in "tensorcraft", "kernels", "templates":
        shutil.copytree(ROOT / folder, root / folder)
    path = root / "kernels" / header
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return root


def test_it_needs_neither_pytorch_nor_scipy():
    status, report, progress = check_in_a_process(ROOT, "sparse_analysis", "Kernel")
    assert status == 0, report
    assert "2/2 passed   spmv, SparseMatrix: float32" in progress
    assert all(word in report for word in (tc.__version__, "NVIDIA driver", "NVRTC", "2 passed"))
    assert ("and no GPU" in report) == (not HAS_GPU)


@pytest.mark.gpu
def test_every_sample_passes():
    status, report, _ = check_in_a_process(ROOT)
    assert status == 0, report
    passed, refused = map(int, re.search(r"(\d+) passed, (\d+) refused", report).groups())
    assert passed + refused == sum(map(len, SAMPLES.values()))


def test_a_wrong_kernel_is_reported(tmp_path):
    root = with_a_changed_header(tmp_path, "gemm/narrow.cuh", "narrow >= 8", "narrow > 8")
    status, report, _ = check_in_a_process(root, "unpack")
    assert status == 1
    assert "2 passed, 0 refused, 1 failed" in report
    failure = report[report.index("FAILED  unpack: int4") :]
    assert "call     unpack(uint8:33x66, 'int4')" in failure
    assert "kernel   unpack_int4, grid (9, 1, 1)" in failure
    assert re.search(r"the worst, at \(\d+, \d+\), is 8.0 and should be -8.0", failure)


def test_a_kernel_that_does_not_compile_is_reported(tmp_path):
    root = with_a_changed_header(tmp_path, "gemm/narrow.cuh", "narrow >= 8", "misspelt >= 8")
    status, report, _ = check_in_a_process(root, "unpack", "Kernel")
    assert status == 1
    assert all(x in report for x in ("CompileError", "misspelt", "1 passed, 0 refused, 3 failed"))


def raising(error):
    def function(*args, **options):
        raise error

    return dataclasses.replace(FIRST["softmax"], title=type(error).__name__, function=function)


def test_it_goes_on_after_an_error(backend, monkeypatch, capsys):
    wrong = dataclasses.replace(FIRST["softmax"], reference=SAMPLES["log_softmax"][0].reference)
    samples = [raising(KeyError("lost")), raising(tc.ConfigError("old")), wrong, FIRST["softmax"]]
    monkeypatch.setattr(_check, "_samples_of", lambda names: samples)
    assert main(["check"]) == 1
    report = capsys.readouterr().out
    assert "refused  ConfigError: float16: old" in report
    assert "problem  KeyError: 'lost'" in report
    assert "version block, RowConfig(" in report
    assert "1 passed, 1 refused, 2 failed" in report


def test_an_interrupted_check_does_not_pass(backend, monkeypatch, capsys):
    samples = [FIRST["softmax"], raising(KeyboardInterrupt())]
    monkeypatch.setattr(_check, "_samples_of", lambda names: samples)
    assert main(["check"]) == 1
    assert "0 failed, 2 not run" in capsys.readouterr().out


def test_an_unknown_operation_is_refused(capsys):
    assert main(["check", "sofmax"]) == 1
    assert re.search("no operation 'sofmax'; use any of .* softmax", capsys.readouterr().err)
