"""Renders a user's Jinja template, whose C++ has braces of its own, and keeps its line numbers.

`{%0, %1}`, `= {{0}}` and `{#x}` all open like Jinja tags. So real tags are picked out first and
given delimiters that no source has, and Jinja sees everything else as text.
"""

import functools
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2
from jinja2 import nodes

from ._errors import CompileError
from ._user_limits import LimitedEnvironment, fresh_budget

_OPEN, _CLOSE, _LINE = "\ue000", "\ue001", "\ue002"  # from Unicode's private area
_KEYWORDS = "if|elif|else|for|set|macro|call|filter|with|break|continue|do"
_TAG = re.compile(
    r"\{%-?\s*raw\s*-?%\}(?P<raw>.*?)\{%-?\s*endraw\s*-?%\}"
    rf"|\{{%(?P<statement>[-+]?\s*(?:end)?(?:{_KEYWORDS})\b.*?)%\}}"
    r"|\{#(?P<comment>[\s-].*?)#\}"
    r"|\{\{(?P<expression>[^{};]*)\}\}",
    re.DOTALL,
)
_BINDING = re.compile(
    r"\bfor\s(.*?)\sin\b|\b(?:set|with)\s([^=]*)|\b(?:macro|call)\b(.*)", re.DOTALL
)
_LINE_MARK = re.compile(rf"{_LINE}(\d+){_LINE}")

Lines = list[tuple[int, str]]  # each with the number of the template's line that it came from


def is_value_name(name: str) -> bool:
    return name.isidentifier() and name.isupper()


def render_lines(text: str, filename: str, values: Mapping[str, Any]) -> Lines:
    marked = "".join(_pieces(text, values))
    try:
        with fresh_budget():
            rendered = _template(marked).render(values)
    except Exception as error:  # an expression can raise anything
        raise _template_error(error, text, filename) from None
    lines, origin = [], 1
    for line in rendered.split("\n"):
        mark = _LINE_MARK.search(line)
        origin = int(mark[1]) if mark else origin
        lines.append((origin, _LINE_MARK.sub("", line)))
    return lines


def value_names(text: str) -> set[str]:
    """The upper-case names in a template's tags."""
    tags = (tag["statement"] or tag["expression"] or "" for tag in _TAG.finditer(text))
    return set(filter(is_value_name, re.findall(r"\w+", " ".join(tags))))


def _pieces(text: str, values: Mapping[str, Any]) -> Iterator[str]:
    statements = [tag["statement"] for tag in _TAG.finditer(text) if tag["statement"]]
    bindings = (match[0] for statement in statements for match in _BINDING.finditer(statement))
    local_names = {"loop", *re.findall(r"\w+", " ".join(bindings))} if statements else set()
    position = 0
    for tag in _TAG.finditer(text):
        if tag["expression"] is not None and not _is_jinja(tag["expression"], values, local_names):
            continue
        yield _numbered(text, position, tag.start())
        position = tag.end()
        if tag["raw"] is not None:
            yield _numbered(text, *tag.span("raw"))
            continue
        if tag["expression"] and not tag["expression"].startswith("-"):
            yield _mark(text.count("\n", 0, tag.start()) + 1)
        yield _OPEN + tag[0][1:-1] + _CLOSE
    yield _numbered(text, position, len(text))


def _numbered(text: str, start: int, end: int) -> str:
    """Marks each line before its first word, which leaves Jinja's whitespace control working."""
    first = text.count("\n", 0, start) + 1
    return "\n".join(
        re.sub(r"(?=\S)", _mark(number), line, count=1)
        for number, line in enumerate(text[start:end].split("\n"), first)
    )


def _mark(number: int) -> str:
    return f"{_LINE}{number}{_LINE}"


def _is_jinja(expression: str, values: Mapping[str, Any], local_names: set[str]) -> bool:
    """Whether what stands between {{ and }} is for Jinja, rather than a nested initializer."""
    environment = _environment()
    try:
        tree = environment.parse(f"{_OPEN}{{{expression}}}{_CLOSE}")
    except jinja2.TemplateSyntaxError:
        return False
    if isinstance(next(tree.find_all(nodes.Output)).nodes[0], nodes.Tuple):
        return False
    names = {node.name for node in tree.find_all(nodes.Name)}
    if any(name in values for name in names):
        return True
    known = local_names | set(environment.globals)
    filtered = any(node.name in environment.filters for node in tree.find_all(nodes.Filter))
    return (filtered or bool(names)) and all(is_value_name(n) or n in known for n in names)


def _template_error(error: Exception, text: str, filename: str) -> CompileError:
    frames = traceback.extract_tb(error.__traceback__)
    numbers = [frame.lineno for frame in frames if frame.filename == "<template>"]
    number = getattr(error, "lineno", None) or (numbers[-1] if numbers else None) or 1
    problem = str(error)
    if isinstance(error, RecursionError):
        problem = (
            f"the template nests deeper than Python's limit of {sys.getrecursionlimit()} frames"
        )
    missing = re.fullmatch(r"'(\w+)' is undefined", problem)
    if missing and is_value_name(missing[1]):
        name = missing[1]
        problem = (
            f"the template value {name} is not given; pass {name}=... to tc.Kernel, or if the "
            f"braces are C++, part them: {{ {{{name}}} }}"
        )
    line = "".join(text.split("\n")[number - 1 : number]).strip()
    message = f"{filename}:{number}: {problem}\n  {number} | {line}"
    return CompileError(message, message, text)


@functools.lru_cache(maxsize=64)
def _template(marked: str) -> jinja2.Template:
    return _environment().limited_template(marked)


@functools.cache
def _environment() -> LimitedEnvironment:
    return LimitedEnvironment(
        block_start_string=f"{_OPEN}%",
        block_end_string=f"%{_CLOSE}",
        variable_start_string=f"{_OPEN}{{",
        variable_end_string=f"}}{_CLOSE}",
        comment_start_string=f"{_OPEN}#",
        comment_end_string=f"#{_CLOSE}",
        extensions=("jinja2.ext.loopcontrols", "jinja2.ext.do"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        finalize=lambda value: str(value).lower() if isinstance(value, bool) else value,
    )
