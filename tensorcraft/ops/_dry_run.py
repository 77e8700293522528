"""Plans public calls for any architecture without running them."""

import contextlib
from collections.abc import Iterator, Sequence

from ..runtime._arch import DEVICES, CudaArch, Device
from ..runtime._operand import Operand
from ..runtime._plan import Number, Plan
from ..runtime._settings import Settings, using


class _Recorder:
    """An executor that keeps the plans it is given and runs nothing."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.plans: list[Plan] = []

    def load(self, plan: Plan, inputs: Sequence[Operand]) -> tuple["_Recorder", list[bool]]:
        self.plans.append(plan)
        return self, [False] * len(plan.launches)

    def run(self, pointers: Sequence[int], numbers: tuple[Number, ...], stream: int) -> None:
        pass


class _DrySettings(Settings):
    def __init__(self, arch: CudaArch) -> None:
        super().__init__(arch)
        self.recorder = _Recorder(DEVICES[arch])

    def executor(self, index: int) -> _Recorder:
        return self.recorder


@contextlib.contextmanager
def dry_run(arch: CudaArch) -> Iterator[list[Plan]]:
    """Inside, calls on NumPy arrays only plan. Yields the list of their distinct plans."""
    settings = _DrySettings(arch)
    with using(settings):
        yield settings.recorder.plans
