"""Memory that another library owns, and what a call that uses it owes that library."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ._arrays import HOST, Library
from ._dlpack import LEGACY_STREAM, NO_ORDERING, Export
from ._errors import CudaError
from ._holds import Span
from ._setup import import_cupy


class Loan(NamedTuple):
    view: Any  # CuPy's, or NumPy's of host memory. It keeps the memory allocated.
    device: int
    is_read_only: bool
    is_jax: bool
    lender: Library | None = None  # if we can ask it for its current stream

    @classmethod
    def on_host(cls, array: Any, name: str) -> "Loan":
        export, is_jax = Export(array, name, None), _is_jax(array)
        return cls(export.as_numpy(), HOST, export.is_read_only or is_jax, is_jax)

    @classmethod
    def on_gpu(cls, array: Any, name: str, device: int, stream: int | None) -> "Loan":
        """Ready for work on `stream`, which is by default CuPy's current one."""
        from ._stream_order import is_capturing

        cupy, is_jax = import_cupy(), _is_jax(array)
        with cupy.cuda.Device(device):
            if stream is None:
                stream = cupy.cuda.get_current_stream().ptr
            if is_capturing(device, stream):
                # A capture cannot wait for work outside it. JAX would take NO_ORDERING for a
                # stream's handle; given none, it waits on the host.
                export = Export(array, name, None if is_jax else NO_ORDERING)
            else:
                export = Export(array, name, stream or LEGACY_STREAM)
            return cls(export.as_cupy(device), device, export.is_read_only or is_jax, is_jax)

    def check_out(self, name: str) -> None:
        """For an array that will be written."""
        if self.is_jax:
            raise ValueError(
                f"{name} is read-only, as JAX's arrays are immutable; write to a new array, which "
                "jax.numpy.from_dlpack takes without a copy"
            )
        if self.is_read_only:
            raise ValueError(f"{name} is read-only; pass a writable array")

    def check_pointer(self, name: str) -> None:
        """For a pointer that is not const, which many a kernel only reads."""
        if self.is_jax:
            warnings.warn(
                f"{name} is a JAX array, and its pointer is not const. JAX's arrays are immutable: "
                "it may miss a write, or show it in other arrays too. Declare the pointer const, "
                "or write to a tc.Tensor and pass that to jax.numpy.from_dlpack",
                stacklevel=1,
            )
        elif self.is_read_only:
            raise ValueError(f"{name} is read-only; pass a writable array, or declare it const")


def _is_jax(array: Any) -> bool:
    """JAX exports DLPack 0.8, which has no flag to say that its arrays are immutable."""
    return isinstance(array, getattr(sys.modules.get("jax"), "Array", ()))


@contextlib.contextmanager
def in_use(
    read: Sequence[Loan], written: Sequence[Loan], device: int, stream: int
) -> Iterator[None]:
    """Surrounds the work that a call puts on `stream`."""
    views = (loan.view for loan in (*read, *written))
    with holding({Span(view.data.ptr, view.nbytes): view for view in views}, device, stream):
        yield
    if written:
        _order_lenders([loan.lender for loan in written], device, stream)


@contextlib.contextmanager
def holding(owners: dict[Span, Any], device: int, stream: int) -> Iterator[None]:
    """Keeps `owners` until the work put on `stream` inside is done.

    Their library knows nothing of that stream, and would reuse the memory at once.
    """
    from ._stream_order import hold

    try:
        yield
    except BaseException:
        # Some kernels may have started. The first error is the one to report.
        with contextlib.suppress(CudaError):
            hold(owners, device, stream)
        raise
    hold(owners, device, stream)


def _order_lenders(lenders: Sequence[Library | None], device: int, stream: int) -> None:
    """Makes sure that what these libraries do next sees what `stream` has written."""
    from ._stream_order import Event, is_capturing

    if is_capturing(device, stream):  # nothing is written until the graph is launched
        return
    if None in lenders:  # DLPack has no way to hand an array back, nor to name its stream
        Event(device, stream).wait()
        return
    for other in {lender.stream(device) for lender in lenders if lender} - {stream}:
        if not is_capturing(device, other):
            Event(device, stream).precede(other)
