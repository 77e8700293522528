"""Runs scripts in fresh interpreters."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

# Lines to start a script with. Permissions bind root only once it has given up its capabilities.
UNPRIVILEGED = """import ctypes
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24)) == 0
"""
# A write fails partway, as on a full disk.
SMALL_FILES = """import resource, sys
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


def start_python(script, root=ROOT, **variables):
    environment = {
        **os.environ,
        "PYTHONPATH": str(root),
        **{k: str(v) for k, v in variables.items()},
    }
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env=environment,
        cwd=root,
        text=True,
        errors="replace",
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def finish(process):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    return subprocess.CompletedProcess(process.args, 0, stdout, stderr)


def run_python(script, root=ROOT, **variables):
    return finish(start_python(script, root, **variables))
