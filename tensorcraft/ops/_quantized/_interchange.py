"""Weights from the tensors of checkpoints, and to and from our own saved form."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...core._builder import ceil_div, next_power_of_two
from ...core._expression._operands import as_integer
from ...core._op import Array
from ...runtime import _dtypes as dt
from ...runtime._arrays import NumPyLibrary
from ...runtime._imports import with_imported
from ...runtime._libraries import Importer, adapter_for
from ...runtime._settings import current_settings
from ._format import BITS, MX_GROUP, NARROW, Form, checked_form
from ._layout import (
    Plain,
    code_columns,
    indices_like,
    is_tensor,
    nibbles,
    pack_into,
    pair_into,
    unpacked,
    viewed,
    zeros_like,
)

VERSION = 1  # of the saved form, which docs/quantized-weights.md describes
_FIELDS = ("kind", "shape", "group_size", "dtype", "codes", "scales")
_OPTIONAL = ("g_idx", "order")
_AWQ_PLACES = (0, 2, 4, 6, 1, 3, 5, 7)
_GPTQ_ZERO_OFFSETS = {"gptq": 1, "gptq_v2": 0}
_Arrays = Mapping[str, Array]


class Parts(NamedTuple):
    form: Form
    data: Array
    order: Array | None = None


def from_awq(qweight: Array, scales: Array, qzeros: Array) -> Parts:
    def convert(arrays: _Arrays) -> Parts:
        experts, groups, rows = _check_factors(arrays)
        _require_axes("qweight", arrays["qweight"], "in, out / 8")
        columns = arrays["qweight"].shape[-2]
        _require(arrays, "qweight", dt.INT32, (*experts, columns, rows // 8), "scales")
        if groups == 0 or columns % groups:
            raise ValueError(
                f"qweight has {columns} rows, which the {groups} rows of scales do not divide"
            )
        dtype = arrays["scales"].dtype
        form = checked_form("int4", (*experts, rows, columns), columns // groups, dtype)

        def plain(qweight: Array, scales: Array, qzeros: Array) -> Plain:
            codes, zeros = (nibbles(words, _AWQ_PLACES).T for words in (qweight, qzeros))
            return Plain(codes, viewed(scales, "int16").T, zeros)

        return Parts(form, _packed(form, plain, arrays))

    return _in_library(convert, qweight=qweight, scales=scales, qzeros=qzeros)


def from_gptq(
    qweight: Array,
    scales: Array,
    qzeros: Array,
    g_idx: Array | None,
    group_size: int | None,
    checkpoint_format: str,
    zeros_borrow: bool | None,
) -> Parts:
    if checkpoint_format not in _GPTQ_ZERO_OFFSETS:
        raise ValueError(f'checkpoint_format is {checkpoint_format!r}; use "gptq" or "gptq_v2"')
    if group_size is not None:
        group_size = as_integer(group_size, "group_size")

    def convert(arrays: _Arrays) -> Parts:
        experts, groups, rows = _check_factors(arrays)
        _require_axes("qweight", arrays["qweight"], "in / 8, out")
        columns = 8 * arrays["qweight"].shape[-2]
        _require(arrays, "qweight", dt.INT32, (*experts, columns // 8, rows), "scales")
        size, order = max(columns, 1) if group_size == -1 else group_size, None
        if "g_idx" in arrays:
            size, order = _sorted_groups(arrays, columns, size)
        size = _only_group_size(columns, groups) if size is None else size
        form = checked_form("int4", (*experts, rows, columns), size, arrays["scales"].dtype)
        if form.groups != groups:
            raise ValueError(
                f"scales has {groups} rows, but {columns} inputs in groups of {size} take "
                f"{form.groups}"
            )

        def plain(qweight: Array, scales: Array, qzeros: Array) -> Plain:
            codes = nibbles(qweight.T, range(8))
            zeros = _gptq_zeros(qzeros, _GPTQ_ZERO_OFFSETS[checkpoint_format], zeros_borrow).T
            return Plain(codes[:, order] if order else codes, viewed(scales, "int16").T, zeros)

        data = _packed(form, plain, {name: x for name, x in arrays.items() if name != "g_idx"})
        return Parts(form, data, order and indices_like(data, order))

    return _in_library(convert, qweight=qweight, scales=scales, qzeros=qzeros, g_idx=g_idx)


def from_mxfp4(blocks: Array, scales: Array, dtype: Any) -> Parts:
    def convert(arrays: _Arrays) -> Parts:
        _require_axes("scales", arrays["scales"], "out, in / 32")
        *leading, groups = shape = tuple(arrays["scales"].shape)
        _require(arrays, "scales", dt.UINT8, shape, "scales")
        _require(arrays, "blocks", dt.UINT8, (*shape, MX_GROUP // 2), "scales")
        form = checked_form("mxfp4", (*leading, groups * MX_GROUP), MX_GROUP, dtype)

        def plain(blocks: Array, scales: Array) -> Plain:
            return Plain(nibbles(blocks, (0, 1)).reshape(form.shape[-2:]), _powers_of_two(scales))

        return Parts(form, _packed(form, plain, arrays))

    return _in_library(convert, blocks=blocks, scales=scales)


def saved(parts: Parts) -> dict[str, Any]:
    form = parts.form
    kinds = _saved_arrays(form)

    def convert(arrays: _Arrays) -> list[Array]:
        data = arrays["data"]
        plain = [zeros_like(data, shape, _bits_of(dtype)) for dtype, shape in kinds.values()]
        for expert in np.ndindex(form.shape[:-2]) if all(form.shape) else ():
            codes, scales, zeros = unpacked(data[expert], form)
            if BITS[form.kind] == 4:
                pair_into(plain[0][expert], codes)
            else:
                plain[0][expert] = codes
            plain[1][expert] = scales >> 7 & 255 if form.kind == "mxfp4" else scales
            if zeros is not None:
                plain[2][expert] = zeros
        return [viewed(x, dtype.name) for x, (dtype, _) in zip(plain, kinds.values())]

    return {
        "version": VERSION,
        "kind": form.kind,
        "shape": form.shape,
        "group_size": form.group_size,
        "dtype": form.dtype.name,
        **dict(zip(kinds, _with_arrays(convert, len(kinds), {"data": parts.data}))),
        **({} if parts.order is None else {"order": parts.order}),
    }


def from_saved(state: Mapping[str, Any]) -> Parts:
    if state.get("version") != VERSION:
        raise ValueError(
            f"the saved weight has version {state.get('version')!r}, and this release reads "
            f"{VERSION}; pass what to_dict gave, or upgrade TensorCraft"
        )
    for name in _FIELDS:
        if name not in state:
            raise ValueError(f"the saved weight has no {name}; pass all that to_dict gave")
    shape = tuple(as_integer(n, "a length of shape") for n in state["shape"])
    form = checked_form(state["kind"], shape, state["group_size"], state["dtype"])
    kinds = _saved_arrays(form)
    for name in {*state, *kinds} - {"version", "order", *_FIELDS}:
        if (name in kinds) != (state.get(name) is not None):
            problem = "lacks" if name in kinds else "has no use for"
            raise ValueError(f"the saved {form.kind} weight {problem} {name}")

    def plain(codes: Array, scales: Array, zeros: Array | None = None) -> Plain:
        if BITS[form.kind] == 4:
            codes = nibbles(codes, (0, 1))[:, : shape[-1]]
        if form.kind == "fp8" and (codes & 0x7F == 0x7F).any():
            raise ValueError("codes has a NaN, which a quantized weight holds only in its scales")
        if zeros is not None and (zeros > 15).any():
            raise ValueError(f"zeros goes up to {int(zeros.max())}, and int4's limit is 15")
        scales = _powers_of_two(scales) if form.kind == "mxfp4" else viewed(scales, "int16")
        return Plain(codes, scales, zeros)

    def convert(arrays: _Arrays) -> Parts:
        for name, (dtype, shape) in kinds.items():
            _require(arrays, name, dtype, shape, f"a weight of shape {form.shape}")
        data = _packed(form, plain, {name: arrays[name] for name in kinds})
        if "order" not in arrays:
            return Parts(form, data)
        _require(arrays, "order", dt.INT32, form.shape[-1:], f"a weight of shape {form.shape}")
        order = arrays["order"].tolist()
        if sorted(order) != list(range(len(order))):
            raise ValueError(f"order must name each of the {len(order)} columns once")
        return Parts(form, data, indices_like(data, order))

    return _in_library(convert, **{name: state.get(name) for name in (*kinds, "order")})


def _saved_arrays(form: Form) -> dict[str, tuple[dt.DType, tuple[int, ...]]]:
    by_group = (*form.shape[:-1], form.groups)
    return {
        "codes": (dt.UINT8, (*form.shape[:-1], code_columns(form))),
        "scales": (dt.UINT8 if form.kind == "mxfp4" else form.dtype, by_group),
        **({"zeros": (dt.UINT8, by_group)} if form.format.has_zeros else {}),
    }


def _bits_of(dtype: dt.DType) -> str:
    return "int16" if dtype.size == 2 else "uint8"


def _powers_of_two(exponents: Array) -> Array:
    """The bits of bfloat16 scales, from E8M0. Its 0 is a subnormal, and its 255 is NaN."""
    bits = zeros_like(exponents, exponents.shape, "int16")
    bits[...] = exponents
    bits <<= 7
    bits[(exponents == 0) | (exponents == 255)] |= 0x40
    return bits


def _packed(form: Form, plain: Callable[..., Plain], arrays: _Arrays) -> Array:
    """One expert at a time, so that the temporaries stay small."""
    data = zeros_like(next(iter(arrays.values())), form.data_shape, "uint8")
    for expert in np.ndindex(form.shape[:-2]) if all(form.shape) else ():
        pack_into(data[expert], plain(**{name: x[expert] for name, x in arrays.items()}), form)
    return data


def _check_factors(arrays: _Arrays) -> tuple[tuple[int, ...], int, int]:
    """Of AWQ and GPTQ. Returns the experts' axis if there is one, the groups and the outputs."""
    scales = arrays["scales"]
    _require_axes("scales", scales, "groups, out")
    *experts, groups, rows = scales.shape
    if dt.as_dtype(scales.dtype, "the dtype of scales") not in NARROW:
        raise TypeError(f"scales is {scales.dtype}; convert it to one of {dt.names(NARROW)}")
    if rows % 8:
        raise ValueError(f"scales has shape {tuple(scales.shape)}; its last axis must divide by 8")
    _require(arrays, "qzeros", dt.INT32, (*experts, groups, rows // 8), "4 bits and these scales")
    return tuple(experts), groups, rows


def _require_axes(name: str, x: Array, axes: str) -> None:
    if x.ndim not in (2, 3):
        raise ValueError(f"{name} has shape {tuple(x.shape)}; pass ({axes}) or (experts, {axes})")


def _require(arrays: _Arrays, name: str, dtype: dt.DType, shape: tuple[int, ...], by: str) -> None:
    x = arrays[name]
    if dt.as_dtype(x.dtype, f"the dtype of {name}") != dtype:
        raise TypeError(f"{name} is {x.dtype}; this format stores it as {dtype}")
    if tuple(x.shape) != shape:
        by += f" of shape {tuple(arrays['scales'].shape)}" if by.endswith("scales") else ""
        raise ValueError(f"{name} has shape {tuple(x.shape)}, but with {by} it must be {shape}")


def _gptq_zeros(qzeros: Array, offset: int, zeros_borrow: bool | None) -> Array:
    """Some writers subtract the offset from whole words, and others from each field."""
    by_word = nibbles(qzeros + 0x11111111 * offset, range(8))
    by_field = nibbles(qzeros, range(8)) + offset & 15
    if zeros_borrow is None and (by_word != by_field).any():
        raise ValueError(
            "qzeros has a zero of 0, which GPTQ's writers store in different ways; pass "
            "zeros_borrow=True if GPTQModel or AutoRound wrote it, or False for Neural Compressor"
        )
    return by_word if zeros_borrow else by_field


def _only_group_size(columns: int, groups: int) -> int:
    """The groups are equal, or their size is a power of two and the last is short."""
    least = max(1, ceil_div(columns, max(groups, 1)))
    sizes = {least} if least * groups == columns else set()
    if groups > 1 and ceil_div(columns, next_power_of_two(least)) == groups:
        sizes.add(next_power_of_two(least))
    if len(sizes) != 1:
        raise ValueError(
            f"{columns} inputs and {groups} rows of scales do not tell the size of a group; pass "
            "g_idx or group_size"
        )
    return sizes.pop()


def _sorted_groups(
    arrays: _Arrays, columns: int, group_size: int | None
) -> tuple[int, list[int] | None]:
    """The size of a group, and the inputs in the order of their groups, if that is another."""
    g_idx = arrays["g_idx"]
    if dt.as_dtype(g_idx.dtype, "the dtype of g_idx") not in (dt.INT32, dt.INT64):
        raise TypeError(f"g_idx is {g_idx.dtype}; pass int32 or int64")
    if tuple(g_idx.shape) != (columns,):
        raise ValueError(
            f"g_idx has shape {tuple(g_idx.shape)}, but qweight holds {columns} inputs; pass one "
            "group for each, which all experts share"
        )
    groups = g_idx.tolist()
    counts = Counter(groups)
    size = max(counts[0], 1) if group_size is None else group_size
    for group, count in sorted(counts.items()):
        wanted = max(0, min(size, columns - group * size)) if group >= 0 else 0
        if count != wanted:
            raise ValueError(
                f"g_idx puts {count} inputs in group {group}, but {columns} inputs in groups of "
                f"{size} leave {wanted} for it"
            )
    order = sorted(range(columns), key=groups.__getitem__)
    return size, None if order == list(range(columns)) else order


def _in_library(convert: Callable[[_Arrays], Parts], **given: Array | None) -> Parts:
    forms = []

    def to_arrays(arrays: _Arrays) -> list[Array]:
        form, *made = convert(arrays)
        forms.append(form)
        return [x for x in made if x is not None]

    arrays = {name: x for name, x in given.items() if x is not None or name not in _OPTIONAL}
    made = _with_arrays(to_arrays, 2, arrays)
    return Parts(forms[0], *made)


def _with_arrays(run: Callable[[_Arrays], list[Array]], most: int, arrays: _Arrays) -> list[Array]:
    """`run(arrays)`, on NumPy, CuPy or PyTorch arrays of one device. It makes up to `most`."""
    simulated = current_settings().simulated is not None
    adapters = {name: adapter_for(x, name, simulated) for name, x in arrays.items()}
    (first, like), adapter = next(iter(arrays.items())), next(iter(adapters.values()))
    for name, x in arrays.items():
        if adapters[name].name != adapter.name:
            raise TypeError(
                f"{name} is a {adapters[name].name} array, but {first} is a {adapter.name} array; "
                "convert them to one library"
            )
        if isinstance(x, np.ndarray):
            NumPyLibrary().describe(x, name)  # raises if its bits do not tell its values
        if not isinstance(adapter, Importer) and x.device != like.device:
            raise ValueError(
                f"{first} is on {like.device}, but {name} is on {x.device}; move them to one device"
            )
    if isinstance(adapter, Importer) and not isinstance(like, np.ndarray):
        return with_imported(adapter, lambda own, *_: run(own), arrays, [None] * most, None)
    is_cupy = not (is_tensor(like) or isinstance(like, np.ndarray))
    with like.device if is_cupy else contextlib.nullcontext():
        return run(arrays)
