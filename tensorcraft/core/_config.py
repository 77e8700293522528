"""What the operations' public versions and configs share."""

import dataclasses
import enum
import inspect
import operator
from typing import Any, ClassVar, Self

from ..runtime._errors import ConfigError


class Version(enum.StrEnum):
    """Its subclasses name an operation's kernels. An alias is accepted by its lower-case name."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        for name, member in cls.__members__.items():
            if value == name.lower():
                return member
        raise ConfigError(f"version is {value!r}; use one of {', '.join(cls)}")


@dataclasses.dataclass(frozen=True, repr=False)
class PartialConfig:
    """Its subclasses' fields are switches or positive integers. None leaves one to be chosen."""

    _switches: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        # Found here, because PyTorch 2.6's compiler cannot trace a union of types.
        own = inspect.get_annotations(cls).items()
        cls._switches += tuple(name for name, kind in own if kind == bool | None)

    def __post_init__(self) -> None:
        for name, value in given_fields(self).items():
            if name in self._switches:
                if not isinstance(value, bool):
                    raise ConfigError(f"{name} is {value!r}; pass True or False")
            elif isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
                raise ConfigError(f"{name} is {value!r}; pass a positive integer")
            else:
                object.__setattr__(self, name, operator.index(value))

    def __repr__(self) -> str:
        fields = (f"{name}={value}" for name, value in given_fields(self).items())
        return f"{type(self).__name__}({', '.join(fields)})"


def given_fields(config: PartialConfig) -> dict[str, Any]:
    # Not by vars(), which torch.compile cannot trace in PyTorch 2.11.
    values = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    return {name: value for name, value in values.items() if value is not None}


def require_multiple(name: str, value: int, unit: int, why: str) -> None:
    if value % unit:
        raise ConfigError(f"{name} is {value}, but must be divisible by {unit} ({why})")
