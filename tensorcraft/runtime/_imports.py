"""Runs a call whose arrays must first be converted to a library that the executor can use."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._arrays import Library, cupy_stream, stream_handle
from ._libraries import DLPACK_CPU, Importer, adapter_for
from ._settings import Settings, current_settings
from ._setup import import_cupy, require_gpu


def mixed_libraries(
    library: Library | Importer, array: Any, name: str, settings: Settings
) -> TypeError:
    other = adapter_for(array, name, settings.simulated is not None)
    return TypeError(
        f"{name} is a {other.name} array, but the first operand is a {library.name} array; "
        "convert them to one library (from_dlpack does so without a copy)"
    )


def with_imported(
    importer: Importer,
    run: Callable[[dict[str, Any], list[Any], Any], list[Any]],
    inputs: Mapping[str, Any],
    outs: Sequence[Any],
    stream: Any,
) -> list[Any]:
    """Converts the arrays, calls `run(inputs, outs, stream)`, and converts its results back."""
    settings = current_settings()
    for name, array in (*inputs.items(), *(("out", out) for out in outs if out is not None)):
        if adapter_for(array, name, settings.simulated is not None).name != importer.name:
            raise mixed_libraries(importer, array, name, settings)
    with contextlib.ExitStack() as stack:
        if stream is not None and not settings.simulated:
            # The copies, and the hand-over from a DLPack producer, go on that stream too.
            require_gpu()
            kind, index = next(iter(inputs.values())).__dlpack_device__()
            if kind != DLPACK_CPU:  # each device has its own current stream
                stack.enter_context(import_cupy().cuda.Device(index))
            stack.enter_context(cupy_stream(import_cupy(), stream_handle(stream)))
            stream = None
        converted = {name: importer.convert(array, name) for name, array in inputs.items()}
        targets = [None if out is None else importer.convert_out(out, "out") for out in outs]
        results = run(converted, targets, stream)
        return [importer.finish(result, out) for result, out in zip(results, outs)]
