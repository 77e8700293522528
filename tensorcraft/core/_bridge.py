"""How a call reaches tensorcraft.torch, which builds on this package and imports PyTorch."""

from collections.abc import Callable
from typing import Any

from ..runtime._imported import imported

# They import and return torch._eager and torch._compile. The package's top level sets them.
for_eager: Callable[[], Any]
for_compiler: Callable[[], Any]


def is_traced(array: Any) -> bool:
    """Whether a tracer or a transform would fail on a read of the array's value, or keep it."""
    is_tensor = isinstance(array, getattr(imported.torch, "Tensor", ()))
    return is_compiling() or (is_tensor and for_eager().is_watched())  # noqa: F821


def is_compiling() -> bool:
    """Whether torch.compile is tracing this call."""
    try:
        return imported.torch is not None and imported.torch.compiler.is_dynamo_compiling()
    except AttributeError:  # another thread is still importing it, or it is older than 2.3
        return False
