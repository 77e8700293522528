"""Imports run one way."""

import ast
import importlib.util

import pytest
from support.processes import ROOT

TOP = "the top level"
# A part may import those of a lower rank.
RANKS = {
    "jit": 0,
    "runtime": 1,
    "core": 2,
    "memory": 2,
    "_moved": 2,
    "ops": 3,
    "kernel": 3,
    "tuning": 4,
    "torch": 4,
    TOP: 5,
    "cli": 6,
    "__main__": 7,
}
FILES = sorted((ROOT / "tensorcraft").rglob("*.py"))


def part_of(module):
    name = (*module.split("."), "")[1]
    return name if name in RANKS else TOP


def upward_imports(module, text):
    """`module` is named as its file is, so a package's own ends in __init__."""
    own, package = part_of(module), module.rpartition(".")[0]
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            targets = [f"{base}.{alias.name}" for alias in node.names]
        else:
            targets = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for target in targets:
            part = part_of(target)
            if target.split(".")[0] == "tensorcraft" and part != own and RANKS[part] >= RANKS[own]:
                yield f"{module}, line {node.lineno}, imports {target}"


def test_every_part_has_a_rank():
    parts = {path.relative_to(ROOT).with_suffix("").parts[1] for path in FILES}
    assert parts - {"__init__"} == RANKS.keys() - {TOP}


def test_imports_run_one_way():
    found = []
    for path in FILES:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        found += upward_imports(module, path.read_text(encoding="utf-8"))
    assert not found


@pytest.mark.parametrize(
    "line",
    [
        "import tensorcraft as tc",
        "from ... import gemm",
        "from ... import kernel",
        "def late():\n    from ...tuning._tune import tune",
    ],
)
def test_an_upward_import_is_found(line):
    assert list(upward_imports("tensorcraft.ops._rows._softmax", line))
