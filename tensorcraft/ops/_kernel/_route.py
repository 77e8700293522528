"""The road of a launch, for one kernel and one tuple of argument types.

Types are checked once, here. Layouts and limits are checked once for each _Prepared. What is left
for a repeated launch is a look-up, the packing of the arguments, and the driver's call.
"""

import contextlib
import functools
import struct
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime import _trace
from ...runtime._arrays import HOST, Layout, Library, NumPyLibrary, cupy_stream, stream_handle
from ...runtime._errors import ConfigError
from ...runtime._imports import mixed_libraries
from ...runtime._libraries import Importer, NumPyImporter, adapter_for, is_array
from ...runtime._plan import Launch
from ...runtime._settings import Settings
from ...runtime._setup import import_cupy, require_gpu
from ...runtime._staging import StagedProgram
from ...runtime._user_launch import Packing, UserProgram
from .. import _bounded
from .._dispatch import common_device
from ._limits import Geometry
from ._parameters import Parameter, parameters_of
from ._variant import Variant

_MAX_PREPARED = 1024


@dataclass(frozen=True, slots=True)
class _Prepared:
    device: int
    executor: Any
    launch: Launch
    program: UserProgram | None  # None if there is nothing to do


class Route:
    """For arrays that a Library describes. NumPy's are staged if the kernel runs on a GPU."""

    def __init__(
        self,
        variant: Variant,
        settings: Settings,
        library: Library,
        parameters: Sequence[Parameter],
        args: Sequence[Any],
    ) -> None:
        self._variant = variant
        self._settings = settings
        self._library = library
        self._parameters = parameters
        self._packing = Packing([parameter.code for parameter in parameters])
        conversions = ((p.index, p.conversion(args[p.index])) for p in parameters)
        self._conversions = [(index, convert) for index, convert in conversions if convert]
        arrays = _arrays(parameters, args)
        self._arrays = [(p.index, p.name) for p in arrays]
        self._written = [(p.index, p.name) for p in arrays if not p.type.is_const]
        # Arrays on the host, or none at all, name neither a GPU nor a stream.
        self._is_staged = isinstance(library, NumPyLibrary) and not settings.simulated
        self._stream: Callable[[int], int] = _usual_stream if self._is_staged else library.stream
        self._places = [p.index for p in arrays]
        # The simulator copies arrays, so it needs their shapes too.
        self._glance = (
            functools.partial(Library.glance, library) if settings.simulated else library.glance
        )
        self._prepared: dict[Hashable, _Prepared] = {}

    def run(
        self,
        grid: Any,
        block: Any,
        args: Sequence[Any],
        shared_mem: Any,
        stream: Any,
        only_check: bool = False,
    ) -> None:
        library, values = self._library, list(args)
        key = [grid, block, shared_mem, self._is_staged and current_device(self._settings)]
        try:
            self._glance(values, self._places, key)
            prepared = self._prepared.get(tuple(key))
        except (TypeError, ValueError, RuntimeError):
            prepared = None  # a size is a list, or an array is wrong in a way that _prepare names
        if prepared is None:
            prepared = self._prepare(args, key)
        for index, convert in self._conversions:
            values[index] = convert(values[index])
        if only_check or prepared.program is None:
            self._check_values(args)
            return
        for index, name in self._written:
            library.will_write(args[index], name)

        device = prepared.device
        if stream is None:
            stream = self._stream(device)
        elif device == HOST:
            library.on_stream(0, device)  # raises
        else:
            stream = stream_handle(stream)
        try:
            if device == HOST or prepared.executor.is_current():
                prepared.program.run(values, stream)
            else:
                with prepared.executor.current():
                    prepared.program.run(values, stream)
        except (struct.error, OverflowError):
            self._check_values(args)
            raise
        if self._variant.unreported or _trace.open_traces.get():
            _trace.record([prepared.launch], [self._variant.take_news(prepared.executor)])

    def _check_values(self, args: Sequence[Any]) -> None:
        for parameter in self._parameters:
            parameter.check_value(args[parameter.index])

    def _prepare(self, args: Sequence[Any], key: list[Any]) -> _Prepared:
        grid, block, shared_mem = key[:3]
        layouts = [self._library.describe(args[index], name)[1] for index, name in self._arrays]
        device = self._device(layouts)
        executor = self._settings.executor(device)
        geometry = Geometry.checked(grid, block, shared_mem, executor.device)
        sizes = (tuple(size) if isinstance(size, list) else size for size in (grid, block))
        hashable = (*sizes, *key[2:])
        with contextlib.suppress(KeyError):
            return self._prepared[hashable]

        variant = self._variant
        kernel = variant.loaded(executor)
        geometry.check_kernel(variant.name, kernel, executor.device)
        arrays = [
            self._parameters[index].array_argument(layout, self._library, name in variant.strided)
            for (index, name), layout in zip(self._arrays, layouts)
        ]
        launch, program = variant.launch(geometry), None
        if all(geometry.grid):
            program = kernel.program(launch, self._packing, arrays)
            program = StagedProgram(program, arrays) if self._is_staged and arrays else program
        elif all(array.bytes.size for array in arrays):
            raise ConfigError(
                f"grid is {grid}, which has no blocks, though no array is empty; round up with "
                "-(-n // size)"
            )
        prepared = _Prepared(device, executor, launch, program)
        if not all(array.bytes.size for array in arrays):
            return prepared  # it was let off checks that others with the same key would need
        _bounded.store(self._prepared, hashable, prepared, _MAX_PREPARED)
        return prepared

    def _device(self, layouts: Sequence[Layout]) -> int:
        if self._is_staged or not layouts:
            return current_device(self._settings)
        named = [(name, layout) for (_, name), layout in zip(self._arrays, layouts)]
        return common_device(named, self._settings)


class ImportingRoute:
    """For tc.Tensor and DLPack producers, whose arrays are viewed as another library's."""

    def __init__(
        self, variant: Variant, settings: Settings, importer: Importer, arrays: Sequence[Parameter]
    ) -> None:
        self._variant = variant
        self._settings = settings
        self._importer = importer
        self._arrays = arrays
        self._inner: AnyRoute | None = None

    def run(
        self,
        grid: Any,
        block: Any,
        args: Sequence[Any],
        shared_mem: Any,
        stream: Any,
        only_check: bool = False,
    ) -> None:
        importer, views = self._importer, list(args)
        with contextlib.ExitStack() as stack:
            if stream is not None and not self._settings.simulated:
                # A producer hands its array over to the current stream.
                stack.enter_context(cupy_stream(import_cupy(), stream_handle(stream)))
            for array in self._arrays:
                convert = importer.convert if array.type.is_const else importer.convert_out
                views[array.index] = convert(args[array.index], array.name)
            if self._inner is None:
                settings = self._settings
                self._inner = make_route(self._variant, settings, grid, block, views, shared_mem)
            self._inner.run(grid, block, views, shared_mem, stream, only_check)


AnyRoute = Route | ImportingRoute


def make_route(
    variant: Variant,
    settings: Settings,
    grid: Any,
    block: Any,
    args: Sequence[Any],
    shared_mem: Any,
) -> AnyRoute:
    executor = settings.executor(likely_device(settings, args))
    Geometry.checked(grid, block, shared_mem, executor.device)  # before the wait for a compiler
    kernel = variant.loaded(executor)
    parameters = parameters_of(kernel, variant.name, len(args))
    pointers = [parameter.name for parameter in parameters if parameter.type.is_pointer]
    for name in variant.strided.difference(pointers):
        raise ValueError(f"strided has {name!r}; {variant.name}'s pointers are {pointers}")

    arrays = _arrays(parameters, args)
    adapters = [adapter_for(args[p.index], p.name, settings.simulated is not None) for p in arrays]
    for array, adapter in zip(arrays, adapters):
        if adapter.name != adapters[0].name:
            raise mixed_libraries(adapters[0], args[array.index], array.name, settings)
    if not adapters or isinstance(adapters[0], NumPyImporter):
        return Route(variant, settings, NumPyLibrary(), parameters, args)
    if isinstance(adapters[0], Importer):
        return ImportingRoute(variant, settings, adapters[0], arrays)
    return Route(variant, settings, adapters[0], parameters, args)


def current_device(settings: Settings) -> int:
    if settings.simulated:
        return HOST
    require_gpu()
    from ...runtime import _driver

    return _driver.current_device()


def likely_device(settings: Settings, args: Sequence[Any]) -> int:
    """Where to load the kernel to learn its parameters, without waking a GPU that is not used."""
    if not settings.simulated:
        for arg in args:
            if is_array(arg) and not isinstance(arg, np.ndarray):
                adapter = adapter_for(arg, "an argument", simulated=False)
                with contextlib.suppress(TypeError, ValueError):  # raised later, with its name
                    if isinstance(adapter, Library) and adapter.describe(arg, "")[1][3] != HOST:
                        return adapter.describe(arg, "")[1][3]
    return current_device(settings)


def _arrays(parameters: Sequence[Parameter], args: Sequence[Any]) -> list[Parameter]:
    return [p for p in parameters if p.type.is_pointer and is_array(args[p.index])]


def _usual_stream(device: int) -> int:
    cupy = sys.modules.get("cupy")
    return 0 if cupy is None else int(cupy.cuda.get_current_stream(device).ptr)
