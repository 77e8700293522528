"""A plan, with what it takes to run it on arrays of one library."""

import functools
from collections.abc import Sequence
from typing import Any

from ..runtime import _trace
from ..runtime._arch import SAFE_CLUSTER
from ..runtime._arrays import HOST, Layout, Library
from ..runtime._operand import Operand
from ..runtime._settings import Settings
from ..runtime._setup import require_gpu
from ._op import Array, Call, Request, out_names
from ._planning import Planner


class Prepared:
    def __init__(
        self, settings: Settings, library: Library, device: int, planner: Planner, request: Request
    ) -> None:
        self.settings, self.library, self.device = settings, library, device
        self.planner, self.request = planner, request
        self.executor = planner.executor
        self.plan, self.hazards, self._scratch_offsets, self._scratch_bytes = planner.replay(
            request, settings.replays
        )
        self._program: Any = None
        self._has_clusters = False
        self._pointer, self._stream = library.pointer, library.stream_reader(device)
        self._results = [
            (index, result.buffer, None if out else library.allocator(result, device))
            for index, (result, out) in enumerate(zip(self.plan.results, request.outs))
        ]

    @classmethod
    def of(
        cls, settings: Settings, library: Library, call: Call, layouts: Sequence[Layout]
    ) -> "Prepared":
        """`layouts` are those of the inputs, and then of the `outs` that are given."""
        op, names = call.op, array_names(call)
        device = common_device(names, layouts, settings)
        read = library.operand if op.pointer_names is None else library.raw_operand
        given = zip(layouts, names)
        arrays = {name: read(buffer, *next(given)) for buffer, name in enumerate(call.inputs)}
        outs = [
            None if out is None else read(buffer, *next(given))
            for buffer, out in enumerate(call.outs, len(arrays))
        ]
        numbers = dict(zip(call.numbers, map(type, call.numbers.values())))
        request = Request(arrays, numbers, outs, op.options._make(call.options))
        executor = settings.executor(device)
        planner = Planner(op, executor.device, settings.tuning_file(device), executor)
        return cls(settings, library, device, planner, request)

    @property
    def inputs(self) -> list[Operand]:
        return list(self.request.arrays.values())

    def for_pointers(self, pointers: Sequence[int]) -> "Prepared":
        """This, or one that first copies the inputs which an `out` might overwrite too soon."""
        found = []
        for other, (other_low, other_high), out, (low, high), may_be_same in self.hazards:
            distance = pointers[other] - pointers[out]
            meets = distance + other_low < high and low < distance + other_high
            if meets and not (may_be_same and distance == 0):
                first = len(self.request.arrays)
                if other < first:
                    found.append(other)
                elif not _interleave(
                    *(self.plan.results[x - first] for x in (other, out)), distance
                ):
                    raise ValueError("the arrays to be written overlap; pass separate ones")
        return self._replanned(self.planner._replace(copied=frozenset(found))) if found else self

    def load(self) -> list[bool]:
        """Returns, for each launch, whether its kernel had to be compiled."""
        program, compiled = self.executor.load(self.plan, self.inputs)
        self._has_clusters = any(x.cluster > SAFE_CLUSTER for x in self.plan.launches)
        self._program = program
        return compiled  # type: ignore[no-any-return]

    def allocate(self, outs: Sequence[Array | None]) -> list[Array]:
        """The results, with nothing written to them."""
        return [outs[index] if make is None else make() for index, _, make in self._results]

    def run(self, pointers: list[int], outs: Sequence[Array | None], numbers: Any) -> list[Array]:
        """`pointers` has the inputs' and the results', with any number for a new result."""
        compiled = self.load() if self._program is None else ()
        stream = self._stream()
        if self._has_clusters and not self._program.fits(stream):
            return self._with_smaller_clusters().run(pointers, outs, numbers)
        results = [*outs]
        for index, buffer, allocate in self._results:
            if allocate is None:
                self.library.will_write(outs[index], self._out_names[index])
            else:
                results[index] = result = allocate()
                pointers[buffer] = self._pointer(result)
        if self._scratch_offsets:
            start, _owner = self.library.scratch(self._scratch_bytes, self.device, stream)
            pointers += [start + offset for offset in self._scratch_offsets]
        self._program.run(pointers, [*numbers.values()] if numbers else (), stream)
        if _trace.open_traces.get():
            _trace.record(self.plan.launches, compiled)
        return results

    @functools.cached_property
    def _out_names(self) -> list[str]:
        return out_names(self.planner.op, self.request.options, len(self.request.outs))

    @functools.cached_property
    def _others(self) -> dict[Planner, "Prepared"]:
        return {}

    def _with_smaller_clusters(self) -> "Prepared":
        """For a stream that runs on a part of the GPU."""
        largest = max(launch.cluster for launch in self.plan.launches)
        device = self.planner.device.with_cluster_limit(max(largest // 2, SAFE_CLUSTER))
        return self._replanned(self.planner._replace(device=device))

    def _replanned(self, planner: Planner) -> "Prepared":
        if planner not in self._others:
            other = Prepared(self.settings, self.library, self.device, planner, self.request)
            self._others[planner] = other
        return self._others[planner]


def array_names(call: Call) -> list[str]:
    """Of the inputs, and then of the `outs` that are given."""
    names = out_names(call.op, call.options, len(call.outs))
    return [*call.inputs, *(name for name, out in zip(names, call.outs) if out is not None)]


@functools.lru_cache(maxsize=256)
def _interleave(first: Operand, second: Operand, distance_bytes: int) -> bool:
    """Whether two results are like two slices of one array, and so share no element."""
    if (first.shape, first.strides, first.dtype) != (second.shape, second.strides, second.dtype):
        return False
    step = distance_bytes // first.dtype.size
    return not first.view((2, *first.shape), (step, *first.strides)).overlaps_itself()


def common_device(names: Sequence[str], layouts: Sequence[Layout], settings: Settings) -> int:
    def place(device: int) -> str:
        return "the CPU" if device == HOST else f"GPU {device}"

    first, device = names[0], layouts[0][3]
    for name, layout in zip(names, layouts):
        if layout[3] != device:
            raise ValueError(
                f"{first} is on {place(device)}, but {name} is on {place(layout[3])}; move them "
                "to one device"
            )
    if settings.simulated and device != HOST:
        raise ValueError(f"{first} is on {place(device)}; the simulator takes {first}.cpu()")
    if not settings.simulated and device == HOST:
        require_gpu()
        raise ValueError(
            f"{first} is on the CPU; pass {first}.cuda(), or run on the simulator with tc.simulate"
        )
    return device
