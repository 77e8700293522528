"""A launch of a user's kernel, as a subject for tuning.

Its arguments may alias or carry their own strides, so it runs on the caller's arrays, which are
then put back as they were.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernel._api import Kernel
from ..kernel._arguments import likely_device
from ..kernel._limits import Geometry
from ..kernel._tuned import tuning_key
from ..kernel._values import spelled
from ..runtime._arrays import HOST
from ..runtime._errors import ConfigError
from ..runtime._libraries import NumPyImporter, is_array
from ..runtime._settings import current_settings
from ..runtime._tuning_file import Pick
from ._agreement import agreement
from ._operation import Tolerances
from ._search import Subject
from ._timing import time_calls
from ._values import Snapshot, overwrite, to_numpy, unwrapped


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    """The keywords that tc.tune takes for a tc.Kernel."""

    grid: Any
    block: Any
    shared_mem: Any = 0
    out: Any = ()
    inout: Any = ()
    expected: Any = None
    where: Callable[[Mapping[str, Any]], Any] | None = None


@contextlib.contextmanager
def kernel_subject(
    kernel: Kernel, args: Sequence[Any], options: Mapping[str, Any], tolerances: Tolerances
) -> Iterator["UserKernel"]:
    try:
        launch = LaunchOptions(**options)
    except TypeError:
        raise TypeError(
            f"the keywords are {', '.join(options) or 'missing'}; a tc.Kernel needs grid and "
            "block, and takes shared_mem, out, inout, expected and where"
        ) from None
    settings = current_settings()
    device = likely_device(settings, args)
    with contextlib.ExitStack() as stack:
        if device != HOST:
            stack.enter_context(settings.executor(device).current())
        subject = UserKernel(kernel, args, launch, tolerances, device)
        yield stack.enter_context(contextlib.closing(subject))


class UserKernel(Subject):
    def __init__(
        self,
        kernel: Kernel,
        args: Sequence[Any],
        options: LaunchOptions,
        tolerances: Tolerances,
        device: int,
    ) -> None:
        self._options, self._tolerances = options, tolerances
        self._executor = current_settings().executor(device)
        self.key, self.device = tuning_key(kernel._code, args), device
        self._given = kernel
        self._kernels: dict[Pick, Kernel] = {}
        self.untuned = Pick(None, {})

        filled, updated = _positions(options.out, args), _positions(options.inout, args)
        if not filled and not updated:
            raise TypeError(
                "name the arrays to check: out= for those that the kernel fills, inout= for those "
                "that it updates"
            )
        # NumPy arrays move to the GPU once, so that their copies are not timed. That would close
        # the gaps in a strided one, so then they all travel with each launch.
        on_host = [x for x in args if isinstance(x, np.ndarray)]
        moves = device != HOST and all(x.flags.c_contiguous for x in on_host)
        moved = {id(x): NumPyImporter().convert(x, "an argument") for x in on_host if moves}
        self._args = tuple(unwrapped(moved.get(id(x), x)) for x in args)
        self._filled = [self._args[i] for i in filled if i not in updated]
        self._checked = [self._args[i] for i in (*filled, *updated)]
        self._poison = [_poison_like(to_numpy(array)) for array in self._filled]
        self._wanted = [to_numpy(array) for array in _several(options.expected)]
        if self._wanted and len(self._wanted) != len(self._checked):
            raise ValueError(
                f"expected has {len(self._wanted)} array(s); pass one for each of the "
                f"{len(self._checked)} in out and inout"
            )
        self._before = Snapshot(self._args)

    def cover(self, picks: Sequence[Pick]) -> None:
        """Describes the untuned kernel by the values that these candidates change."""
        names = {name: None for pick in picks for name in pick.fields}
        values = self._given.values
        self.untuned = Pick(None, {n: spelled(values[n], n) for n in names if n in values})
        self._kernels[self.untuned] = self._given

    def resolve(self, pick: Pick) -> Pick:
        changes = {name: spelled(value, name) for name, value in pick.fields.items()}
        pick = Pick(None, {**self.untuned.fields, **changes})
        if pick not in self._kernels:
            kernel = self._given.with_values(**pick.fields)
            if self._options.where is not None and not self._options.where(kernel.values):
                raise ConfigError("where= rules it out")
            grid, block, shared_mem = self._geometry(kernel)
            Geometry.checked(grid, block, shared_mem, self._executor.device)
            self._kernels[pick] = kernel
        return pick

    def compile(self, pick: Pick) -> None:
        self._kernels[pick]._code.loaded(self._executor)

    def set_reference(self) -> None:
        if self._wanted:
            if problem := self.check(self.untuned):
                raise ValueError(f"the kernel as given disagrees with expected: {problem}")
            return
        self._wanted = self._answer(self.untuned)
        for answer in self._wanted[: len(self._filled)]:
            if answer.dtype.kind not in "biu" and np.isnan(answer).any():
                raise ValueError(
                    "the kernel as given leaves NaN in out, which starts as NaN; name an array "
                    "that it reads or only partly writes in inout=, or pass expected="
                )

    def check(self, pick: Pick) -> str | None:
        for got, want in zip(self._answer(pick), self._wanted):
            if problem := agreement(got, want, *self._tolerances).problem:
                return problem
        return None

    def time(self, picks: Sequence[Pick], seconds: float) -> list[float]:
        timings = time_calls([(self._launch(pick), self._checked[0]) for pick in picks], seconds)
        return [timing.seconds for timing in timings]

    def config(self, pick: Pick) -> Any:
        return dict(pick.fields)

    def close(self) -> None:
        self._before.restore()

    def _geometry(self, kernel: Kernel) -> list[Any]:
        sizes = self._options.grid, self._options.block, self._options.shared_mem
        return [size(kernel.values) if callable(size) else size for size in sizes]

    def _launch(self, pick: Pick) -> Callable[[], None]:
        kernel = self._kernels[pick]
        grid, block, shared_mem = self._geometry(kernel)
        return functools.partial(kernel, grid, block, self._args, shared_mem)

    def _answer(self, pick: Pick) -> list[NDArray[Any]]:
        self._before.restore()
        for array, poison in zip(self._filled, self._poison):
            overwrite(array, poison)
        self._launch(pick)()
        return [to_numpy(array) for array in self._checked]


def _several(given: Any) -> Sequence[Any]:
    return () if given is None else given if isinstance(given, tuple | list) else (given,)


def _positions(arrays: Any, args: Sequence[Any]) -> list[int]:
    places = {id(arg): i for i, arg in enumerate(args) if is_array(arg)}
    if not all(id(array) in places for array in _several(arrays)):
        raise ValueError("out and inout must name arrays that are among the kernel's arguments")
    return [places[id(array)] for array in _several(arrays)]


def _poison_like(array: NDArray[Any]) -> NDArray[Any]:
    """With every bit set, which is NaN in every float type."""
    return np.full(array.nbytes, 0xFF, np.uint8).view(array.dtype).reshape(array.shape)
