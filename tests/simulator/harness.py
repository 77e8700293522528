"""Launches a test kernel on NumPy arrays, through either executor."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tensorcraft.jit._render import KernelSpec
from tensorcraft.runtime._arch import DEVICES, CudaArch
from tensorcraft.runtime._dtypes import as_dtype
from tensorcraft.runtime._operand import Operand
from tensorcraft.runtime._plan import Address, Launch, Plan
from tensorcraft.runtime._settings import Settings, using
from tensorcraft.runtime._simulator import Arrangement, SimulatorExecutor

ARRANGEMENTS = [Arrangement(order, guard) for order in (False, True) for guard in (False, True)]


def arranged(arrangement, races=False):
    """Like tc.simulate("sm_90"), with one arrangement for every call."""
    executor = SimulatorExecutor(DEVICES[CudaArch.SM_90], arrangement, races)
    return using(Settings(CudaArch.SM_90).changed(executor=lambda index: executor))


def kernel(file, name=None, **values):
    """A template beside the tests, such as "probes/mma"."""
    path = Path(__file__).parent / f"{file}.cu.j2"
    return KernelSpec.of(str(path), name or Path(file).name, **values)


def operand(buffer, array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    dtype = as_dtype(array.dtype, "a test array")
    return Operand(buffer, array.shape, strides, dtype, array.ctypes.data % 16)


@dataclass
class Call:
    """The kernel takes a pointer to each input, result and scratch buffer, then `parameters`."""

    kernel: KernelSpec
    inputs: list
    results: list
    parameters: tuple = ()
    threads: int | tuple = 32
    blocks: int | tuple = 1
    shared_bytes: int = 0
    cluster: int = 1
    scratch_bytes: tuple = ()

    def simulate(self, arrangement=None, arch=CudaArch.SM_90, races=False):
        """Writes into `results`, and returns them."""
        pointers = [array.ctypes.data for array in (*self.inputs, *self.results)]
        self._run(SimulatorExecutor(DEVICES[arch], arrangement, races), pointers)
        return self.results

    def run_on_gpu(self):
        """Returns copies of `results`. All arrays must be contiguous."""
        import cupy

        from tensorcraft.runtime._cuda import CudaExecutor

        arrays = [cupy.asarray(x.reshape(-1).view(np.uint8)) for x in (*self.inputs, *self.results)]
        self._run(CudaExecutor(0), [array.data.ptr for array in arrays])
        outputs = zip(arrays[len(self.inputs) :], self.results)
        return [array.get().view(like.dtype).reshape(like.shape) for array, like in outputs]

    def _run(self, executor, pointers):
        operands = [operand(i, x) for i, x in enumerate((*self.inputs, *self.results))]
        pointers = (*pointers, *(0 for _ in self.scratch_bytes))
        launch = Launch(
            self.kernel,
            _three(self.blocks),
            _three(self.threads),
            (*map(Address, range(len(pointers))), *self.parameters),
            self.shared_bytes,
            self.cluster,
            starts_early=False,
        )
        count = len(self.inputs)
        plan = Plan(tuple(operands[count:]), (launch,), self.scratch_bytes)
        program, _ = executor.load(plan, operands[:count])
        program.run(pointers, (), 0)


def _three(size):
    return size if isinstance(size, tuple) else (size, 1, 1)
