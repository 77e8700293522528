"""The oldest PyTorch that the bridge is tested on."""

import torch

from ..runtime._errors import SetupError

_OLDEST = "2.6"
IS_RECENT = bool(torch.__version__ >= f"{_OLDEST}.0.dev0")  # it compares as a version


def require_recent() -> None:
    if not IS_RECENT:
        raise SetupError(
            f"TensorCraft's gradients and operators need PyTorch {_OLDEST} or later, and this is "
            f"{torch.__version__}. Run: pip install --upgrade torch. Plain calls, as under "
            "torch.no_grad(), work on this one"
        )
