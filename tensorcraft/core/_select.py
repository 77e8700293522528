"""Chooses a variant and a tiling for a problem: a tuned one, or the cost model's for its bucket.

The cost model sees only the bucket's stand-in, so a choice never depends on earlier calls.
"""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..runtime._arch import Device
from ..runtime._dtypes import DType
from ..runtime._errors import ConfigError
from ..runtime._plan import Launch
from ..runtime._sizes import concrete, decide
from ..runtime._tuning_file import Pick
from . import _bounded
from ._buckets import bucket
from ._builder import PlanBuilder
from ._config import given_fields

ANY_SIZE = 4096  # stands for all sizes, in a problem that only tells layouts and options
_MAX_BUCKETS = 4096  # remembered for one such problem


class Unsupported(ConfigError):
    """A variant cannot run a problem. `reason` alone is shown if `auto` was tried already."""

    def __init__(self, reason: str, besides: str = "") -> None:
        super().__init__(reason, besides)
        self.reason, self._besides = reason, besides

    def __str__(self) -> str:
        return f'{self.reason}; use version="auto"' + (self._besides and f" or {self._besides}")


class Choice(NamedTuple):
    variant: "Variant"
    tiling: Hashable  # all that the variant has decided, in its own terms
    microseconds: float  # an estimate, which only has to rank choices
    workspace_bytes: int = 0
    settles: bool = False  # the later variants cannot do better, and are not asked


class Variant(abc.ABC):
    """One kernel of an operation."""

    name: str  # its `version=`
    config_type: type | None = None

    @abc.abstractmethod
    def choices(self, problem: Any, device: Device, given: dict[str, Any]) -> Sequence[Choice]:
        """The tilings worth trying that have the `given` fields. Raises ConfigError for none."""

    @abc.abstractmethod
    def add_launches(self, builder: PlanBuilder, problem: Any, tiling: Any) -> None:
        """Raises ConfigError if the tiling, which was chosen for a stand-in, does not fit."""


class Tunable(abc.ABC):
    """A checked problem that several variants or configs can solve. It is a frozen dataclass."""

    @property
    @abc.abstractmethod
    def variants(self) -> Sequence[Variant]:
        """The likeliest to be quickest first."""

    @property
    @abc.abstractmethod
    def key(self) -> str:
        """Names the problem in tuning files, so a change here orphans what users have stored."""

    @property
    @abc.abstractmethod
    def precision(self) -> DType:
        """The type to which a variant may round its factors."""

    @property
    def workspace_limit(self) -> int:
        """The bytes that `auto` promises to stay within, if it can."""
        return 0

    @property
    def key_shape(self) -> tuple[int, ...]:
        """A shape that `key` spells with `shape_key`. It rules out most winners without the key."""
        return ()

    @property
    def sizes(self) -> tuple[int, ...]:
        """Those that are put in buckets. With none, each problem gets a choice of its own."""
        return ()

    def resized(self, sizes: tuple[int, ...]) -> Self:
        """A problem like this one, in which nothing depends on the old `sizes`."""
        return self

    def buckets(self, sizes: tuple[int, ...]) -> tuple[int, ...]:
        """The sizes of the stand-in, for a problem like this one."""
        return tuple(map(bucket, sizes))

    def suits(self, variant: Variant) -> bool:
        """Whether `auto` should consider it."""
        return True

    def quickest(self, device: Device, version: str, config: Any) -> Choice:
        """Raises ConfigError, with each variant's reason, if there is no choice."""
        return self.best_of(self.choices(device, version, config))

    def best_of(self, choices: Iterable[Choice]) -> Choice:
        limit = self.workspace_limit
        return min(choices, key=lambda x: (x.workspace_bytes > limit, x.microseconds))

    def quickest_in_bucket(self, device: Device, version: str, config: Any) -> Choice:
        """For a stand-in. It may give up a little speed, to share a kernel with other buckets."""
        return self.quickest(device, version, config)

    def choices(self, device: Device, version: str, config: Any) -> list[Choice]:
        variants = self.allowed(version, config)
        given = {} if config is None else given_fields(config)
        found: list[Choice] = []
        reasons = ""
        for variant in variants:
            try:
                found += variant.choices(self, device, given)
            except ConfigError as error:
                if version != "auto":
                    raise
                reasons += f"\n  {variant.name}: {getattr(error, 'reason', error)}"
            if any(choice.settles for choice in found):
                break
        if not found:
            what = f"{self.precision} on {device.arch}" + (f" with {config}" if given else "")
            raise ConfigError(f"no version can run this call in {what}:{reasons}")
        return found

    def all_choices(self, device: Device) -> Iterator[Choice]:
        """What tuning starts from."""
        for variant in self.variants:
            with contextlib.suppress(ConfigError):
                yield from variant.choices(self, device, {})

    def allowed(self, version: str, config: Any) -> list[Variant]:
        """The variants that both the version and the type of config allow."""
        takers = [x for x in self.variants if config is None or type(config) is x.config_type]
        if not takers:
            kinds = " or a ".join(f"tc.{kind.__name__}" for kind in self.config_types)
            raise TypeError(f"config is a {type(config).__name__}; pass a {kinds}")
        if version == "auto":
            return [variant for variant in takers if self.suits(variant)]
        names = [variant.name for variant in takers]
        if version in names:
            return [takers[names.index(version)]]
        if any(variant.name == version for variant in self.variants):
            raise ConfigError(
                f"a {type(config).__name__} does not apply to {version}, only to {', '.join(names)}"
            )
        raise ConfigError(f"version is {version!r}; use one of auto, {', '.join(names)}")

    @property
    def config_types(self) -> tuple[type, ...]:
        return tuple({x.config_type: None for x in self.variants if x.config_type})

    def config(self, pick: Pick) -> Any:
        return config_from(pick.fields, self.config_types) if pick.fields else None

    def planned(self, builder: PlanBuilder, pick: Pick) -> PlanBuilder:
        """A copy of `builder` with the launches for `pick`."""
        trial = builder.copy()
        _add_quickest(trial, self, str(pick.version), self.config(pick))
        return trial


# Takes the place of Tunable.quickest, and of quickest_in_bucket.
Rule = Callable[[Any, Device, str, Any], Choice]


def select(
    builder: PlanBuilder,
    problem: Tunable,
    version: str,
    config: Any,
    invariant_rule: Rule | None = None,
) -> None:
    """Adds the launches: a stored winner's, if the caller has left the whole choice open."""
    if builder.is_invariant:  # a winner is for one size, and may sum in any order
        _add_quickest(builder, problem, version, config, invariant_rule)
        return
    if version == "auto" and config is None:
        builder.open_choice = problem, builder.copy()
        if _add_winner(builder, problem):
            return
    _add_quickest(builder, problem, version, config)


def _add_winner(builder: PlanBuilder, problem: Tunable) -> bool:
    file, shape = builder.tuning, problem.key_shape
    if file is None or not file.winners or (shape and not decide(file.mentions, shape)):
        return False
    winner = file.winners.get(problem.key)
    if winner is not None:
        try:
            builder.take_over(problem.planned(builder, winner))
            return True
        except (ConfigError, TypeError) as error:
            file.warn_unusable(problem.key, str(error))
    return False


def _add_quickest(
    builder: PlanBuilder, problem: Tunable, version: str, config: Any, rule: Rule | None = None
) -> None:
    sizes, trial = problem.sizes, builder.copy()
    kind = concrete(problem.resized((ANY_SIZE,) * len(sizes)))
    if decided := decide(_table(kind, (builder.device, version, config), rule), sizes):
        with contextlib.suppress(ConfigError):
            decided.variant.add_launches(trial, problem, decided.tiling)
            workspace = trial.scratch_bytes - builder.scratch_bytes
            if not decided.is_bounded or workspace <= problem.workspace_limit:
                builder.take_over(trial)
                return
    # A limit lies within the bucket, or the call is wrong, and the error must show its own sizes.
    choice = (rule or type(problem).quickest)(concrete(problem), builder.device, version, config)
    choice.variant.add_launches(builder, problem, choice.tiling)


class _Decided(NamedTuple):
    variant: Variant
    tiling: Hashable
    is_bounded: bool  # it takes workspace, and was chosen for staying within the limit


@dataclasses.dataclass(frozen=True)
class _Table:
    """The choices for the problems that differ only in their sizes.

    A replay may keep one that the cache has dropped, and must see that its successor is equal.
    """

    kind: Tunable
    asked: tuple[Device, str, Any]  # with the version and the config
    rule: Rule | None
    known: dict[Hashable, _Decided | None] = dataclasses.field(default_factory=dict, compare=False)

    def __call__(self, sizes: tuple[int, ...]) -> _Decided | None:
        buckets = self.kind.buckets(sizes)
        try:
            return self.known[buckets]
        except KeyError:
            stand_in, decided = self.kind.resized(buckets), None
        with contextlib.suppress(ConfigError):
            choose = self.rule or type(stand_in).quickest_in_bucket
            variant, tiling, _, workspace, _ = choose(stand_in, *self.asked)
            decided = _Decided(variant, tiling, 0 < workspace <= stand_in.workspace_limit)
        _bounded.store(self.known, buckets, decided, _MAX_BUCKETS)
        return decided


_table = functools.lru_cache(maxsize=1024)(_Table)


def config_from(fields: Mapping[str, Any], config_types: Sequence[type]) -> Any:
    """A config of the first type that has all these fields."""
    known = {kind: [x.name for x in dataclasses.fields(kind)] for kind in config_types}
    for kind, names in known.items():
        if fields.keys() <= set(names):
            return kind(**fields)
    choices = "; or ".join(", ".join(names) for names in known.values())
    raise ConfigError(f"the config has {', '.join(fields)}; the fields are {choices}")


def workable_choices(
    candidates: Iterable[Any], choices_of: Callable[[Any], Iterable[Choice]], blamed: int = 0
) -> list[Choice]:
    """Passes over those that raise ConfigError. With none left, raises the error at `blamed`."""
    choices: list[Choice] = []
    errors = []
    for candidate in candidates:
        try:
            choices += choices_of(candidate)
        except ConfigError as error:
            errors.append(error)
    if not choices:
        raise errors[blamed]
    return choices


def require_fields(variant: str, given: Iterable[str], fields: Sequence[str]) -> None:
    for name in given:
        if name not in fields:
            raise ConfigError(
                f"{name} does not apply to {variant}, whose fields are {', '.join(fields)}"
            )


def refuse_when_invariant(what: str, why: str, way_out: str) -> ConfigError:
    return ConfigError(f"{what} cannot be used inside tc.batch_invariant(): {why}; {way_out}")


def main_launch(launches: Iterable[Launch], config_types: tuple[type, ...]) -> Launch | None:
    """The one that `version` and `config` choose. A copy before it has a version of its own."""
    kinds = (*config_types, type(None))
    return next((x for x in launches if x.version and isinstance(x.config, kinds)), None)
