"""The record of an operation. Everything that serves all operations reads these records."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NewType

from ..runtime._dtypes import DType
from ..runtime._operand import Operand, dense_strides
from ._builder import PlanBuilder
from ._sample import Sample
from ._select import Variant

Array = Any  # of any library
DTypeLike = NewType("DTypeLike", object)  # a name, or any library's dtype
# For each axis of an input: the results' axis that it runs along, SUMMED, or None for neither.
AxisRoles = tuple[int | None, ...]
SUMMED = -1  # the results are sums over it, to which the inputs without it are added
KEPT = "kept"  # a product's second output, which only its gradient sees


class Request(NamedTuple):
    """A call without its data."""

    arrays: Mapping[str, Operand]
    numbers: Mapping[str, type]  # int or float; a plan's Scalars count them in this order
    outs: Sequence[Operand | None]  # None where a result is to be allocated
    options: Any  # the record's named tuple, with the values as the caller gave them


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    order: Sequence[int] | None = None  # of its axes in memory, outermost first; None for C's

    @property
    def strides(self) -> tuple[int, ...]:
        return dense_strides(self.shape, self.order)


class Saved(NamedTuple):
    """What a gradient knows of its call."""

    options: Any
    numbers: Mapping[str, Any]
    arrays: Mapping[str, Array]  # the inputs and results that it keeps
    shapes: Mapping[str, tuple[int, ...]]  # of all the inputs
    dtypes: Mapping[str, Any]
    needs: Collection[str]  # the inputs whose gradients are wanted


class Gradient(NamedTuple):
    # The inputs that have a gradient in this call. torch.compile traces it.
    inputs: Callable[["Call"], Collection[str]]
    # Given the options and Saved.needs, the inputs and results that `backward` reads.
    keeps: Callable[[Any, Collection[str]], Collection[str]]
    # The inputs' gradients by name, from the results'. It calls operations, and of the arrays' own
    # methods only reshape and swapaxes, so that it serves every library.
    backward: Callable[[Saved, Sequence[Array]], Mapping[str, Array]]
    # For an operation with one result. Given a call and Saved.needs: a call to make instead, whose
    # further results only `backward` sees. It must do without them too. torch.compile traces it.
    for_training: Callable[["Call", Collection[str]], "Call"] | None = None
    hides_results: bool = True  # False if a caller may also ask for those, and differentiate them


class Autocast(NamedTuple):
    # From the names of the inputs' dtypes and of autocast's: the dtypes that some inputs should
    # have, or nothing if autocast leaves this call alone. torch.compile traces it.
    dtypes: Callable[[Mapping[str, str], str], Mapping[str, str]]
    drops: tuple[str, str] | None = None  # an option, and a value of it that then has no meaning


class Work(NamedTuple):
    """What a call must do, for tc.profile."""

    flops: int | None  # two for a multiply-add; None if the data decides
    dtype: DType  # of the factors
    skips_elements: bool = False  # so that its arrays' sizes do not tell the bytes that it moves


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    name: str
    inputs: tuple[str, ...]  # a call may leave some out, and add an expression's operands
    outputs: tuple[str, ...]  # a call has the first few
    options: Any  # a NamedTuple class, whose annotations give the PyTorch operator its schema
    # Sizes may be PyTorch's symbols, so this checks only what it needs in order to answer.
    infer: Callable[[Request], Sequence[Result]]
    # Checks the rest, and adds the launches that fill these results. It must be a pure function.
    plan: Callable[[PlanBuilder, Request, Sequence[Operand]], None]
    # Calls with known answers. The generic tests try the first in every layout and library.
    samples: Callable[[], Iterable[Sample]]
    variants: tuple[Variant, ...] = ()  # what `version=`, `config=` and tuning choose from
    gradient: Gradient | None = None
    autocast: Autocast | None = None
    # From the inputs' numbers of axes and the options, for torch.vmap and sharded tensors.
    axes: Callable[[Mapping[str, int], Any], Mapping[str, AxisRoles] | None] | None = None
    # From a request and its results. Without it, a call's work is to move its arrays.
    work: Callable[[Request, Sequence[Operand]], Work | None] | None = None
    # Those of runtime/_dtypes.RARE that its arrays may have; others are refused before `infer`.
    # An input may then be of a CONJUGATED type, if that is listed, but an `out` never is.
    rare_dtypes: tuple[DType, ...] = ()
    # Its `plan` heeds PlanBuilder.is_invariant. tc.batch_invariant() leaves other records alone.
    can_be_invariant: bool = False
    size_options: tuple[str, ...] = ()  # those that change from call to call, as lengths do
    # For a user's kernel, which sees only pointers: the option that names the arrays it writes.
    # Its arrays may have any dtype and any overlap, and it has no results to infer.
    pointer_names: str | None = None

    def __post_init__(self) -> None:
        if OPS.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already an operation named {self.name}")

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    @property
    def config_types(self) -> tuple[type, ...]:
        return tuple({x.config_type: None for x in self.variants if x.config_type})


OPS: dict[str, Op] = {}


class NoOptions(NamedTuple):
    pass


class Call(NamedTuple):
    """The arguments of `_call.call`."""

    op: Op
    options: tuple[Any, ...]  # the fields of op.options; a plain tuple is quicker to make
    inputs: Mapping[str, Array]
    outs: Sequence[Array]  # or None
    numbers: Mapping[str, Any]
    stream: Any


def in_training(whole: Call, needs: Collection[str]) -> Call:
    """The call to make if these inputs need gradients. Its first results are those of `whole`."""
    gradient = whole.op.gradient
    if gradient is None or gradient.for_training is None:
        return whole
    is_plain = len(whole.outs) == 1 and whole.outs[0] is None and len(needs) > 0
    return gradient.for_training(whole, needs) if is_plain else whole


def out_names(op: Op, options: tuple[Any, ...], count: int) -> list[str]:
    """What errors call each of a call's `outs`."""
    if op.pointer_names is not None:
        names: list[str] = getattr(op.options(*options), op.pointer_names).split()
        return names
    return ["out"] if count == 1 else [f"out[{index}]" for index in range(count)]


def along_last_axes(ndim: int, result_ndim: int) -> AxisRoles:
    """The roles of an input that broadcasts against the result."""
    return tuple(range(result_ndim - ndim, result_ndim))
