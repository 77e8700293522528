"""Reads C++ as people save it, and finds the few things that only its text can tell."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

_COMMENT_OR_LITERAL = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?\*/|(?<=R)"(?P<mark>[^\s()\\"]*)\(.*?\)(?P=mark)"|"""
    r""""(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])*'""",
    re.DOTALL,
)
_TYPE_WORDS = {"int", "long", "short", "char", "float", "double", "const", "__restrict__"}


def read_text(path: Path) -> str:
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return tidy(data.decode("utf-16"))
    try:
        return tidy(data.decode())
    except UnicodeDecodeError:
        # Some older code page. Only comments and messages can depend on which.
        return tidy(data.decode("cp1252", errors="replace"))


def tidy(text: str) -> str:
    """Without byte-order marks, with Unix line ends, and with the web's no-break spaces plain."""
    return re.sub(r"\r+\n|\r", "\n", text.replace("\ufeff", "")).replace("\xa0", " ")


def without_comments(text: str) -> str:
    """Blanks comments and the insides of literals. Everything else keeps its position."""

    def blank(match: re.Match[str]) -> str:
        spaces = re.sub(r"[^\n]", " ", match[0])
        return spaces if match[0][0] == "/" else f"{match[0][0]}{spaces[2:]}{match[0][0]}"

    return _COMMENT_OR_LITERAL.sub(blank, text)


@dataclass(frozen=True)
class Declaration:
    """A __global__ function, as written."""

    name: str
    template: str  # such as "template <int kTile>", or empty
    launch_bounds: str  # the arguments of that attribute, or empty
    cluster_dims: str
    parameters: tuple[str, ...]


def find_kernels(source: str) -> list[Declaration]:
    """Misses those that macros declare. Types come from the compiler, so that only costs names."""
    code = re.sub(r"(?m)^[ \t]*#(?:\\\n|[^\n])*", "", without_comments(source))
    found = []
    for head in re.findall(r"([^;{}]*)\{", code):
        if not re.search(r"\b__global__\b", head):
            continue
        template = re.search(r"\btemplate\s*<", head)
        end = _closing(head, template.end(), "<", ">") + 1 if template else 0
        calls = {}
        position = end
        while call := re.compile(r"(\w+)\s*(?:<[^()]*>\s*)?\(").search(head, position):
            position = _closing(head, call.end(), "(", ")")
            calls[call[1]] = head[call.end() : position]
        if calls:
            name = list(calls)[-1]
            found.append(
                Declaration(
                    name,
                    head[template.start() : end] if template else "",
                    calls.get("__launch_bounds__", ""),
                    calls.get("__cluster_dims__", ""),
                    _split_parameters(calls[name]),
                )
            )
    return found


def parameter_name(declaration: str) -> str | None:
    words: list[str] = re.findall(r"\w+", re.sub(r"\[.*?\]|<.*>|\w+::", "", declaration))
    return words[-1] if len(words) > 1 and words[-1] not in _TYPE_WORDS else None


def _closing(text: str, start: int, opener: str, closer: str) -> int:
    depth = 1
    for position in range(start, len(text)):
        depth += (text[position] == opener) - (text[position] == closer)
        if depth == 0:
            return position
    return len(text)


def _split_parameters(text: str) -> tuple[str, ...]:
    parts, depth = [""], 0
    for character in text:
        depth += (character in "(<[") - (character in ")>]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    parameters = (" ".join(part.partition("=")[0].split()) for part in parts)
    return tuple(parameter for parameter in parameters if parameter not in ("", "void"))
