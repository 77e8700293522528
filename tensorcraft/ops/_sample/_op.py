"""tc.sample and its record."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...core._builder import PlanBuilder
from ...core._call import call
from ...core._expression._operands import as_number
from ...core._op import Op, Request, Result
from ...core._sample import samples_beside
from ...core._select import select
from ...runtime._dtypes import FLOAT64, FLOATS, INT32, INT64, names
from ...runtime._libraries import is_array
from ...runtime._operand import Operand, dense_strides, merge_axes
from ...runtime._plan import Scalar
from .._rows._launch import require_float
from .._seeds import add_seed
from ._config import SampleConfig
from ._launch import VARIANTS, PerRow, Sampling

_MOST_TOKENS = 2**31 - 1
_INTEGERS = (INT32, INT64)
_ARRAY_DTYPES = {"temperature": FLOATS, "top_k": _INTEGERS, "top_p": FLOATS, "seed": _INTEGERS}
_NO_TOP_K = 0
_NO_TOP_P = 0x3FF0000000000000  # the bits of 1.0


def sample(
    logits: Any,
    *,
    temperature: Any = 1.0,
    top_k: Any = None,
    top_p: Any = None,
    seed: Any = None,
    config: SampleConfig | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """Draws a token from `softmax(logits / temperature)` along the last axis, as an int64.

    Each of the first four options is a number, or an array with a value for each row that is read
    on the device. A row with a NaN, or with nothing above -inf, gives -1.

    temperature: 0 takes the first of the greatest logits.
    top_k: keeps that many of the likeliest tokens, and any that equal the last of them.
    top_p: of those, keeps the likeliest until their share reaches it, and any that equal the last.
    seed: the same one gives the same tokens. By default, PyTorch's generator makes one for its
        tensors, and NumPy's global one for other arrays.
    """
    inputs: dict[str, Any] = {"logits": logits}
    numbers: dict[str, Any] = {}
    if is_array(temperature):
        inputs["temperature"] = temperature
    else:
        numbers["temperature"] = _checked_temperature(temperature)
    if is_array(top_k):
        inputs["top_k"] = top_k
    elif top_k is not None:
        numbers["top_k"] = _checked_top_k(top_k)
    if is_array(top_p):
        inputs["top_p"] = top_p
    elif top_p is not None:
        numbers["top_p"] = _checked_top_p(top_p)
    if seed is None and numbers.get("temperature") == 0:
        seed = 0  # nothing is random, so the library's generator is left alone
    add_seed(inputs, numbers, seed, stream, "an array of integers")
    return call(SAMPLE, (config,), inputs, (out,), numbers, stream)[0]


def _checked_temperature(value: Any) -> float:
    temperature = float(as_number(value, "temperature"))
    if not temperature >= 0:
        raise ValueError(f"temperature is {value}; pass a positive number, or 0 to be greedy")
    return temperature


def _checked_top_k(value: Any) -> Any:
    count = as_number(value, "top_k")
    if isinstance(value, bool) or isinstance(count, float):
        raise TypeError(f"top_k is {value!r}; pass an integer")
    if count < 1:
        raise ValueError(f"top_k is {count}; pass 1 or more, or None for no limit")
    return min(count, _MOST_TOKENS)


def _checked_top_p(value: Any) -> float:
    share = float(as_number(value, "top_p"))
    if not 0 <= share <= 1:
        raise ValueError(f"top_p is {value}; pass from 0 to 1")
    return share


class Options(NamedTuple):
    config: SampleConfig | None


def _infer(request: Request) -> list[Result]:
    logits = request.arrays["logits"]
    if logits.ndim == 0:
        raise ValueError("logits has no axes; pass an array whose last axis is the tokens")
    return [Result(logits.shape[:-1], INT64)]


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    logits, (out,), (config,) = request.arrays["logits"], results, request.options
    require_float(logits, "logits")
    if not 1 <= logits.shape[-1] <= _MOST_TOKENS:
        raise ValueError(
            f"logits has shape {logits.shape}; its last axis must have 1 to {_MOST_TOKENS} tokens"
        )
    arrays = {"out": out, "logits": logits, "sharers": _sharers(out, request.arrays.get("seed"))}
    for name, dtypes in _ARRAY_DTYPES.items():
        if array := request.arrays.get(name):
            if array.dtype not in dtypes:
                raise TypeError(f"{name} is {array.dtype}; convert it to one of {names(dtypes)}")
            arrays[name] = _for_each_row(array, out.shape, name)
    arrays = dict(zip(arrays, merge_axes(list(arrays.values()), out.ndim)))

    def per_row(name: str, otherwise: int = 0) -> PerRow:
        if name not in request.numbers:
            return PerRow(arrays.get(name), otherwise)
        dtype = FLOAT64 if _ARRAY_DTYPES[name] is FLOATS else INT64
        return PerRow(None, Scalar([*request.numbers].index(name), dtype))

    problem = Sampling(
        logits=arrays["logits"],
        out=arrays["out"],
        temperature=per_row("temperature"),
        top_k=per_row("top_k", _NO_TOP_K),
        top_p=per_row("top_p", _NO_TOP_P),
        seed=per_row("seed"),
        sharer_strides=arrays["sharers"].strides,
        filters=" ".join(x for x in ("top_k", "top_p") if x in arrays or x in request.numbers),
    )
    if out.size:
        select(builder, problem, "auto", config)
    else:
        problem.allowed("auto", config)


def _for_each_row(array: Operand, rows: tuple[int, ...], name: str) -> Operand:
    """An array of one element serves any rows, even the single one of a vector of logits."""
    return (array.view((), ()) if array.size == 1 else array).broadcast_to(rows, name)


def _sharers(out: Operand, seed: Operand | None) -> Operand:
    """Only its strides count. They number the rows along the axes that the seed lacks."""
    lengths = (1,) * out.ndim + (seed.shape if seed else ())
    shape = [n if own == 1 else 1 for n, own in zip(out.shape, lengths[len(lengths) - out.ndim :])]
    return out.view(shape, dense_strides(shape)).broadcast_to(out.shape, "seed")


SAMPLE = Op(
    name="sample",
    inputs=("logits", *_ARRAY_DTYPES),
    outputs=("tokens",),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__),
    variants=VARIANTS,
)
