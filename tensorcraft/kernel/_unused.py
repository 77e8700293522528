"""Finds template values that look as if they were meant for the preprocessor."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..jit._user_text import without_comments
from ._code import Recipe
from ._values import spelled

_TEST = r"^[ \t]*#[ \t]*(?:ifn?def[ \t]+|(?:el)?if\b.*\bdefined[ \t(]*)"


def meant_as_macros(recipe: Recipe, names: Iterable[str]) -> Iterator[str]:
    """Those that no tag or option has, and that the code tests as macros."""
    defined = {re.split("[=(]", option[2:])[0].strip() for option in recipe.options}
    unused = set(names) - recipe.value_names - defined
    code = without_comments(recipe.template) if unused else ""
    return (name for name in sorted(unused) if re.search(rf"{_TEST}{name}\b", code, re.MULTILINE))


def warn_of_unused(recipe: Recipe, values: Mapping[str, Any]) -> None:
    """Any other unused value may be there for the launch's sizes."""
    for name in meant_as_macros(recipe, values):
        value = spelled(values[name], name)
        value = int(value) if isinstance(value, bool) else value
        warnings.warn(
            f"{name}={value} has no effect, as {recipe.filename} has no {{{{ {name} }}}}; to set "
            f'its macro pass options="-D{name}={value}", or options="-D{name}={{{{ {name} }}}}" '
            "to tune it",
            stacklevel=3,
        )
