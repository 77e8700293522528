"""PyTorch, if the program has imported it."""

import sys
from typing import Any


class _Imported:
    torch: Any = None


# sys.modules, read by attribute. torch.compile would copy the dict itself, which is slow, and fails
# if a module is imported meanwhile.
imported = _Imported()
imported.__dict__ = sys.modules
