"""Plans public calls without running them: tc.warmup, and planning for any architecture."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ..jit._render import KernelSpec
from ..runtime._arch import CudaArch
from ..runtime._plan import Plan
from ..runtime._settings import Settings, current_settings, using
from ._builder import next_power_of_two
from ._call import call
from ._op import Call
from ._prepared import Prepared

_Value = TypeVar("_Value")


def rehearsing(
    on_plan: Callable[[Prepared, Call], None], settings: Settings | None = None
) -> contextlib.AbstractContextManager[None]:
    """Inside, each call goes to `on_plan` once it is planned, and its results are not written."""
    return using((settings or current_settings()).changed(on_plan=on_plan))


def prepared_for(whole: Call, settings: Settings) -> Prepared:
    seen: list[Prepared] = []
    with rehearsing(lambda prepared, _: seen.append(prepared), settings):
        call(*whole)
    return seen[0]


@contextlib.contextmanager
def dry_run(arch: CudaArch) -> Iterator[list[Plan]]:
    """Inside, calls on NumPy arrays only plan. Yields the list of their distinct plans."""
    plans: list[Plan] = []
    seen: set[Prepared] = set()

    def keep(prepared: Prepared, _: Call) -> None:
        if prepared not in seen:
            seen.add(prepared)
            plans.append(prepared.plan)

    with rehearsing(keep, Settings(arch)):
        yield plans


def warmup(function: Callable[[_Value], Any], values: Iterable[_Value]) -> None:
    """Compiles and loads every kernel that `function(value)` needs, for each of the values.

    >>> tc.warmup(lambda rows: tc.linear(x[:rows], weight), range(1, 8193))

    The function's TensorCraft calls are planned and not launched, so their results hold arbitrary
    numbers. The kernels are compiled on all cores.
    """
    if not callable(function):
        raise TypeError(
            f"function is a {type(function).__name__}; pass one that takes a value, such as "
            "lambda rows: tc.linear(x[:rows], weight)"
        )
    distinct: dict[tuple[Any, ...], Prepared] = {}

    def keep(prepared: Prepared, _: Call) -> None:
        kernels = [launch.kernel for launch in prepared.plan.launches]
        distinct.setdefault((prepared.executor, *kernels), prepared)

    with rehearsing(keep), _few_sizes_of_block():
        for value in values:
            function(value)
    wanted = {
        (prepared.executor, launch.kernel)
        for prepared in distinct.values()
        for launch in prepared.plan.launches
        if isinstance(launch.kernel, KernelSpec)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda pair: pair[0].compile(pair[1]), wanted))
    for prepared in distinct.values():
        prepared.load()


def _few_sizes_of_block() -> contextlib.AbstractContextManager[Any]:
    """CuPy's pool would keep a block for each of a rising range of sizes, and fill the GPU."""
    cupy = sys.modules.get("cupy")
    if cupy is None or current_settings().simulated:
        return contextlib.nullcontext()
    allocate = cupy.cuda.get_allocator()
    return cupy.cuda.using_allocator(lambda size: allocate(size and next_power_of_two(size)))  # type: ignore[no-any-return]
