"""tc.vjp: the gradient of one operation, on arrays of any library."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..runtime._arrays import stream_handle
from ..runtime._dtypes import RARE, as_dtype
from ..runtime._imports import mixed_libraries, with_imported
from ..runtime._libraries import Importer, adapter_for, is_array
from ..runtime._settings import current_settings, using
from ..runtime._torch_arrays import TorchLibrary
from ._autocast import casts_for, with_casts
from ._call import call
from ._described import described
from ._op import Array, Call, Saved, in_training

Pullback = Callable[..., tuple[Array | None, ...]]


def vjp(operation: Callable[..., Any], /, *args: Any, **options: Any) -> tuple[Any, Pullback]:
    """Runs one operation, and returns its result and a function that gives its gradients.

    >>> y, pullback = tc.vjp(tc.linear, x, weight, bias, activation="gelu")
    >>> dx, dweight, dbias = pullback(dy)

    `pullback` takes the gradient of the result, or a tuple of them for a tuple of results. It
    returns one gradient for each positional argument: None for a number, an integer array, and
    rope's tables. It reads the arguments and the result again, so leave them unchanged until then.
    """
    settings, args = current_settings(), _told_apart(args)
    seen: list[tuple[Call, Sequence[Array], Sequence[Array]]] = []
    names: list[str | None] = []
    uncast: dict[str, Any] = {}  # the dtypes that inputs had before autocast

    def run(whole: Call) -> Sequence[Array]:
        if seen:
            raise ValueError("tc.vjp takes one operation, and this function calls several")
        names.extend(_differentiable(whole, args, options))
        cast = _autocast(whole)
        uncast.update({n: x.dtype for n, x in whole.inputs.items() if cast.inputs[n] is not x})
        trained = in_training(cast, [name for name in names if name])
        inner = current_settings()  # the function may have entered tc.batch_invariant() itself
        is_same = inner.is_invariant == settings.is_invariant
        with using(settings if is_same else inner.changed(on_call=settings.on_call)):
            results = call(*trained)
        seen.append((trained, results, results[: len(whole.outs)]))
        return seen[0][2]

    with using(settings.changed(on_call=run)):
        result = operation(*args, **options)
    returned = result if isinstance(result, tuple) else (result,)
    if not seen or list(map(id, returned)) != list(map(id, seen[0][2])):
        raise ValueError("tc.vjp takes one of TensorCraft's operations, such as tc.linear")

    def pullback(grad: Any, *, stream: Any = None) -> tuple[Array | None, ...]:
        with using(settings):
            found = _backward(*seen[0], [name for name in names if name], uncast, grad, stream)
        return tuple(name and found[name] for name in names)

    return result, pullback


def _told_apart(args: Sequence[Any]) -> tuple[Any, ...]:
    """Inputs are matched to arguments by identity, so an array that comes again becomes a view."""
    return tuple(
        x.reshape(x.shape)
        if is_array(x) and hasattr(x, "reshape") and any(x is y for y in args[:place])
        else x
        for place, x in enumerate(args)
    )


def _autocast(whole: Call) -> Call:
    """With PyTorch's casts made here, so that the gradient sees the arrays that the kernels saw."""
    arrays, simulated = [*whole.inputs.values()], current_settings().simulated is not None
    library = adapter_for(arrays[0], "an input", simulated)
    if not isinstance(library, TorchLibrary) or not library.are_tensors(arrays):
        return whole
    if (casts := casts_for(library.torch, whole)) is None:
        return whole
    with contextlib.ExitStack() as stack:
        if whole.stream is not None and arrays[0].is_cuda:
            handle = stream_handle(whole.stream)
            stack.enter_context(library.on_stream(handle, arrays[0].get_device()))
        return with_casts(library.torch, whole, casts)


def _differentiable(
    whole: Call, args: Sequence[Any], options: Mapping[str, Any]
) -> list[str | None]:
    """For each positional argument, its name as an input if it has a gradient."""
    gradient = whole.op.gradient
    typed = {name: described(x, name) for name, x in whole.inputs.items()}
    having = gradient.inputs(whole._replace(inputs=typed)) if gradient else ()
    if not having or any(out is not None for out in whole.outs):
        raise ValueError(
            f"{whole.op.name} has no gradient, or none with these options; docs/gradients.md "
            "lists those that have one"
        )
    unclaimed = {name: x for name, x in whole.inputs.items() if options.get(name) is not x}
    names: list[str | None] = []
    for place, arg in enumerate(args):
        name = next((name for name, x in unclaimed.items() if x is arg), None)
        if name is None and is_array(arg):
            raise ValueError(
                f"argument {place} does not reach {whole.op.name} as it is; tc.vjp takes one of "
                "TensorCraft's operations, such as tc.linear"
            )
        unclaimed.pop(name or "", None)
        kind = name and name in having and as_dtype(typed[name].dtype, name, RARE).kind
        names.append(name if kind in ("float", "complex") else None)
    if any(x is arg for x in unclaimed.values() for arg in args):
        raise ValueError(
            f"an argument reaches {whole.op.name} more than once; pass it once for each use, and "
            "add its gradients"
        )
    return names


def _backward(
    whole: Call,
    results: Sequence[Array],
    returned: Sequence[Array],
    needs: list[str],
    uncast: Mapping[str, Any],
    grad: Any,
    stream: Any,
) -> Mapping[str, Array]:
    op, gradient = whole.op, whole.op.gradient
    assert gradient is not None
    grads = list(grad) if isinstance(grad, tuple | list) else [grad]
    if len(grads) != len(returned):
        raise ValueError(
            f"grad has {len(grads)} array(s), and the call has {len(returned)} results"
        )
    outputs = op.outputs[: len(results)]
    # An expression may call its operands anything, so only they have plain names here.
    arrays = {**whole.inputs, **{f"the {name}": x for name, x in zip(outputs, results)}}
    arrays |= {f"the gradient of the {name}": x for name, x in zip(outputs, grads)}
    simulated = current_settings().simulated is not None
    adapters = {name: adapter_for(x, name, simulated) for name, x in arrays.items()}

    def run(converted: Mapping[str, Array], _: Any, stream: Any) -> list[Array]:
        usable = {**arrays, **converted}
        made = {name: usable[f"the {name}"] for name in outputs}
        seeds = [usable[f"the gradient of the {name}"] for name in outputs[: len(grads)]]
        for x, seed in zip(made.values(), seeds):
            if seed.shape != x.shape:
                raise ValueError(
                    f"grad has shape {tuple(seed.shape)}, and its result {tuple(x.shape)}"
                )
        inputs = {name: usable[name] for name in whole.inputs}
        saved = Saved(
            op.options._make(whole.options),
            whole.numbers,
            made | inputs,
            {name: x.shape for name, x in inputs.items()},
            {name: x.dtype for name, x in inputs.items()},
            needs,
        )
        first = next(iter(inputs.values()))
        with adapter_for(first, "an input", simulated).computing(first, stream):  # type: ignore[union-attr]
            found = gradient.backward(saved, seeds)
            return [found[x].to(uncast[x]) if x in uncast else found[x] for x in needs]

    foreign = {name: arrays[name] for name, x in adapters.items() if isinstance(x, Importer)}
    library: Any = next(iter(adapters.values()))
    if not isinstance(library, Importer):
        for name, x in arrays.items():  # a sum's gradient is passed on, and no call would see it
            if not isinstance(x, library.array_type):
                raise mixed_libraries(library, x, name, current_settings())
        return dict(zip(needs, run({}, None, stream)))
    importer: Any = adapters[next(iter(foreign))]
    return dict(zip(needs, with_imported(importer, run, foreign, [None] * len(needs), stream)))
