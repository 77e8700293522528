"""Where and how calls run, as the environment, tc.simulate and tc.batch_invariant say."""

import contextlib
import contextvars
import copy
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from ..jit._render import Headers
from ._arch import DEVICES, CudaArch, parse_arch
from ._setup import require_gpu
from ._tuning_file import TuningFile

_VARIABLES = (
    "TENSORCRAFT_SIMULATE",
    "TENSORCRAFT_ARCH",
    "TENSORCRAFT_DEBUG",
    "TENSORCRAFT_TUNING",
    "TENSORCRAFT_RACES",
)


class _Simulation(NamedTuple):
    arch: CudaArch
    races: bool | None


# What tc.simulate was told, or settings that replace the environment's.
_override: "contextvars.ContextVar[_Simulation | _Edited | Settings | None]" = (
    contextvars.ContextVar("tensorcraft_override", default=None)
)


class Settings:
    """One combination of the settings, with its executors."""

    def __init__(self, simulated: CudaArch | None, races: bool | None = None) -> None:
        self.simulated = simulated or _arch_variable("TENSORCRAFT_SIMULATE")
        self.arch = _arch_variable("TENSORCRAFT_ARCH")
        self.debug = _switch_variable("TENSORCRAFT_DEBUG")
        self.races = _switch_variable("TENSORCRAFT_RACES") if races is None else races
        self._tuning_place = os.environ.get("TENSORCRAFT_TUNING", "").strip()
        self._tuning_files: dict[int, TuningFile] = {}
        self._executors: dict[int, Any] = {}
        self.on_call: Callable[[Any], Sequence[Any]] | None = None  # runs each call in our place
        self.on_plan: Callable[[Any, Any], None] | None = None  # gets each plan, which is not run
        self.on_load: Callable[[Any, Any], Any] | None = None  # may wrap each plan's program
        self.adapters: dict[type, Any] = {}  # by the array's type, as calls have met them
        # What calls remember: see core/_call.py, core/_shortcuts.py and core/_planning.py.
        self.prepared: dict[Hashable, Any] = {}
        self.shortcuts: dict[Hashable, Any] = {}
        self.planners: dict[Hashable, Any] = {}
        self.replays: dict[Hashable, Any] = {}
        self.headers: Headers = getattr(_override.get(), "headers", ())  # that replace ours
        self.is_invariant: bool = getattr(_override.get(), "is_invariant", False)

    def renewed(self) -> "Settings":
        """With the same executors. It has no plans yet, and will read the tuning files anew."""
        return self.changed(_tuning_files={}, prepared={}, shortcuts={}, planners={}, replays={})

    def changed(self, **attributes: Any) -> "Settings":
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def tuning_file(self, index: int) -> TuningFile:
        if index not in self._tuning_files:
            self._tuning_files.setdefault(index, TuningFile(self._tuning_place, self._model(index)))
        return self._tuning_files[index]

    def _model(self, index: int) -> str:
        if self.simulated:
            return f"CPU simulator of {self.simulated}"
        from ._driver import name_and_memory

        executor, name = self.executor(index), name_and_memory(index)[0]
        is_older = self.arch and executor.device.arch != executor.capability
        return f"{name} as {self.arch}" if is_older else name

    def executor(self, index: int) -> Any:
        """The executor for a GPU, or the simulator."""
        if index not in self._executors:
            self._executors.setdefault(index, self._new_executor(index))
        return self._executors[index]

    def _new_executor(self, index: int) -> Any:
        if self.simulated:
            from ._simulator import SimulatorExecutor

            return SimulatorExecutor(DEVICES[self.simulated], races=self.races)
        require_gpu()
        from ._cuda import CudaExecutor

        return CudaExecutor(index, self.arch, self.debug)


def _switch_variable(name: str) -> bool:
    return os.environ.get(name, "").strip().lower() not in ("", "0", "false", "no", "off")


def _arch_variable(name: str) -> CudaArch | None:
    value = os.environ.get(name, "").strip()
    return parse_arch(value, name) if value else None


class _Edited(NamedTuple):
    """An override, or none, with what tc.override_kernels and tc.batch_invariant add to it."""

    inner: Any
    headers: Headers
    is_invariant: bool

    @classmethod
    def current(cls) -> "_Edited":
        outer = _override.get()
        if isinstance(outer, _Edited):
            return outer
        return cls(outer, getattr(outer, "headers", ()), getattr(outer, "is_invariant", False))

    def as_override(self) -> "_Edited | Settings":
        """Settings that replace the environment's are short-lived, and must not be remembered."""
        return self.settings() if isinstance(self.inner, Settings) else self

    def settings(self) -> Settings:
        token = _override.set(self.inner)
        try:
            fresh = current_settings().renewed()
            return fresh.changed(headers=self.headers, is_invariant=self.is_invariant)
        finally:
            _override.reset(token)


def with_headers(headers: Headers) -> "_Edited | Settings":
    """The current override, with these headers in place of any of the same names."""
    outer = _Edited.current()
    headers = tuple((dict(outer.headers) | dict(headers)).items())
    return outer._replace(headers=headers).as_override()


# The variables are read on every call, so that setting one takes effect at once. os.environ.get
# would cost an eighth of a small call's host time; the dict behind it costs next to nothing.
if hasattr(os.environ, "_data"):
    _read = os.environ._data.get
    _SIMULATE, _ARCH, _DEBUG, _TUNING, _RACES = map(os.environ.encodekey, _VARIABLES)
else:
    _read = os.environ.get
    _SIMULATE, _ARCH, _DEBUG, _TUNING, _RACES = _VARIABLES
_known: dict[tuple[Any, ...], Settings] = {}


def current_settings() -> Settings:
    key = (
        _override.get(),
        _read(_SIMULATE),
        _read(_ARCH),
        _read(_DEBUG),
        _read(_TUNING),
        _read(_RACES),
    )
    try:
        return _known[key]
    except KeyError:
        override = key[0]
    if isinstance(override, _Edited):
        return _known.setdefault(key, override.settings())
    if isinstance(override, Settings):
        return override
    return _known.setdefault(key, Settings(*override) if override else Settings(None))


def reread_tuning_files() -> None:
    """Plans are kept in their settings, so new settings leave all old plans behind."""
    for key, settings in list(_known.items()):
        _known[key] = settings.renewed()


@contextlib.contextmanager
def using(override: _Simulation | _Edited | Settings) -> Iterator[None]:
    if isinstance(override, _Simulation):  # it keeps what the blocks around it have added
        outer = _Edited.current()
        if outer.headers or outer.is_invariant:
            override = outer._replace(inner=override)
    token = _override.set(override)
    try:
        yield
    finally:
        _override.reset(token)


@contextlib.contextmanager
def simulate(arch: str | int = "sm_90", *, races: bool | None = None) -> Iterator[None]:
    """Runs this thread's calls inside the block on the CPU simulator, planned for `arch`.

    The simulator takes NumPy arrays and CPU tensors, and needs a C++ compiler. With `races`, a
    data race in a kernel raises CudaError; by default, TENSORCRAFT_RACES decides.
    """
    if races not in (None, False, True):
        raise TypeError(f"races is {races!r}; pass True or False")
    with using(_Simulation(parse_arch(arch, "the simulated architecture"), races)):
        yield


@contextlib.contextmanager
def batch_invariant() -> Iterator[None]:
    """Inside the block, a row's bits do not depend on the rest of its batch.

    That holds for this thread's products, experts, norms, softmax, attention and elementwise
    operations, at some cost in speed. docs/batch-invariance.md says exactly what is promised.
    """
    with using(_Edited.current()._replace(is_invariant=True).as_override()):
        yield
