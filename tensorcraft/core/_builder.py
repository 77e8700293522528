"""What a planner works with: it reads operands and the device, and adds launches and buffers."""

import copy
import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..jit._render import Headers, KernelSpec
from ..runtime._arch import Device
from ..runtime._dtypes import DType
from ..runtime._operand import Operand
from ..runtime._plan import Address, Launch, Parameter, Plan, Scalar, TensorMap, Word
from ..runtime._sizes import Size, apply, concrete
from ..runtime._tuning_file import TuningFile

MAX_BLOCKS = 2**31 - 1

# A kernel's parameter, by the names of its C++ fields and in their order. A field is a word,
# another Struct, or a sequence for a C array. The compiler checks each word's offset.
Struct = Mapping[str, Any]


class PlanBuilder:
    def __init__(
        self, device: Device, buffers: int, tuning: TuningFile | None = None, executor: Any = None
    ) -> None:
        """`buffers` counts the call's inputs and results."""
        self.device = device
        self.executor = executor  # only a user's kernel needs it, to read its own signature
        self.tuning = tuning
        self.headers: Headers = ()
        self.is_invariant = False  # a row's bits must not depend on the rest of its batch
        # For tc.tune: the Tunable whose version was left open, and this builder as it was then.
        self.open_choice: tuple[Any, PlanBuilder] | None = None
        self.in_place: set[tuple[int, int]] = set()
        self.launches: list[Launch] = []
        self.names: tuple[str, ...] = ()  # of the first buffers, for the simulator's reports
        self._buffers = buffers
        self._scratch: list[int] = []

    def scratch(self, shape: Sequence[int], dtype: DType) -> Operand:
        """A contiguous, aligned and uninitialized array that lasts for the call."""
        operand = Operand.contiguous(self._buffers + len(self._scratch), shape, dtype)
        self._scratch.append(operand.size * dtype.size)
        return operand

    @property
    def scratch_bytes(self) -> int:
        return sum(self._scratch)

    def allow_in_place(self, source: Operand, result: Operand) -> None:
        """Declares that the two may be one array: each element is read only by its own writer."""
        self.in_place.add((source.buffer, result.buffer))

    def launch(
        self,
        kernel: KernelSpec,
        blocks: int,
        threads: int,
        parameters: Sequence[Word | Struct | TensorMap],
        *,
        shared_bytes: int = 0,
        cluster: int = 1,
        starts_early: bool = True,
        version: str | None = None,
        config: object = None,
        runs_if: str | None = None,
    ) -> None:
        """Adds a one-dimensional launch. The last three are for tc.trace and tuning."""
        if blocks > MAX_BLOCKS:
            raise ValueError(
                f"{kernel.name} would need {blocks} blocks, and a launch may have {MAX_BLOCKS}; "
                "use larger tiles or split the call"
            )
        structs = []
        packed: list[Parameter] = []
        for place, parameter in enumerate(parameters):
            if isinstance(parameter, Mapping):
                words: dict[str, Word] = {}
                _flatten(parameter, "", words)
                structs.append((place, tuple(words)))
                packed.append(tuple(words.values()))
            else:
                packed.append(parameter if isinstance(parameter, TensorMap) else _word(parameter))
        values = concrete(kernel.values)
        kernel = dataclasses.replace(
            kernel,
            values=values,
            structs=tuple(structs),
            headers=self.headers,
            explicit_fma=self.is_invariant,
        )
        kernel = _interned(kernel)
        geometry = (blocks, 1, 1), (threads, 1, 1), tuple(packed), shared_bytes, cluster
        self.launches.append(
            Launch(
                kernel,
                *geometry,
                starts_early=starts_early,
                version=version,
                config=concrete(config),
                runs_if=runs_if,
            )
        )

    def copy(self) -> "PlanBuilder":
        """For trying a choice out."""
        other = copy.copy(self)
        other._scratch, other.launches = list(self._scratch), list(self.launches)
        return other

    def take_over(self, trial: "PlanBuilder") -> None:
        self._scratch, self.launches = trial._scratch, trial.launches

    def build(self, results: Sequence[Operand]) -> Plan:
        return Plan(tuple(results), tuple(self.launches), tuple(self._scratch), self.names)


@functools.lru_cache(maxsize=4096)
def _interned(kernel: KernelSpec) -> KernelSpec:
    """Executors then find it by identity, without comparing all its values."""
    return kernel


def count_words(struct: Struct) -> int:
    words: dict[str, Word] = {}
    _flatten(struct, "", words)
    return len(words)


def _flatten(value: Any, name: str, words: dict[str, Word]) -> None:
    if isinstance(value, dict):
        for field, item in value.items():
            _flatten(item, f"{name}.{field}" if name else field, words)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _flatten(item, f"{name}[{index}]", words)
    else:
        words[name] = _word(value)


def _word(value: Any) -> Word:
    is_word = type(value) in (int, Size, Address, Scalar)
    return value if is_word else int(value if type(value) is np.bool_ else operator.index(value))


def ceil_div(a: int, b: int) -> int:
    return (a + (b - 1)) // b


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


def next_power_of_two(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def gcd(first: int, *others: int) -> int:
    """Unlike math.gcd, it lets a plan be replayed for other sizes."""
    return functools.reduce(functools.partial(apply, math.gcd), others, first)
