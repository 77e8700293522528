"""Reads a sparse matrix's indices, and names the first fault in them."""

from typing import Any

from ._place import checked_place
from ._storage import COLUMN_POINTERS, COLUMNS, ROW_POINTERS, ROWS, VALUES, Storage, cast


def validate(storage: Storage) -> int:
    """Returns how many entries are in use. SciPy allows spare room after them."""
    place, arrays = checked_place(storage), storage.arrays
    used = len(arrays[VALUES])
    with place.current():
        for name in arrays.keys() & {ROW_POINTERS, COLUMN_POINTERS}:
            used = _check_pointers(name, arrays[name], used, place.module)
        for name, limit in zip((ROWS, COLUMNS), storage.shape):
            if name in arrays:
                _check_indices(name, arrays[name][:used], limit, place.module)
    return used


def _check_pointers(name: str, pointers: Any, entries: int, xp: Any) -> int:
    first, last = int(pointers[0]), int(pointers[-1])
    if first != 0:
        raise ValueError(f"{name} start at {first}, but must start at 0")
    if (at := _first_true(pointers[1:] < pointers[:-1], xp)) is not None:
        raise ValueError(
            f"{name} fall from {int(pointers[at])} to {int(pointers[at + 1])} at position "
            f"{at + 1}, but must never decrease"
        )
    if last > entries:
        raise ValueError(f"{name} end at {last}, but there are only {entries} values")
    return last


def _check_indices(name: str, indices: Any, limit: int, xp: Any) -> None:
    largest = min(limit, 2 ** (8 * indices.itemsize - 1)) - 1  # a scalar must fit the dtype
    if (at := _first_true((indices < 0) | (indices > largest), xp)) is not None:
        raise ValueError(
            f"{name} hold {int(indices[at])} at position {at}, but must be at least 0 and "
            f"less than {limit}"
        )


def _first_true(flags: Any, xp: Any) -> int | None:
    return int(cast(flags, "uint8", xp).argmax()) if flags.any() else None
