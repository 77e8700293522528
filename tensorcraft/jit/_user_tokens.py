"""Reads C++ as a tree of tokens, without deciding its #ifs: only a compiler knows their macros."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ._user_text import without_comments

_TOKEN = re.compile(r"""\w*"[^"]*"|\w+(?:'\w+)*|'[^'\n]*'|<<<|::|->|\#\#|\.\.\.|[=!<]=|[^\s\\]""")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)((?:\\\n|.)*)", re.MULTILINE)
_DEFINITION = re.compile(r"\s*(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_LINE = re.compile(r'\s*\d+\s*"(.*)"')
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_MOST_EXPANDED = 200_000  # tokens; macros that double at each step would never finish


class Token(NamedTuple):
    """A word or a mark, or an opening bracket with all that it holds."""

    text: str
    first: int  # the range of `Text.words` that it is, or is expanded from
    end: int
    inner: Sequence["Token"] = ()
    made_by: frozenset[str] = frozenset()  # the macros whose expansion it is in


class Macro(NamedTuple):
    parameters: list[str] | None
    body: list[str] | None  # None for an #undef
    place: int


@dataclass
class _Condition:
    depth: int  # of brackets, at the #if
    is_dead: bool  # the branch is under #if 0
    is_muted: bool = False  # an earlier branch has opened or closed the same brackets


@dataclass
class Text:
    """`words` are the tokens outside directives, and `spans` their places in the source."""

    words: list[str] = field(default_factory=list)
    spans: list[tuple[int, int]] = field(default_factory=list)
    macros: dict[str, list[Macro]] = field(default_factory=dict)
    tree: Sequence[Token] = ()
    _expanded: int = 0

    @classmethod
    def read(cls, source: str, ignored: Collection[str]) -> "Text":
        """Of the files that #line calls by the `ignored` names, only the macros are read."""
        text, code = cls(), without_comments(source)
        conditions: list[_Condition] = []
        live: list[Token] = []
        position, depth, is_ignored = 0, 0, False
        for directive in [*_DIRECTIVE.finditer(code), None]:
            is_dead = any(condition.is_dead for condition in conditions)
            is_muted = any(condition.is_muted for condition in conditions)
            end = directive.start() if directive else len(code)
            for match in () if is_dead or is_ignored else _TOKEN.finditer(code, position, end):
                place = len(text.words)
                text.words.append(match[0])
                text.spans.append(match.span())
                if not is_muted:
                    live.append(Token(match[0], place, place + 1))
                    depth += (match[0] in _OPENERS) - (match[0] in _CLOSERS)
                elif live:  # it goes or stays with the end of the branch that was read
                    live[-1] = live[-1]._replace(end=place + 1)
            if directive is None:
                break
            position, (kind, rest) = directive.end(), directive.groups()
            if kind in ("if", "ifdef", "ifndef"):
                conditions.append(_Condition(depth, rest.strip() == "0"))
            elif kind in ("else", "elif") and conditions:
                opened = conditions[-1].depth
                conditions[-1] = _Condition(opened, rest.strip() == "0", depth != opened)
            elif kind == "endif":
                del conditions[-1:]
            elif kind == "line" and (file := _LINE.match(source, directive.start(2))):
                is_ignored = file[1] in ignored
            elif kind in ("define", "undef") and not is_dead:
                text._define(rest, is_removal=kind == "undef")
        text.tree = _nested(live)
        return text

    def _define(self, definition: str, is_removal: bool) -> None:
        if match := _DEFINITION.match(definition):
            parameters = None if match[2] is None else re.findall(r"\w+|\.\.\.", match[2])
            body = None if is_removal else _TOKEN.findall(match[3])
            self.macros.setdefault(match[1], []).append(Macro(parameters, body, len(self.words)))

    def through_macros(self, words: Iterable[str]) -> set[str]:
        """The words, and all that any definition of a macro among them might bring."""
        found, waiting = set(), list(words)
        while waiting:
            if (word := waiting.pop()) not in found:
                found.add(word)
                for macro in self.macros.get(word, ()):
                    waiting += macro.body or ()
        return found

    def expanded(self, tokens: Sequence[Token]) -> list[Token]:
        """With the macros outside brackets replaced, which shows what the tokens declare."""
        done, waiting = [], list(reversed(tokens))
        while waiting:
            token = waiting.pop()
            macro = self._macro(token)
            takes_arguments = macro is not None and macro.parameters is not None
            if macro is None or (takes_arguments and not (waiting and waiting[-1].text == "(")):
                done.append(token)
                continue
            last = waiting.pop() if takes_arguments else token
            words = _substituted(macro, last.inner)
            self._expanded += len(words)
            made_by = token.made_by | {token.text}
            waiting += _nested(Token(word, token.first, last.end, (), made_by) for word in words)[
                ::-1
            ]
        return done

    def _macro(self, token: Token) -> Macro | None:
        """Of the definitions that may be in force, the longest, which says the most."""
        if token.text in token.made_by or self._expanded > _MOST_EXPANDED:
            return None
        possible: list[Macro] = []
        for macro in self.macros.get(token.text, ()):
            if macro.place <= token.first:
                possible = [] if macro.body is None else [*possible, macro]
        return max(possible, key=lambda macro: len(macro.body or ()), default=None)


def flattened(tokens: Iterable[Token]) -> Iterator[str]:
    for token in tokens:
        yield token.text
        if token.text in _OPENERS:
            yield from flattened(token.inner)
            yield _CLOSERS[_OPENERS.index(token.text)]


def split(tokens: Iterable[Token]) -> list[list[Token]]:
    """At the commas."""
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.text == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _nested(tokens: Iterable[Token]) -> list[Token]:
    """A bracket that is never closed holds the rest, and the compiler will say so."""
    levels: list[list[Token]] = [[]]

    def close(end: int) -> None:
        inner = levels.pop()
        levels[-1][-1] = levels[-1][-1]._replace(end=end, inner=inner)

    end = 0
    for token in tokens:
        end = token.end
        if token.text in _CLOSERS and len(levels) > 1:
            close(end)
        else:
            levels[-1].append(token)
            if token.text in _OPENERS:
                levels.append([])
    while len(levels) > 1:
        close(end)
    return levels[0]


def _substituted(macro: Macro, arguments: Sequence[Token]) -> list[str]:
    given = [list(flattened(part)) for part in split(arguments)]
    values = dict(zip(macro.parameters or (), given))
    if "..." in values:
        rest = given[list(values).index("...") :]
        values["__VA_ARGS__"] = [word for part in rest for word in (",", *part)][1:]
    words: list[str] = []
    pastes = False
    for word in macro.body or ():
        if word == "##":
            pastes = True
            continue
        more = values.get(word, [word])
        if pastes and words and more and words[-1].isidentifier():
            words[-1] += more[0]
            more = more[1:]
        words += more
        pastes = False
    return words
