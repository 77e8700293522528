"""Finds the source lines of addresses in a watched kernel's code, from its debug information."""

import re
import shutil
import tempfile
from collections.abc import Iterable
from typing import NamedTuple

from ...jit._render import KERNELS
from ._compiler import COMPILER_FOLDER, run_tool, scratch_folder
from ._scheduler import SOURCES, Traffic

_CODE_FILE = "<code>"  # what the scheduler calls the file of a line that is an address
_ADDRESS = re.compile(rf"{_CODE_FILE}:(\d+)")
_TOOLS = ("addr2line", "llvm-addr2line")


class _Line(NamedTuple):
    file: str
    line: int


def with_lines(text: str, library: bytes) -> str:
    """A report, with a line in place of each address."""
    lines = _find_lines(map(int, _ADDRESS.findall(text)), library)
    return _ADDRESS.sub(lambda match: "{}:{}".format(*lines[int(match[1])]), text)


def traffic_with_lines(traffic: list[Traffic], library: bytes) -> list[Traffic]:
    lines = _find_lines((x.line for x in traffic if x.file == _CODE_FILE), library)
    return [x._replace(**lines[x.line]._asdict()) if x.file == _CODE_FILE else x for x in traffic]


def _find_lines(addresses: Iterable[int], library: bytes) -> dict[int, _Line]:
    lines = {address: _Line("a line that needs addr2line", address) for address in addresses}
    tool = next(filter(None, map(shutil.which, _TOOLS)), None)
    if not lines or tool is None:
        return lines
    with tempfile.NamedTemporaryFile(prefix="tensorcraft-", dir=scratch_folder()) as file:
        file.write(library)
        file.flush()
        answer = run_tool([tool, "-a", "-i", "-e", file.name], "\n".join(map(hex, lines)) + "\n")
    # Each address is followed by its line, and then by those of the calls that it was inlined at.
    for address, text in re.findall(r"(?m)^(0x\w+)\n((?:(?!0x\w+$).*\n)*)", answer.stdout):
        calls = [
            _Line(name.removeprefix(f"{COMPILER_FOLDER}/").removeprefix("./"), int(number))
            for name, number in re.findall(r"(?m)^(.*):(\d+)(?: \(.*\))?$", text)
        ]
        if calls:
            lines[int(address, 16)] = next((x for x in calls if not _is_helper(x.file)), calls[0])
    return lines


def _is_helper(name: str) -> bool:
    """Whether a header stands in for CUDA, or has the parts that all our kernels share."""
    return not name.startswith("/") and (
        (SOURCES / name).is_file()
        or (name.startswith(("core/", "compat/")) and (KERNELS / name).is_file())
    )
