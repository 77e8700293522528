"""Grouped products in tc.batch_invariant().

Their kernels never split K, and the variant follows from the dtype and the GPU. So only the length
of a step is left to hold fixed; see ops/_gemm/_in_order.py.
"""

from dataclasses import replace
from typing import Any

from ...core._select import Choice
from ...runtime._arch import Device
from ._config import GroupedConfig
from ._problem import Grouped


def invariant_choice(problem: Grouped, device: Device, version: str, config: Any) -> Choice:
    choices: list[Any] = problem.choices(device, version, config)
    # The choices keep the order of their presets, however many rows there are.
    first = choices[0]
    steps = {choice.tiling.block_k for choice in choices}
    if any(shape.k % step for shape in problem.shapes for step in steps):
        config = replace(config or GroupedConfig(), block_k=first.tiling.block_k)
        choices = problem.choices(device, first.variant.name, config)
    return problem.best_of(choices)
