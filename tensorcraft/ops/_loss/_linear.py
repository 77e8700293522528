"""tc.linear_cross_entropy: the logits of a chunk of rows at a time.

Training multiplies each chunk's gradient out before the next chunk replaces it, so the forward call
makes all three products, and the backward one only scales and rounds their sums.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ...core._autocast import narrowed
from ...core._builder import PlanBuilder, ceil_div, round_up
from ...core._call import call
from ...core._expression._operands import as_integer, as_softcap
from ...core._nested import add_step
from ...core._op import Array, Autocast, Call, Gradient, Op, Request, Result, Saved, Work
from ...core._sample import samples_beside
from ...core._task import task_kernel
from ...runtime._dtypes import FLOAT16, real_of
from ...runtime._operand import ALIGNMENT, Operand, merge_axes
from .._elementwise._evaluate import converted, evaluate
from .._elementwise._op import ELEMENTWISE
from .._epilogue import PREFIX
from .._gemm._op import GEMM
from .._reduce._op import REDUCE
from .._rows._launch import require_float
from ._rows import (
    Losses,
    check_target,
    counted,
    loss_result,
    numbered,
    rank,
    smoothing_number,
)

_TERMS = ("x", "weight", "bias")
_SUMS = ("sums0", "sums1", "sums2")
# Each chunk adds to the whole of the weight's gradient, so that needs long ones.
_CHUNK_BYTES = {True: 2**30, False: 2**29}  # by whether the weight needs a gradient
_SMALL_BYTES = 2**26  # of logits; more are always cut
_TILE_ROWS = 256
_LINE_BYTES = 128
_COPY_THREADS = 128
# Probabilities of a large vocabulary are subnormal in float16, and the loss scale is not yet known.
_FLOAT16_GAIN = 2**15


def linear_cross_entropy(
    x: Any,
    weight: Any,
    target: Any,
    bias: Any = None,
    *,
    softcap: float | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    chunk_rows: int | None = None,
    out: Any = None,
    stream: Any = None,
) -> Any:
    """`cross_entropy(linear(x, weight, bias), target)`, without holding all the logits.

    `weight` is (classes, features), and `target` has the shape of `x` without its last axis. The
    other options are those of `cross_entropy`.

    softcap: replaces each logit z by `softcap * tanh(z / softcap)`.
    chunk_rows: how many rows of logits exist at once. By default they take at most 1 GiB.
    """
    inputs = {"x": x, "weight": weight, "target": target}
    if bias is not None:
        inputs["bias"] = bias
    numbers = smoothing_number(label_smoothing)
    if softcap is not None:
        numbers = {"cap": as_softcap(softcap), **numbers}  # first, where the product looks for it
    chunk_rows = None if chunk_rows is None else as_integer(chunk_rows, "chunk_rows")
    options = (as_integer(ignore_index, "ignore_index"), reduction, chunk_rows, "")
    return call(LINEAR_CROSS_ENTROPY, options, inputs, (out,), numbers, stream)[0]


class Options(NamedTuple):
    ignore_index: int
    reduction: str
    chunk_rows: int | None
    # The inputs whose gradients are further results, such as "x weight". They are float32 or wider,
    # and those of the losses' sum, with each loss weighed by the input "grad" or else by `_gain`.
    sums: str


def _gain(is_float16: bool) -> int:
    return _FLOAT16_GAIN if is_float16 else 1


def _infer(request: Request) -> list[Result]:
    arrays, options, dtype = request.arrays, request.options, request.arrays["x"].dtype
    sums = [Result(arrays[name].shape, real_of(dtype)) for name in options.sums.split()]
    return [loss_result(arrays["target"], dtype, options.reduction), *sums]


def _check(arrays: Mapping[str, Operand], options: Options) -> None:
    x, weight, bias = arrays["x"], arrays["weight"], arrays.get("bias")
    for name, array in arrays.items():
        if name != "target":
            require_float(array, name)
    if weight.dtype != x.dtype:
        raise TypeError(f"x is {x.dtype} and weight is {weight.dtype}; convert them to one dtype")
    check_target(arrays["target"], x, "x", options.ignore_index)
    if weight.ndim != 2 or weight.shape[1] != x.shape[-1] or weight.shape[0] == 0:
        raise ValueError(
            f"x has shape {x.shape} and weight {weight.shape}; weight must be (classes, "
            f"{x.shape[-1]}), with at least one class"
        )
    if bias and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {bias.shape}; pass shape {weight.shape[:1]}")
    if options.chunk_rows is not None and options.chunk_rows < 1:
        raise ValueError(f"chunk_rows is {options.chunk_rows}; pass at least 1, or None")


def _chunk_rows(rows: int, row_bytes: int, sums_weight: bool) -> int:
    """Chunks of about one size, in whole tiles if they are long enough."""
    most = max(_CHUNK_BYTES[sums_weight] // row_bytes, 1)
    unit = _TILE_ROWS if min(most, rows // 2) >= _TILE_ROWS else 1
    chunks = max(ceil_div(rows, most // unit * unit), 2 if rows * row_bytes > _SMALL_BYTES else 1)
    return round_up(ceil_div(max(rows, 1), chunks), unit)


def _plan(builder: PlanBuilder, request: Request, results: Sequence[Operand]) -> None:
    arrays, numbers, _, options = request
    _check(arrays, options)
    x, weight, target = arrays["x"], arrays["weight"], arrays["target"]
    out, sums = results[0], dict(zip(options.sums.split(), results[1:]))
    rows, (classes, features) = target.size, weight.shape
    size = options.chunk_rows or _chunk_rows(rows, classes * x.dtype.size, "weight" in sums)
    size = max(min(size, rows), 1)
    whole = Losses(builder, target, options.ignore_index, numbers)
    losses = whole.room(out, options.reduction)

    # An operand cannot start inside its array, so chunks go by way of scratch.
    (flat,) = merge_axes([x], x.ndim - 1)
    is_whole = size >= rows and flat.ndim == 2
    x_room = flat if is_whole else _lines(builder, size, features, x)
    logits_room = _lines(builder, size, classes, x)
    dx = sums["x"].view((rows, features), (features, 1)) if "x" in sums else None
    dx_room = dx and (dx if is_whole else builder.scratch((size, features), dx.dtype))
    dbias_room = builder.scratch((classes,), out.dtype) if "bias" in sums else None

    for chunk in range(max(ceil_div(rows, size), 1)):  # with no rows, the sums are still zeroed
        first = chunk * size
        count = min(size, rows - first)
        x_part, logits = _first_rows(x_room, count), _first_rows(logits_room, count)
        if count:
            if not is_whole:
                _copy_rows(builder, count, x, first, x_part, 0)
            _add_logits(builder, request, x_part, logits)
            part, grad = whole._replace(first=first), arrays.get("grad")
            if sums:
                gain = _gain(x.dtype == FLOAT16 and not grad)
                part.add_gradient(logits, logits, gain=gain, grad=grad, losses=losses)
            else:
                part.add_losses(logits, losses)
        if dx and dx_room:
            _add_product(builder, logits, weight, _first_rows(dx_room, count), False)
            if not is_whole:
                _copy_rows(builder, count, dx_room, 0, dx, first)
        if "weight" in sums:
            _add_product(builder, logits.transposed(), x_part, sums["weight"], chunk > 0)
        if dbias_room:
            _add_column_sums(builder, logits, sums["bias"], dbias_room if chunk else None)
    whole.add_total(losses, out, options.reduction)


def _lines(builder: PlanBuilder, rows: int, length: int, like: Operand) -> Operand:
    """Scratch whose rows are aligned, as tensor cores need them."""
    room = builder.scratch((rows, round_up(length, _LINE_BYTES // like.dtype.size)), like.dtype)
    return room.view((rows, length), room.strides)


def _first_rows(x: Operand, count: int) -> Operand:
    return x.view((count, x.shape[1]), x.strides)


def _add_logits(builder: PlanBuilder, request: Request, x: Operand, logits: Operand) -> None:
    arrays, value = {"a": x, "b": request.arrays["weight"]}, "acc"
    if "bias" in request.arrays:
        arrays[PREFIX + "bias"], value = request.arrays["bias"], "(acc + bias)"
    numbers: dict[str, type] = {}
    if "cap" in request.numbers:
        numbers[PREFIX + "cap"], value = float, f"cap * tanh({value} * (1 / cap))"
    epilogue = None if value == "acc" else value
    options = {"form": "linear", "epilogue": epilogue, "version": "auto"}
    add_step(builder, GEMM, arrays, numbers, logits, **options)


def _add_product(builder: PlanBuilder, a: Operand, b: Operand, out: Operand, adds: bool) -> None:
    arrays = {"a": a, "b": b, **({"bias": out} if adds else {})}
    add_step(builder, GEMM, arrays, {}, out, form="gemm", version="auto")


def _add_column_sums(builder: PlanBuilder, x: Operand, out: Operand, room: Operand | None) -> None:
    """With `room`, they are added to what `out` has."""
    options = {"expression": "sum(x)", "axis": (0,), "keepdims": False, "dropped": 0}
    add_step(builder, REDUCE, {"x": x}, {}, room or out, **options)
    if room:
        add_step(builder, ELEMENTWISE, {"a": out, "b": room}, {}, out, expression="a + b")


def _copy_rows(
    builder: PlanBuilder, count: int, source: Operand, start: int, target: Operand, place: int
) -> None:
    length = source.shape[-1]
    is_wide = length * source.dtype.size % ALIGNMENT == 0 and all(
        x.strides[-1] == 1 and x.alignment(-1) == ALIGNMENT for x in (source, target)
    )
    fields = {
        "source": numbered(source, source.ndim - 1, start),
        "target": numbered(target, 1, place),
        "step": source.strides[-1],
        "length": length,
    }
    kernel = task_kernel(
        "loss",
        "copy_rows",
        {"Element": source.dtype.cpp},
        kWidth=ALIGNMENT // source.dtype.size if is_wide else 1,
        kSourceRank=rank(fields["source"]),
        kTargetRank=1,
    )
    if length:
        builder.launch(kernel, count, _COPY_THREADS, [fields])


def _for_training(whole: Call, needs: Collection[str]) -> Call:
    """If each row's loss will have a gradient of its own, nothing can be summed yet."""
    ignore_index, reduction, chunk_rows, _ = whole.options
    names = [name for name in _TERMS if name in needs and reduction != "none"]
    options = (ignore_index, reduction, chunk_rows, " ".join(names))
    return Call(
        whole.op, options, whole.inputs, (None,) * (1 + len(names)), whole.numbers, whole.stream
    )


def _has_sums(options: Options, needs: Collection[str]) -> bool:
    return set(options.sums.split()).issuperset(needs)


def _keeps(options: Options, needs: Collection[str]) -> Collection[str]:
    return ("target", *(_SUMS if _has_sums(options, needs) else _TERMS))


def _backward(saved: Saved, grads: Sequence[Array]) -> Mapping[str, Array]:
    options, numbers, arrays, _, dtypes, needs = saved
    g = grads[0]
    if options.reduction == "mean":
        rows = (counted(options.ignore_index), None, False, None, 0)
        (count,) = call(REDUCE, rows, {"target": arrays["target"]})
        g = evaluate("g / max(count, 1)", g.dtype, g=g, count=count)
    if _has_sums(options, needs):
        gain = _gain(str(dtypes["x"]).removeprefix("torch.") == "float16")
        sums = zip(options.sums.split(), _SUMS)
        return {
            name: evaluate(f"x * (g * {1 / gain})", dtypes[name], x=arrays[kept], g=g)
            for name, kept in sums
            if name in needs
        }
    names = [name for name in _TERMS if name in needs]
    inputs = {name: arrays[name] for name in ("target", *_TERMS) if name in dtypes} | {"grad": g}
    again = tuple(options._replace(reduction="none", sums=" ".join(names)))
    _, *found = call(LINEAR_CROSS_ENTROPY, again, inputs, (None,) * (1 + len(names)), numbers)
    return {name: converted(x, dtypes[name]) for name, x in zip(names, found)}


def _autocast(dtypes: Mapping[str, str], target: str) -> Mapping[str, str]:
    return narrowed(dtypes, ("x", "weight"), target)


def _work(request: Request, _: Sequence[Operand]) -> Work:
    arrays, sums = request.arrays, request.options.sums.split()
    products = 1 + ("x" in sums) + ("weight" in sums)
    return Work(2 * products * arrays["target"].size * arrays["weight"].size, arrays["x"].dtype)


LINEAR_CROSS_ENTROPY = Op(
    name="linear_cross_entropy",
    inputs=("x", "weight", "target", "bias", "grad"),
    outputs=("loss", *_SUMS),
    options=Options,
    infer=_infer,
    plan=_plan,
    samples=samples_beside(__name__, "linear"),
    gradient=Gradient(
        lambda whole: () if "grad" in whole.inputs else _TERMS, _keeps, _backward, _for_training
    ),
    autocast=Autocast(_autocast),
    work=_work,
)
