"""tc.quantize_weight and its result, tc.QuantizedWeight."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ...core._call import call
from ...core._described import described
from ...core._expression._operands import as_integer
from . import _interchange
from ._conversions import DEQUANTIZE, QUANTIZE_WEIGHT
from ._format import BITS, MX_GROUP, fields_of, parsed, spelled
from ._layout import indices_like, is_tensor

_USUAL_GROUP = 128
_CANARY = [1, 2, 3, 4]


class QuantizedWeight:
    """A weight of shape (out, in) or (experts, out, in), in 4 or 8 bits, for `tc.linear`.

    Each value is (code - zero) x scale, and `group_size` neighbours in a row share the last two.
    Make one with `quantize_weight` or a `from_` method. It stays in its arrays' library and on
    their device, and `weight[i]` is one expert's matrix.
    """

    def __init__(self, _form: str, _data: Any, _order: Any = None) -> None:
        self._form, self._data, self._order = _form, _data, _order

    @property
    def kind(self) -> str:
        """One of "int4", "int8", "fp8" and "mxfp4"."""
        return fields_of(self._form).kind

    @property
    def group_size(self) -> int:
        return fields_of(self._form).group_size

    @property
    def dtype(self) -> str:
        """What `dequantize` gives by default: "float16" or "bfloat16"."""
        return fields_of(self._form).dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return fields_of(self._form).shape

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return math.prod(self._data.shape) + (0 if self._order is None else 4 * self.shape[-1])

    @classmethod
    def from_awq(cls, qweight: Any, scales: Any, qzeros: Any) -> "QuantizedWeight":
        """From the tensors of a 4-bit AWQ checkpoint of version "gemm"."""
        return cls._of(_interchange.from_awq(qweight, scales, qzeros))

    @classmethod
    def from_gptq(
        cls,
        qweight: Any,
        scales: Any,
        qzeros: Any,
        g_idx: Any = None,
        *,
        group_size: int | None = None,
        checkpoint_format: str = "gptq",
        zeros_borrow: bool | None = None,
    ) -> "QuantizedWeight":
        """From the tensors of a 4-bit GPTQ checkpoint.

        group_size, checkpoint_format: as in its config.
        zeros_borrow: whether its writer let a zero of 0 borrow from the next when it subtracted
            one. Only `sym=False` checkpoints can need it, and those that do raise without it.
        """
        arrays = qweight, scales, qzeros, g_idx
        return cls._of(_interchange.from_gptq(*arrays, group_size, checkpoint_format, zeros_borrow))

    @classmethod
    def from_mxfp4(cls, blocks: Any, scales: Any, *, dtype: Any = "bfloat16") -> "QuantizedWeight":
        """From the uint8 tensors of an MXFP4 checkpoint, such as gpt-oss."""
        return cls._of(_interchange.from_mxfp4(blocks, scales, dtype))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "QuantizedWeight":
        """From what `to_dict` gave, whose arrays may have moved to another library or device."""
        return cls._of(_interchange.from_saved(saved))

    def to_dict(self) -> dict[str, Any]:
        """The saved form, which pickles hold too: a version, the sizes, and plain arrays."""
        return _interchange.saved(_interchange.Parts(parsed(self._form), self._data, self._order))

    def dequantize(self, dtype: Any = None, *, out: Any = None, stream: Any = None) -> Any:
        """The values as a dense array: those that `linear` multiplies an `x` of this dtype by."""
        inputs = self._inputs("data")
        return call(DEQUANTIZE, (self._form, dtype), inputs, (out,), stream=stream)[0]

    def moved(self, move: Callable[[Any], Any]) -> "QuantizedWeight":
        """With `move(array)` for each of its arrays, such as `cupy.asarray` or `Tensor.cuda`."""
        order = None if self._order is None else move(self._order)
        return QuantizedWeight(self._form, move(self._data), order)

    def __getitem__(self, expert: int) -> "QuantizedWeight":
        kind, shape, group_size, dtype = fields_of(self._form)
        if len(shape) != 3:
            raise TypeError(f"the weight has shape {shape}, so there are no experts to index")
        expert = as_integer(expert, "expert")
        if not -shape[0] <= expert < shape[0]:
            raise IndexError(f"expert is {expert}, but the weight has {shape[0]}")
        form = spelled(kind, shape[1:], group_size, dtype)
        return QuantizedWeight(form, self._data[expert], self._order)

    def swapaxes(self, first: int, second: int) -> "SwappedWeight":
        """With axes 1 and 2, a view of shape (experts, in, out) for `grouped_gemm`."""
        _check_swap(self.shape, first, second)
        return SwappedWeight(self)

    def __repr__(self) -> str:
        return (
            f"QuantizedWeight(kind={self.kind!r}, shape={self.shape}, "
            f"group_size={self.group_size}, dtype={self.dtype!r})"
        )

    def __getstate__(self) -> dict[str, Any]:
        # torch.save's legacy format fills tensors only after __setstate__ has read them.
        canary = {"canary": indices_like(self._data, _CANARY)} if is_tensor(self._data) else {}
        return self.to_dict() | canary

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "canary" in state and state.pop("canary").tolist() != _CANARY:
            raise ValueError(
                "a QuantizedWeight cannot be loaded before its tensors are; save it in "
                "torch.save's default format, or save to_dict()"
            )
        vars(self).update(vars(self.from_dict(state)))

    @classmethod
    def _of(cls, parts: _interchange.Parts) -> "QuantizedWeight":
        (kind, shape, group_size, dtype), data, order = parts
        return cls(spelled(kind, shape, group_size, dtype.name), data, order)

    def _inputs(self, name: str) -> dict[str, Any]:
        """For a call."""
        if self._order is None:
            return {name: self._data}
        return {name: self._data, "order": self._order}


class SwappedWeight:
    """What `QuantizedWeight.swapaxes` gives. Only `grouped_gemm` takes it."""

    def __init__(self, weight: QuantizedWeight) -> None:
        self._weight = weight

    @property
    def shape(self) -> tuple[int, int, int]:
        experts, rows, columns = self._weight.shape
        return experts, columns, rows

    def swapaxes(self, first: int, second: int) -> QuantizedWeight:
        _check_swap(self.shape, first, second)
        return self._weight


def _check_swap(shape: tuple[int, ...], first: int, second: int) -> None:
    if len(shape) != 3:
        raise ValueError(
            f"the weight has shape {shape}, and only one with experts can be swapped; tc.linear "
            "multiplies by the transpose, and tc.matmul by the weight itself"
        )
    if sorted([x + 3 if x < 0 else x for x in (first, second)]) != [1, 2]:
        raise ValueError(f"the axes are {first} and {second}, but only 1 and 2 can be swapped")


def quantize_weight(
    weight: Any,
    kind: str,
    *,
    group_size: int | None = None,
    dtype: Any = None,
    stream: Any = None,
) -> QuantizedWeight:
    """Rounds a weight of shape (out, in) or (experts, out, in) to its nearest codes.

    kind: "int4", which has a zero for each group, "int8", "fp8" (e4m3) or "mxfp4".
    group_size: a multiple of 16, or -1 for whole rows. By default 128, and for mxfp4 always 32.
    dtype: of the scales and the values. By default float16 for a float16 weight, else bfloat16.
    """
    view = weight if hasattr(weight, "shape") else described(weight, "weight")
    if kind not in BITS:
        raise ValueError(f"kind is {kind!r}; use one of {', '.join(BITS)}")
    shape = tuple(view.shape)
    if len(shape) not in (2, 3):
        raise ValueError(f"weight has shape {shape}; pass (out, in) or (experts, out, in)")
    if group_size is None:
        group_size = MX_GROUP if kind == "mxfp4" else _USUAL_GROUP
    group_size = as_integer(group_size, "group_size")
    group_size = max(shape[-1], 1) if group_size == -1 else group_size
    if dtype is None:
        dtype = "float16" if _name(view.dtype) == "float16" else "bfloat16"
    if _name(dtype) not in ("float16", "bfloat16"):
        raise TypeError(f"dtype is {_name(dtype)}; use float16 or bfloat16")
    form = spelled(kind, shape, group_size, _name(dtype))
    data = call(QUANTIZE_WEIGHT, (form,), {"weight": weight}, stream=stream)[0]
    return QuantizedWeight(form, data)


def _name(dtype: Any) -> str:
    """torch.compile traces this."""
    return dtype.__name__ if isinstance(dtype, type) else str(dtype).split(".")[-1]
