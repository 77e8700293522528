"""Runs a call whose arrays must first be converted to a library that the executor can use."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ._arrays import HOST, Library, cupy_stream, stream_handle
from ._dlpack import GPU_DEVICES
from ._libraries import Importer, adapter_for
from ._loans import Loan, in_use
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
    *,
    pointer_names: Sequence[str] | None = None,
) -> list[Any]:
    """Converts the arrays, calls `run(inputs, outs, stream)`, and converts its results back.

    Another library's memory is held until the work is done, and that library sees what is written.

    pointer_names: for a user's kernel, the parameter of each out. It may only be read.
    """
    settings = current_settings()
    simulated = settings.simulated is not None
    names = ["out"] * len(outs) if pointer_names is None else pointer_names
    given = [(name, out) for name, out in zip(names, outs) if out is not None]
    for name, array in (*inputs.items(), *given):
        if adapter_for(array, name, simulated).name != importer.name:
            raise mixed_libraries(importer, array, name, settings)
    handle = None
    if stream is not None and not simulated:
        require_gpu()
        handle, stream = stream_handle(stream), None

    # Before CuPy's stream changes, since a producer that is built on CuPy hands over from it.
    read = [importer.borrow(array, name, handle) for name, array in inputs.items()]
    written = [None if x is None else importer.borrow(x, n, handle) for n, x in zip(names, outs)]
    for name, loan in zip(names, written):
        if loan:
            (loan.check_out if pointer_names is None else loan.check_pointer)(name)

    with contextlib.ExitStack() as stack:
        if handle is not None or any(read) or any(written):
            arrays = [*inputs.values(), *(out for _, out in given)]
            stack.enter_context(_on_launch_stream(arrays, _on_gpu(read), _on_gpu(written), handle))
        converted = {
            name: loan.view if loan else importer.convert(array, name)
            for (name, array), loan in zip(inputs.items(), read)
        }
        targets = [
            loan.view if loan else None if out is None else importer.convert_out(out, name)
            for name, out, loan in zip(names, outs, written)
        ]
        results = run(converted, targets, stream)
        return [importer.finish(result, out) for result, out in zip(results, outs)]


def _on_gpu(loans: Sequence[Loan | None]) -> list[Loan]:
    return [loan for loan in loans if loan and loan.device != HOST]


@contextlib.contextmanager
def _on_launch_stream(
    arrays: Sequence[Any], read: list[Loan], written: list[Loan], stream: int | None
) -> Iterator[None]:
    """Sends CuPy's copies and allocations to the stream too, and settles the loans after it."""
    with contextlib.ExitStack() as stack:
        if read or written:
            cupy, device = import_cupy(), (read or written)[0].device
            stack.enter_context(cupy.cuda.Device(device))
            launch = cupy.cuda.get_current_stream().ptr if stream is None else stream
            stack.enter_context(in_use(read, written, device, launch))
        elif stream is not None and arrays:
            kind, device = arrays[0].__dlpack_device__()
            if kind in GPU_DEVICES:  # each device has its own current stream
                stack.enter_context(import_cupy().cuda.Device(device))
        if stream is not None:
            stack.enter_context(cupy_stream(import_cupy(), stream))
        yield
