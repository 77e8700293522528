"""The checks that the operations on groups share."""

from collections.abc import Mapping

from ...core._require import require_axes
from ...runtime._operand import Operand
from ._groups import MOST_ROWS


def require_sizes(arrays: Mapping[str, Operand], axes: Mapping[str, str]) -> dict[str, int]:
    """`axes` names each array's axes. Returns their lengths, which must agree."""
    lengths: dict[str, int] = {}
    owners: dict[str, str] = {}
    for name, text in axes.items():
        if (x := arrays.get(name)) is None:
            continue
        own = tuple(text.split(", "))
        require_axes(x, name, own)
        for axis, length in zip(own, x.shape):
            owner = owners.setdefault(axis, name)
            if lengths.setdefault(axis, length) != length:
                raise ValueError(
                    f"{name} has shape {x.shape}, as ({text}), and {owner} {arrays[owner].shape}, "
                    f"as ({axes[owner]}); they must agree on {axis}"
                )
    return lengths


def require_countable(count: int, what: str) -> None:
    if count > MOST_ROWS:
        raise ValueError(f"there are {count} {what}, and the limit is {MOST_ROWS}; split the call")
