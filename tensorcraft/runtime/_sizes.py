"""Replays a planner's arithmetic for new sizes, which takes a twentieth of the time of planning.

The planner runs once on `Size`s in place of integers. Their arithmetic is written down. So is each
answer on which the planner acted: a comparison, or a size that it turned into a plain integer.
Sizes that give the same answers would take the same path through the planner, so repeating the
arithmetic gives their plan. The paths seen so far form a tree, which forks where answers differ.

A Size is no int, so nothing can read its value unnoticed. A planner that knows nothing of this
module is therefore still right. At worst it is run again for each size.
"""

import dataclasses
import math
import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")
_Binary = Callable[[Any, Any], Any]
_Step = tuple[int, _Binary, int, int]  # values[a] = function(values[b], values[c])

LEAST = 4  # smaller numbers, such as a filter's taps, seldom change, and stay as they are
_MAX_PATHS = 2048
_ALL_VALUES = 0  # the slot that holds the list of values itself


def apply(function: _Binary, a: Any, b: Any = None) -> Any:
    """`function(a, b)` for a pure function of integers, without fixing them to their values."""
    size = a if type(a) is Size else b
    return size.trace.step(function, a, b) if type(size) is Size else function(a, b)


def decide(function: Callable[[Any], _Result], sizes: tuple[Any, ...]) -> _Result:
    """`function(sizes)`, for a pure function. All sizes with the same answer share a path."""
    trace = next((size.trace for size in sizes if type(size) is Size), None)
    if trace is None:
        return function(sizes)
    function = trace.first_equal(function)  # a bound method is a new object each time
    answer: _Result = trace.observe(trace.step(operator.call, function, trace.tree(sizes)))
    return answer


def concrete(value: Any) -> Any:
    """With every Size in it, through tuples and dataclasses, fixed to its value."""
    if type(value) is Size:
        return int(value)
    if isinstance(value, tuple):
        items = [concrete(item) for item in value]
        is_same = all(map(operator.is_, items, value))
        return value if is_same else tuple.__new__(type(value), items)
    if hasattr(type(value), "__dataclass_fields__"):
        fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
        fixed = {name: new for name, old in fields.items() if (new := concrete(old)) is not old}
        return dataclasses.replace(value, **fixed) if fixed else value
    return value


class _Fork:
    """Steps to take, and then either an answer to branch on or the result."""

    __slots__ = ("branches", "slot", "steps")

    def __init__(self, steps: Sequence[_Step], slot: int, is_last: bool) -> None:
        self.steps, self.slot = steps, slot
        self.branches: dict[Hashable, _Fork] | None = None if is_last else {}


class Replays(Generic[_Result]):
    """The paths of one pure function of integers, each of which is at least LEAST."""

    def __init__(self, count: int) -> None:
        self.values: list[Any] = [None] * (1 + count)  # constants stay in their slots
        self.slots: dict[Hashable, int] = {}
        self._start: dict[Hashable, _Fork] = {}
        self._paths = 0
        self._idle: list[list[Any]] = []  # copies of `values` that no thread is using
        self._lock = threading.Lock()

    def replay(self, sizes: Sequence[int]) -> _Result | None:
        """The result, if these sizes take a known path."""
        fork = self._start.get(None)
        try:  # each step's slot is written before it is read, so old values do no harm
            values = self._idle.pop()
        except IndexError:
            values = []
        values += self.values[len(values) :]
        values[: 1 + len(sizes)] = values, *sizes
        try:
            while fork is not None:
                for target, function, a, b in fork.steps:
                    values[target] = function(values[a], values[b])
                if fork.branches is None:
                    return values[fork.slot]  # type: ignore[no-any-return]
                fork = fork.branches.get(values[fork.slot])
        except IndexError:  # another thread has added this path meanwhile
            pass
        finally:
            self._idle.append(values)
        return None

    def learn(self, sizes: Sequence[int], function: Callable[[Sequence[Any]], _Result]) -> _Result:
        """`function(sizes)`. Sizes may remain in its result's tuples, and nowhere else."""
        if self._paths >= _MAX_PATHS:
            return function(sizes)
        with self._lock:
            trace = _Trace(self)
            result = trace.tree(
                function([Size(trace, i, n, LEAST) for i, n in enumerate(sizes, 1)])
            )
            slot = trace.slot_of(result)
            self._add([*trace.path, (trace.steps_to(slot), slot, None)])
            trace.close()
        return _value(result)  # type: ignore[no-any-return]

    def _add(self, path: Sequence[tuple[Sequence[_Step], int, Hashable]]) -> None:
        branches: dict[Hashable, _Fork] | None = self._start
        answer = None
        for depth, (steps, slot, next_answer) in enumerate(path, 1):
            assert branches is not None
            is_last = depth == len(path)
            fork = branches.setdefault(answer, _Fork(steps, slot, is_last))
            if is_last and fork.branches is None:
                break  # another thread may have ended this path first, with an equal result
            assert fork.slot == slot, "the planner is not a pure function"
            branches, answer = fork.branches, next_answer
        self._paths += 1


class _Trace:
    def __init__(self, replays: Replays[Any]) -> None:
        self._values, self._slots = replays.values, replays.slots
        self._pending: dict[int, _Step] = {}  # a step is taken only once its value is needed
        self._trees: dict[int, tuple[Any, Any]] = {}
        self._made: dict[int, Size] = {}
        self.known: dict[int, Any] = {}  # by slot: the answers that the path has fixed
        self.path: list[tuple[Sequence[_Step], int, Hashable]] = []

    def close(self) -> None:
        """A Size that the planner has kept now fails, rather than misleads."""
        vars(self).clear()

    def step(self, function: _Binary, a: Any, b: Any, low: float = -math.inf) -> Any:
        a, b = self.plain(a), self.plain(b)
        value = function(_value(a), _value(b))
        if type(a) is not Size and type(b) is not Size:
            return value
        return self._record(function, self.slot_of(a), self.slot_of(b), value, low)

    def tree(self, value: Any) -> Any:
        """A Size that stands for a whole tuple, or the value itself if there is none in it."""
        if not isinstance(value, tuple):
            return self.plain(value)
        if id(value) not in self._trees:  # one object stays one, and is built once
            self._trees[id(value)] = value, self._new_tree(value)
        return self.plain(self._trees[id(value)][1])

    def _new_tree(self, value: tuple[Any, ...]) -> Any:
        items = [self.tree(item) for item in value]
        plain = tuple.__new__(type(value), map(_value, items))
        if not any(type(item) is Size for item in items):
            return plain
        slots = tuple(map(self.slot_of, items))
        if len(slots) == 1:
            made = self._record(_alone, slots[0], slots[0], tuple(plain))
        else:
            getter = self._slot(slots, operator.itemgetter(*slots))
            made = self._record(operator.call, getter, _ALL_VALUES, tuple(plain), needs=slots)
        return made if type(value) is tuple else self.step(tuple.__new__, type(value), made)

    def plain(self, value: Any) -> Any:
        return self.known.get(value.slot, value) if type(value) is Size else value

    def observe(self, size: Any) -> Any:
        if type(size) is Size and size.slot not in self.known:
            self.path.append((self.steps_to(size.slot), size.slot, size.value))
            self.known[size.slot] = size.value
        return _value(size)

    def steps_to(self, slot: int) -> list[_Step]:
        step = self._pending.pop(slot, None)
        if step is None:
            return []
        return [*(s for needed in self._made[slot].needs for s in self.steps_to(needed)), step]

    def slot_of(self, value: Any) -> int:
        if type(value) is Size:
            return value.slot
        # By identity, since equal things may differ, as 1 and True do. The slot keeps it alive.
        return self._slot(value if type(value) is int else ("object", id(value)), value)

    def first_equal(self, value: Hashable) -> Any:
        """The one that earlier paths have used, so that this path shares their steps."""
        return self._values[self._slot(("equal", value), value)]

    def _slot(self, key: Hashable, constant: Any = None) -> int:
        if key not in self._slots:
            self._slots[key] = len(self._values)
            self._values.append(constant)
        return self._slots[key]

    def _record(
        self,
        function: _Binary,
        a: int,
        b: int,
        value: Any,
        low: float = -math.inf,
        needs: Sequence[int] = (),
    ) -> Any:
        slot = self._slot((function, a, b))
        if slot not in self._made:
            self._made[slot] = Size(self, slot, value, low, needs or (a, b))
            self._pending[slot] = slot, function, a, b
        return self.plain(self._made[slot])


def _value(x: Any) -> Any:
    return x.value if type(x) is Size else x


def _alone(item: Any, _: Any) -> tuple[Any]:
    return (item,)


def _low(x: Any) -> float:
    return x.low if type(x) is Size else x


def _compute(function: _Binary, trace: _Trace, a: Any, b: Any) -> Any:
    a, b = trace.plain(a), trace.plain(b)
    if function in (operator.add, operator.mul) and type(a) is not Size:
        a, b = b, a
    if type(a) is not Size and type(b) is not Size:
        return function(a, b)
    are_whole = isinstance(a, int | Size) and isinstance(b, int | Size)
    if not are_whole or function in (operator.truediv, operator.pow):
        return function(trace.observe(a), trace.observe(b))

    # What is known without a step, and lower bounds, spare most of the comparisons.
    low, constant = -math.inf, None if type(b) is Size else b
    if function in (operator.add, operator.sub):
        if constant is not None and type(a) is Size:
            base, offset = a.offset_from or (a, 0)
            offset = function(offset, constant)
            if offset == 0:
                return base
            total = trace.step(operator.add, base, offset, base.low + offset)
            if type(total) is Size:
                total.offset_from = base, offset
            return total
        if function is operator.add:
            low = function(_low(a), _low(b))
    elif function in (operator.mul, operator.floordiv):
        if constant == 1:
            return a
        if constant == 0 and function is operator.mul:
            return 0
        if _low(a) >= 0 and _low(b) > 0:
            low = function(_low(a), _low(b)) if function is operator.mul or constant else 0
    elif function is operator.mod and _low(b) > 0:
        if constant == 1:
            return 0
        low = 0
    return trace.step(function, a, b, low)


def _arithmetic(function: _Binary) -> tuple[_Binary, _Binary]:
    return (
        lambda self, other: _compute(function, self.trace, self, other),
        lambda self, other: _compute(function, self.trace, other, self),
    )


def _comparison(function: _Binary) -> Callable[[Any, Any], bool]:
    holds_from_low = function in (operator.ge, operator.lt)

    def compare(self: "Size", other: Any) -> Any:
        if not isinstance(other, int | float | Size):
            return function(int(self), other) if hasattr(other, "__index__") else NotImplemented
        if type(other) is Size:
            if other.slot == self.slot:
                return function(0, 0)
        elif self.low > other or (holds_from_low and self.low == other):
            return function(self.low, other)
        return self.trace.observe(self.trace.step(function, self, other))

    return compare


def _bit_length(n: int, _: Any) -> int:
    return n.bit_length()


class Size:
    """An integer that is being traced."""

    __slots__ = ("low", "needs", "offset_from", "slot", "trace", "value")
    __array_ufunc__ = None

    def __init__(
        self, trace: _Trace, slot: int, value: Any, low: float, needs: Sequence[int] = ()
    ) -> None:
        self.trace, self.slot, self.value, self.low, self.needs = trace, slot, value, low, needs
        self.offset_from: tuple[Size, int] | None = None  # so that x + 1 - 3 is one step

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)
    __and__, __rand__ = _arithmetic(operator.and_)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __neg__(self) -> Any:
        return self.trace.step(operator.sub, 0, self)

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> Any:
        return self.trace.step(_bit_length, self, None, 0)

    def __bool__(self) -> bool:
        return self != 0

    # Each of these fixes the size: the path then serves this value only.
    def __index__(self) -> int:
        return operator.index(self.trace.observe(self))

    def __int__(self) -> int:
        return int(self.trace.observe(self))

    def __float__(self) -> float:
        return float(self.trace.observe(self))

    def __hash__(self) -> int:
        return hash(self.trace.observe(self))

    def __repr__(self) -> str:
        return repr(self.trace.observe(self))

    def __format__(self, form: str) -> str:
        return format(self.trace.observe(self), form)
