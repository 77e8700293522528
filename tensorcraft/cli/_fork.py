"""Copy one of TensorCraft's headers into a folder, to edit and run under tc.override_kernels."""

import argparse
import difflib
from pathlib import Path

from ..jit._overrides import our_headers
from ..jit._render import KERNELS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("header", help="such as gemm/mma.cuh")
    parser.add_argument("folder", type=Path, help="it is made if it does not exist")


def run(options: argparse.Namespace) -> int:
    header, known = options.header, our_headers()
    if header not in known:
        alike = [name for name in known if Path(name).stem == Path(header).stem]
        alike = alike or difflib.get_close_matches(header, known)
        raise ValueError(f"there is no header {header}; use one of {', '.join(alike or known)}")
    target = options.folder.expanduser() / header
    if target.exists():
        raise FileExistsError(f"{target} exists, and may hold your edits; remove it first")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes((KERNELS / header).read_bytes())
    print(f"Edit {target}, and run it inside `with tc.override_kernels({str(options.folder)!r}):`")
    return 0
