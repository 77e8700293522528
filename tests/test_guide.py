"""Follows docs/adding-an-operation.md in a copy of the package."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.backend import HAS_GPU
from support.processes import ROOT, run_python

import tensorcraft as tc

PAGE = (ROOT / "docs" / "adding-an-operation.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", PAGE, re.DOTALL))
EXPORTS = "tensorcraft/__init__.py"

IN_PYTORCH = """
import torch
import tensorcraft as tc

assert {"ScanConfig", "running_sum"} <= set(tc.__all__)
device = "cpu" if tc.device_info().simulated else "cuda"
x, grad = torch.randn(2, 9, 131, dtype=torch.float64, device=device)
x.requires_grad_()
want = x.cumsum(1)
function = lambda x: tc.running_sum(x, config=tc.ScanConfig(warps=4))
for each in function, torch.compile(function, fullgraph=True, backend="aot_eager"):
    got = each(x)
    torch.testing.assert_close(got, want)
    gradients = (torch.autograd.grad(y, x, grad, retain_graph=True) for y in (got, want))
    torch.testing.assert_close(*gradients)
"""
TUNING = """
import numpy as np
import tensorcraft as tc

x = np.ones((2, 5), np.float32)
result = tc.tune(tc.running_sum, x, candidates={"warps": [1, 8, 64]}, progress=False)
trials = {trial.fields["warps"]: trial for trial in result.trials}
assert all(trials[warps].seconds for warps in (1, 4, 8)), result
assert "at most 32" in trials[64].problem
with tc.trace() as launches:
    tc.running_sum(x)
assert launches[0].config == result.best.config
assert len(tc.tune(tc.running_sum, x, progress=False).trials) > 2
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for folder in "tensorcraft", "kernels", "templates":
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name, text in FILES.items():
        path = root / name
        if name == EXPORTS:
            text = path.read_text().replace("from .ops.", f"{text}from .ops.", 1)
        else:
            assert not path.exists()
            path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return root


def run_in(project, script):
    settings = {"TENSORCRAFT_SIMULATE": "" if HAS_GPU else "sm_90"}
    return run_python(script, project, TENSORCRAFT_TUNING=project / "tuning", **settings).stdout


def test_it_touches_one_folder_one_header_one_template_and_one_line():
    others = [name for name in FILES if not name.startswith("tensorcraft/ops/_scan/")]
    assert [name.split("/")[0] for name in others] == ["kernels", "templates", "tensorcraft"]
    assert FILES[EXPORTS].count("\n") == 1


def test_type_checkers_see_every_public_name():
    nodes = ast.walk(ast.parse((ROOT / EXPORTS).read_text()))
    exported = [x.name for x in nodes if isinstance(x, ast.alias) and x.asname == x.name]
    assert sorted(exported) == tc.__all__


def test_the_opening_example_prints_what_it_says(project):
    script = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    promised = re.findall(r"# (\[.*\])", script)
    assert len(promised) == 2
    assert run_in(project, script).splitlines()[:2] == promised


def test_autograd_and_torch_compile(project):
    run_in(project, IN_PYTORCH)


def test_tuning(project):
    run_in(project, TUNING)


def test_tensorcraft_check(project):
    script = "from tensorcraft.cli._main import main\nexit(main(['check', 'running_sum']))"
    assert "5 passed, 0 refused, 0 failed" in run_in(project, script)


def test_it_passes_the_linters(project):
    (header,) = (project / name for name in FILES if name.endswith(".cuh"))
    formatter = Path(sys.executable).with_name("clang-format")
    if not formatter.exists():
        pytest.skip("needs the linters of the dev extra")
    style = f"--style=file:{ROOT / '.clang-format'}"
    subprocess.run([formatter, style, "--dry-run", "-Werror", header], check=True)
    options = ["--config", ROOT / "pyproject.toml", "--no-cache", "tensorcraft/ops/_scan"]
    for command in ["check"], ["format", "--check"]:
        subprocess.run([sys.executable, "-m", "ruff", *command, *options], cwd=project, check=True)
