"""Registers operators with torch.library."""

import functools
from collections.abc import Callable
from typing import Any

import torch

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def define(
    name: str,
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    mutates: tuple[str, ...] = (),
) -> Any:
    """`torch.ops.tensorcraft.<name>`. `fake` takes `run`'s arguments and only allocates."""

    @functools.wraps(run)
    def run_as_given(*arguments: Any) -> Any:
        # The casts have been made, and a gradient's float32 sums must stay float32.
        with torch._C._DisableAutocast():
            return run(*arguments)

    operator = torch.library.custom_op(
        f"tensorcraft::{name}", run_as_given, mutates_args=mutates, schema=schema
    )
    operator.register_fake(fake)
    return operator


def wide(*tensors: Any) -> Any:
    """The dtype for intermediate results."""
    return torch.float64 if any(x.dtype == torch.float64 for x in tensors) else torch.float32
