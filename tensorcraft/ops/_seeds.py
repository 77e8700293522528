"""The `seed=` of the operations that draw random numbers."""

from typing import Any

import numpy as np

from ..runtime._imported import imported
from ..runtime._libraries import is_array


def add_seed(
    inputs: dict[str, Any], numbers: dict[str, Any], seed: Any, stream: Any, array_form: str
) -> None:
    """Adds it to one of the two. For None, the generator of the inputs' library makes one."""
    if seed is None:
        seed = _new_seed(next(iter(inputs.values())), stream)
    if isinstance(seed, (int, np.integer)):
        if not -(2**63) <= seed < 2**63:
            raise ValueError(f"seed is {seed}; pass an integer that fits in int64")
        numbers["seed"] = int(seed)
    elif is_array(seed):
        inputs["seed"] = seed
    else:
        raise TypeError(f"seed is {seed!r}; pass an integer, or {array_form}")


def _new_seed(like: Any, stream: Any) -> Any:
    torch = imported.torch
    if torch is None or not isinstance(like, torch.Tensor):
        return int(np.random.randint(2**63 - 1, dtype=np.int64))
    if stream is not None:  # a seed on the device would be made on another stream
        return int(torch.randint(2**63 - 1, (), device="cpu"))
    # So that a CUDA graph draws anew at each replay, and checkpointing draws the same again.
    return torch.randint(2**62, (), device=like.device)
