"""Runs the example of docs/changing-sizes.md."""

import re

import pytest
from support.processes import ROOT


@pytest.mark.archs("sm_90")
def test_the_page_runs(backend, capsys):
    page = (ROOT / "docs" / "changing-sizes.md").read_text(encoding="utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert capsys.readouterr().out == "compiled: 0\n"
