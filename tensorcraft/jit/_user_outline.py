"""Splits C++ into its declarations, and tells of each what it is and which names it declares."""

import enum
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ._user_tokens import Text, Token, flattened, split

_CLASS_KEYS = {"struct", "class", "union", "enum"}
_ACCESS = {"public", "protected", "private"}
# Their parentheses hold no parameters.
_ATTRIBUTES = {
    *("__attribute__", "__declspec", "alignas", "__align__", "decltype", "__typeof__"),
    *("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "noexcept", "throw", "_Pragma"),
}


class Kind(enum.Enum):
    FUNCTION = enum.auto()
    VARIABLE = enum.auto()
    TYPE = enum.auto()  # or another name for something
    INSTANTIATION = enum.auto()
    OTHER = enum.auto()  # it acts without being named, as `using namespace` does


@dataclass(eq=False)
class Item:
    kind: Kind
    names: set[str]
    head: set[str]  # the words outside its brackets, before any initializer
    tokens: Sequence[Token]
    scope: str  # such as "ns::"
    owner: str = ""  # the class or namespace that qualifies its name
    specialized_for: Sequence[str] = ()  # the words after its name, from < to >
    members: list["Item"] = field(default_factory=list)  # the functions of a class

    @property
    def is_specialization(self) -> bool:
        return bool(self.specialized_for)

    @property
    def places(self) -> range:
        return range(self.tokens[0].first, self.tokens[-1].end)


def outline(text: Text) -> list[Item]:
    return list(_items(text, text.tree, ""))


def _items(text: Text, tokens: Sequence[Token], scope: str) -> Iterator[Item]:
    held: list[Token] = []
    for token in text.expanded(tokens):
        if token.text == "{":
            words = [word.text for word in held]
            if "namespace" in words:
                name = "".join(words[words.index("namespace") + 1 :])
                yield from _items(text, token.inner, scope + (f"{name}::" if name else ""))
                held = []
                continue
            if words[-2:-1] == ["extern"] and words[-1].endswith('"'):
                yield from _items(text, token.inner, scope)
                held = []
                continue
        is_label = token.text == ":" and held and held[-1].text in _ACCESS
        if is_label or token.text == "}":  # that closes what a macro has opened
            held = []
            continue
        ends = token.text == ";" or (token.text == "{" and _opens_function(_bare(held)))
        held.append(token)
        if ends:
            if len(held) > 1:
                yield _item(text, held, scope)
            held = []


def _bare(tokens: Sequence[Token]) -> list[Token]:
    """Without attributes, template parameters and arguments, and an operator's mark."""
    bare: list[Token] = []
    angles, in_initializer = 0, False
    for token in tokens:
        word, last = token.text, bare[-1].text if bare else ""
        if angles:
            angles += (word == "<") - (word == ">")
        elif last == "operator" and word != "(":
            continue
        elif word == "<" and last.isidentifier() and not in_initializer:
            angles = 1
        elif word == "(" and last in _ATTRIBUTES:
            bare.pop()
        elif not (word == "[" and token.inner and token.inner[0].text == "["):
            in_initializer = word == "=" or (in_initializer and word != ",")
            bare.append(token)
    return bare


def _opens_function(bare: Sequence[Token]) -> bool:
    """Whether a brace after these is a function's body."""
    words = [token.text for token in bare]
    if "(" not in words or "=" in words or "typedef" in words:
        return False
    if ":" in words[words.index("(") :]:  # the brace may initialize a member
        return words[-1] in ("(", "{", "...")
    return not _CLASS_KEYS.intersection(words) or words[-1] in ("(", "const", "noexcept")


def _item(text: Text, tokens: Sequence[Token], scope: str) -> Item:
    bare = _bare(tokens)
    words = [token.text for token in bare]
    head = words[: words.index("=")] if "=" in words else words
    item = Item(Kind.OTHER, set(), set(head), tokens, scope)
    written = [token.text for token in tokens]
    if "template" in written[:2] and written[written.index("template") + 1] != "<":
        item.kind = Kind.INSTANTIATION
    elif "static_assert" in words or words[:2] == ["using", "namespace"]:
        pass
    elif words[:1] == ["namespace"] or "using" in head:
        item.kind, item.names = Kind.TYPE, {word for word in head[1:] if word.isidentifier()}
        item.names -= {word for word, after in itertools.pairwise(head) if after == "::"}
    elif "typedef" not in head and (place := _parameters(bare[: len(head)])):
        item.kind, item.names = Kind.FUNCTION, {words[place - 1]}
        # Each branch of an #if may have given it a name.
        item.names |= {a for a, b in itertools.pairwise(head) if b == "(" and ":" not in head}
        qualifiers = [word for word in words[: place - 1] if word != "~"]
        item.owner = qualifiers[-2] if qualifiers[-1:] == ["::"] and qualifiers[1:] else ""
    else:
        _describe_data(text, item, bare)
    if "template" in head:
        item.specialized_for = _arguments_after(item.names, written)
    return item


def _arguments_after(names: set[str], words: Sequence[str]) -> Sequence[str]:
    for start, (word, after) in enumerate(itertools.pairwise(words), start=1):
        if word in names and after == "<":
            depths = itertools.accumulate((w == "<") - (w == ">") for w in words[start:])
            return words[start : start + 1 + next((i for i, d in enumerate(depths) if not d), 0)]
    return ()


def _parameters(bare: Sequence[Token]) -> int:
    """Where a function's parameters are, or 0 if this is no function."""
    for place, token in enumerate(bare):
        if token.text == "{":
            break
        if token.text == "(":
            return place if place and not _pointer_name(bare, place) else 0
    return 0


def _pointer_name(bare: Sequence[Token], place: int) -> str:
    """Of `(*name)(int)` or `(&name)[4]`."""
    inner = bare[place].inner
    if bare[place].text != "(" or not inner or inner[0].text not in ("*", "&"):
        return ""
    return next((token.text for token in reversed(inner) if token.text.isidentifier()), "")


def _describe_data(text: Text, item: Item, bare: Sequence[Token]) -> None:
    words = [token.text for token in bare]
    in_initializer = False
    for place, (word, after) in enumerate(itertools.pairwise(words)):
        in_initializer = word == "=" or (in_initializer and word != ",")
        if in_initializer:
            continue
        if word.isidentifier() and after in (",", ";", "=", "[", "(", "{", ":", "final"):
            item.names.add(word)
        item.names.add(_pointer_name(bare, place))
    item.names -= {"", "final", *_CLASS_KEYS}
    is_class = bool(_CLASS_KEYS & item.head) and ("{" in item.head or len(words) <= 4)
    item.kind = Kind.TYPE if is_class or "typedef" in item.head else Kind.VARIABLE
    if is_class and "{" in words:
        body = bare[words.index("{")].inner
        if ":" in words[: words.index("{")]:  # a base is used, and not declared
            item.names -= set(words[words.index(":") : words.index("{")])
        if "enum" in item.head:
            item.names |= set(flattened(part[0] for part in split(text.expanded(body)) if part))
        else:
            item.members = list(_functions(_items(text, body, item.scope)))
    if not item.names:
        item.kind = Kind.OTHER


def _functions(members: Iterator[Item]) -> Iterator[Item]:
    for member in members:
        yield from [member] if member.kind is Kind.FUNCTION else member.members
