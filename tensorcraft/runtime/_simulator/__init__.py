"""Private: runs a plan's kernels on the CPU. kernels/simulator/ is its C++ half."""

from ._executor import SimulatorExecutor
from ._scheduler import Arrangement, Traffic

__all__ = ["Arrangement", "SimulatorExecutor", "Traffic"]
