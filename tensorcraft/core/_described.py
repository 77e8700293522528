"""The shape and dtype of an array of any library, before a call has read it."""

from ..runtime._libraries import DLPackImporter, adapter_for
from ..runtime._loans import Loan
from ..runtime._settings import current_settings
from ._op import Array


def described(x: Array, name: str) -> Array:
    """DLPack promises no `shape` or `dtype` attribute, but our view of the array has both."""
    adapter = adapter_for(x, name, current_settings().simulated is not None)
    if not isinstance(adapter, DLPackImporter):
        return x
    return (adapter.borrow(x, name) or Loan.on_host(x, name)).view
