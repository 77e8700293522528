"""Between plain matrices and the blocks of kernels/quantized/format.cuh.

This only moves bits, with what NumPy, CuPy and PyTorch have in common. So a weight can be read,
saved and loaded wherever its arrays are, on a machine with no GPU too.
"""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core._builder import ceil_div
from ...core._op import Array
from ...runtime._dtypes import as_dtype
from ...runtime._imported import imported
from ._format import BITS, COLUMNS, ROWS, Form

# A matrix's axes, cut up: rows are (band, 16s, 8s, ones), and columns are (block, 64s, 16s, 8s,
# pairs, ones). Each order lists them as they are stored, and with 4 bits the last is in a byte.
_CODE_ORDERS = {4: (0, 4, 1, 5, 3, 6, 8, 9, 7, 2), 8: (0, 4, 1, 5, 7, 3, 6, 8, 9, 2)}
_SWIZZLE = [unit ^ unit // 8 for unit in range(32)]  # it is its own inverse
# Of (band, 16s, 8s, ones, block, group, scale or zero).
_FACTOR_ORDER = (0, 4, 1, 5, 3, 6, 2)


class Plain(NamedTuple):
    """One matrix."""

    codes: Array  # (rows, columns) uint8, one in each
    scales: Array  # (rows, groups) int16: the bits of a Format.scale
    zeros: Array | None = None  # (rows, groups)


def pack_into(data: Array, plain: Plain, form: Form) -> None:
    """Fills the (bands, blocks, bytes) of one matrix."""
    (rows, columns), (bands, blocks, _), format = form.shape[-2:], data.shape, form.format
    codes = zeros_like(data, (bands * ROWS, blocks * COLUMNS), "uint8")
    codes[:rows, :columns] = plain.codes
    codes = permuted(codes.reshape(_code_axes(bands, blocks)), _CODE_ORDERS[BITS[form.kind]])
    if BITS[form.kind] == 4:
        codes = codes[..., 0] | codes[..., 1] << 4
    swizzled = codes.reshape(-1, 32, 16)[:, _SWIZZLE]
    data[..., : format.code_bytes] = swizzled.reshape(bands, blocks, -1)

    per_block, count = COLUMNS // format.group, 1 + format.has_zeros
    groups = [column // form.group_size for column in range(0, columns, format.group)]
    factors = zeros_like(data, (bands * ROWS, blocks * per_block, count), "int16")
    factors[:rows, : len(groups), 0] = plain.scales[:, groups]
    if plain.zeros is not None:
        factors[:rows, : len(groups), 1] = plain.zeros[:, groups]
    factors = permuted(factors.reshape(bands, 4, 2, 8, blocks, per_block, count), _FACTOR_ORDER)
    data[..., format.code_bytes :] = viewed(factors.reshape(-1), "uint8").reshape(bands, blocks, -1)


def unpacked(data: Array, form: Form) -> Plain:
    (rows, columns), (bands, blocks, _), format = form.shape[-2:], data.shape, form.format
    codes = data[..., : format.code_bytes].reshape(-1, 32, 16)[:, _SWIZZLE]
    if BITS[form.kind] == 4:
        codes = nibbles(codes, (0, 1))
    codes = _restored(codes, _code_axes(bands, blocks), _CODE_ORDERS[BITS[form.kind]])

    per_block, count = COLUMNS // format.group, 1 + format.has_zeros
    factors = viewed(data[..., format.code_bytes :].reshape(-1), "int16")
    factors = _restored(factors, (bands, 4, 2, 8, blocks, per_block, count), _FACTOR_ORDER)
    firsts = [column // format.group for column in range(0, columns, form.group_size)]
    factors = factors.reshape(bands * ROWS, -1, count)[:rows, firsts]
    codes = codes.reshape(bands * ROWS, -1)[:rows, :columns]
    return Plain(codes, *(factors[..., place] for place in range(count)))


def nibbles(words: Array, places: Sequence[int]) -> Array:
    """A row of words as one of their 4-bit fields. Field i, from the lowest, goes to places[i]."""
    fields = zeros_like(words, (*words.shape, len(places)), "uint8")
    for field, place in enumerate(places):
        fields[..., place] = words >> 4 * field & 15
    return fields.reshape(*words.shape[:-1], words.shape[-1] * len(places))


def pair_into(pairs: Array, codes: Array) -> None:
    """Puts two 4-bit codes in each byte of a matrix, the first in the lower bits."""
    pairs[...] = codes[:, ::2]
    pairs[:, : codes.shape[1] // 2] |= codes[:, 1::2] << 4


def code_columns(form: Form) -> int:
    """The bytes that a plain row takes."""
    return ceil_div(form.shape[-1] * BITS[form.kind], 8)


def _code_axes(bands: int, blocks: int) -> tuple[int, ...]:
    return bands, 4, 2, 8, blocks, 2, 4, 2, 4, 2


def _restored(stored: Array, axes: Sequence[int], order: Sequence[int]) -> Array:
    inverse = [order.index(axis) for axis in range(len(order))]
    return permuted(stored.reshape([axes[axis] for axis in order]), inverse)


# Where the libraries differ.


def is_tensor(x: Array) -> bool:
    return imported.torch is not None and isinstance(x, imported.torch.Tensor)


def zeros_like(x: Array, shape: Sequence[int], dtype: str) -> Array:
    if is_tensor(x):
        return x.new_zeros(tuple(shape), dtype=getattr(imported.torch, dtype))
    return _module(x).zeros(shape, dtype)


def indices_like(x: Array, values: list[int]) -> Array:
    if is_tensor(x):
        return x.new_tensor(values, dtype=imported.torch.int32)
    return _module(x).array(values, np.int32)


def viewed(x: Array, dtype: str) -> Array:
    if is_tensor(x):
        return x.detach().view(getattr(imported.torch, dtype))
    return x.view(dtype if dtype == "int16" else as_dtype(dtype, "dtype").numpy)


def permuted(x: Array, order: Sequence[int]) -> Array:
    return x.permute(order) if is_tensor(x) else x.transpose(order)


def _module(x: Array) -> Any:
    return np if isinstance(x, np.ndarray) else sys.modules["cupy"]
