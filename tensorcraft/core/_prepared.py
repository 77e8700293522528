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
        self,
        settings: Settings,
        library: Library,
        planner: Planner,
        outline: Call,
        layouts: Sequence[Layout],
    ) -> None:
        """In `outline`, an input is None, an `out` that is given is True, and a number its type."""
        self.settings, self.library, self.planner = settings, library, planner
        self._outline, self._layouts = outline, layouts
        self.device = device = layouts[0][3]
        self.executor = planner.executor
        op, options, inputs, outs, types, _ = outline
        kinds = [library, *inputs, *outs, *types.items()]
        # A user's kernel has its grid for an option, so there is no arithmetic to replay.
        if op.pointer_names or (numbers := library.sizes(layouts, kinds)) is None:
            planned = planner.plan(self.request)
        else:
            planned = planner.replay(
                settings.replays, kinds, numbers, options, lambda: self.request
            )
        self.plan, self.hazards, self._scratch_offsets, self._scratch_bytes = planned
        self._program: Any = None
        self._has_clusters = self.needs_no_checks = False
        self._pointer, self._stream = library.pointer, library.stream_reader(device)
        self._allocated, self._written = [], []
        for index, result in enumerate(self.plan.results):
            if outs[index]:
                self._written.append((index, self._out_names[index]))
            else:
                self._allocated.append((index, result.buffer, library.allocator(result, device)))

    @classmethod
    def of(
        cls, settings: Settings, library: Library, call: Call, layouts: Sequence[Layout]
    ) -> "Prepared":
        """`layouts` are those of the inputs, and then of the `outs` that are given."""
        op, options, inputs, outs, numbers, _ = call
        device = layouts[0][3]
        for layout in layouts:
            if layout[3] != device or (device == HOST) != bool(settings.simulated):
                common_device(array_names(call), layouts, settings)  # raises
        planner = settings.planners.get((op, device))
        if planner is None:
            executor = settings.executor(device)
            tuning = settings.tuning_file(device)
            is_invariant = settings.is_invariant and op.can_be_invariant
            planner = Planner(op, executor.device, tuning, executor, settings.headers, is_invariant)
            settings.planners[op, device] = planner
        types = dict(zip(numbers, map(type, numbers.values()))) if numbers else {}
        given = [None if out is None else True for out in outs]
        outline = Call(op, options, dict.fromkeys(inputs), given, types, None)
        return cls(settings, library, planner, outline, layouts)

    @functools.cached_property
    def request(self) -> Request:
        """A replayed plan seldom needs it."""
        op, options, inputs, outs, types, _ = self._outline
        typed = functools.partial(self.library.operand, rare=op.rare_dtypes)
        read = typed if op.pointer_names is None else self.library.raw_operand
        given = zip(self._layouts, array_names(self._outline))
        arrays = {name: read(buffer, *next(given)) for buffer, name in enumerate(inputs)}
        targets = [out and read(i, *next(given)) for i, out in enumerate(outs, len(arrays))]
        return Request(arrays, types, targets, op.options._make(options))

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
                first = len(self._outline.inputs)
                if other < first:
                    found.append(other)
                    continue
                pair = (self.plan.results[self._written[x - first][0]] for x in (other, out))
                if not _interleave(*pair, distance):
                    raise ValueError("the arrays to be written overlap; pass separate ones")
        return self._replanned(self.planner._replace(copied=frozenset(found))) if found else self

    def load(self) -> list[bool]:
        """Returns, for each launch, whether its kernel had to be compiled."""
        inputs = self.inputs if self.device == HOST else ()  # only the simulator copies them
        program, compiled = self.executor.load(self.plan, inputs)
        for launch in self.plan.launches:
            self._has_clusters |= launch.cluster > SAFE_CLUSTER
        self._program = self.settings.on_load(self, program) if self.settings.on_load else program
        # With one GPU, only a context can be wrong, and a launch finds that out by itself.
        is_alone = self.device == HOST or self.executor.is_alone
        self.needs_no_checks = is_alone and not self.hazards and not self._has_clusters
        return compiled  # type: ignore[no-any-return]

    def allocate(self, outs: Sequence[Array | None]) -> list[Array]:
        """The results, with nothing written to them."""
        results = [*outs]
        for index, _, allocate in self._allocated:
            results[index] = allocate()
        return results

    def run(
        self, pointers: list[int], outs: Sequence[Array | None], numbers: Sequence[Any]
    ) -> list[Array]:
        """`pointers` has the inputs', and then those of the `outs` that are given."""
        compiled = self.load() if self._program is None else ()
        stream = self._stream()
        if self._has_clusters and not self._program.fits(stream):
            return self._with_smaller_clusters().run(pointers, outs, numbers)
        results = [*outs]
        for index, name in self._written:
            self.library.will_write(outs[index], name)
        for index, buffer, allocate in self._allocated:
            results[index] = result = allocate()
            pointers.insert(buffer, self._pointer(result))
        if self._scratch_offsets:
            start, _owner = self.library.scratch(self._scratch_bytes, self.device, stream)
            for offset in self._scratch_offsets:
                pointers.append(start + offset)
        self._program.run(pointers, numbers, stream)
        if _trace.open_traces.get():
            _trace.record(self.plan.launches, compiled)
        return results

    @property
    def _out_names(self) -> list[str]:
        return out_names(self.planner.op, self._outline.options, len(self._outline.outs))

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
            other = Prepared(self.settings, self.library, planner, self._outline, self._layouts)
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
