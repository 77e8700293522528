"""Measurements as plain data, their statistics and their JSON form. Needs no PyTorch."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

RESULTS = Path(__file__).parent / "results"


@dataclass(frozen=True)
class Timing:
    seconds: float
    rate: float | None = None  # in the case's unit


@dataclass
class CaseResult:
    name: str
    part: str = ""
    unit: str | None = None
    ours: Timing | None = None
    peers: dict[str, Timing] = field(default_factory=dict)
    extras: dict[str, Timing] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    launches: list[str] = field(default_factory=list)  # the kernels of our call
    failures: list[str] = field(default_factory=list)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours. None after a failure: that peer might have won."""
        return self.ratio_to(list(self.peers))

    def ratio_to(self, peers: Sequence[str]) -> float | None:
        """The same for these peers alone. None unless the case has timed them all."""
        if self.ours is None or not peers or self.failures or not self.peers.keys() >= set(peers):
            return None
        return min(self.peers[name].seconds for name in peers) / self.ours.seconds

    def share_of(self, extra: str) -> float | None:
        """Our rate over an extra's."""
        other = self.extras.get(extra)
        if self.ours and self.ours.rate and other and other.rate:
            return self.ours.rate / other.rate
        return None


@dataclass
class GroupResult:
    name: str
    description: str
    yardstick: str | None
    environment: dict[str, str]
    cases: list[CaseResult] = field(default_factory=list)

    def parts(self) -> dict[str, list[CaseResult]]:
        parts: dict[str, list[CaseResult]] = {}
        for case in self.cases:
            parts.setdefault(case.part, []).append(case)
        return parts


@dataclass(frozen=True)
class Summary:
    geometric_mean: float
    minimum: float
    measured: int
    total: int


def peer_sets(cases: Sequence[CaseResult]) -> list[tuple[str, ...]]:
    """Each distinct set of peers that one of the cases was timed against."""
    sets = {frozenset(case.peers): tuple(case.peers) for case in cases if case.ratio is not None}
    return sorted(sets.values(), key=len)


def ratios_to(peers: Sequence[str], cases: Sequence[CaseResult]) -> list[float | None]:
    """Against the fastest of `peers`, with None for a failed case.

    A case that skipped one of them is left out: the skipped peer might have been the fastest.
    """
    ratios = [case.ratio_to(peers) for case in cases]
    return [ratio for case, ratio in zip(cases, ratios) if ratio is not None or case.failures]


def summarize(ratios: Sequence[float | None]) -> Summary | None:
    known = [ratio for ratio in ratios if ratio is not None]
    if not known:
        return None
    return Summary(statistics.geometric_mean(known), min(known), len(known), len(ratios))


def save(group: GroupResult, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    text = json.dumps(dataclasses.asdict(group), indent=1)
    (folder / f"{group.name}.json").write_text(text + "\n", encoding="utf-8")


def load_all(folder: Path) -> list[GroupResult]:
    return [_load(path) for path in sorted(folder.glob("*.json"))]


def _load(path: Path) -> GroupResult:
    group = json.loads(path.read_text(encoding="utf-8"))
    for case in group["cases"]:
        case["ours"] = case["ours"] and Timing(**case["ours"])
        for role in ("peers", "extras"):
            case[role] = {name: Timing(**timing) for name, timing in case[role].items()}
    return GroupResult(**{**group, "cases": [CaseResult(**case) for case in group["cases"]]})
