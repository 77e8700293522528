"""A group's results as text, for the terminal and for Markdown."""

from collections.abc import Iterable, Sequence

from .results import CaseResult, GroupResult, Summary, Timing, peer_sets, ratios_to, summarize

Rows = list[list[str]]  # the first is the heading


def case_rows(group: GroupResult) -> Rows:
    peers = _distinct(name for case in group.cases for name in case.peers)
    extras = _distinct(name for case in group.cases for name in case.extras)
    figures = _distinct(name for case in group.cases for name in case.figures)
    units = _distinct(case.unit for case in group.cases if case.unit)
    shares = [group.yardstick] if group.yardstick else []

    def cell(case: CaseResult, timing: Timing | None) -> str:
        if timing is None:
            return "-"
        if timing.rate is None:
            return duration(timing.seconds)
        return _digits(timing.rate) + (f" {case.unit}" if len(units) > 1 else "")

    heading = [
        "case",
        "our time",
        *([f"our {units[0]}" if len(units) == 1 else "ours"] * any(units)),
    ]
    rows = [[*heading, *peers, "ratio", *extras, *(f"of {name}" for name in shares), *figures]]
    for case in group.cases:
        rows.append(
            [
                case.name,
                duration(case.ours.seconds) if case.ours else "-",
                *([cell(case, case.ours)] if units else []),
                *(cell(case, case.peers.get(name)) for name in peers),
                "failed" if case.failures else _ratio(case.ratio),
                *(cell(case, case.extras.get(name)) for name in extras),
                *(_ratio(case.share_of(name)) for name in shares),
                *(_ratio(case.figures.get(name)) for name in figures),
            ]
        )
    return rows


def summary_rows(groups: Sequence[GroupResult]) -> Rows:
    rows = [["group", "against", "cases", "geometric mean", "minimum"]]
    for group in groups:
        for part, cases in group.parts().items():
            label = part_label(group, part)
            for peers in peer_sets(cases):
                rows += _summary_row(label, against(peers), summarize(ratios_to(peers, cases)))
            if group.yardstick:
                shares = [case.share_of(group.yardstick) for case in cases]
                rows += _summary_row(label, group.yardstick, summarize(shares))
    return rows


def against(peers: Sequence[str]) -> str:
    *others, last = peers
    if not others:
        return last
    return f"the {'faster' if len(others) == 1 else 'fastest'} of {', '.join(others)} and {last}"


def case_count(summary: Summary) -> str:
    """Such as "3", or "2 of 3" if one has failed."""
    missing = "" if summary.measured == summary.total else f" of {summary.total}"
    return f"{summary.measured}{missing}"


def part_label(group: GroupResult, part: str) -> str:
    return f"{group.name}: {part}" if part else group.name


def environment_line(environment: dict[str, str]) -> str:
    bare = ("gpu", "date")
    return ", ".join(
        value if name in bare else f"{name} {value}" for name, value in environment.items()
    )


def as_text(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def as_markdown(rows: Rows, text_columns: int = 1) -> str:
    rule = ["---"] * text_columns + ["---:"] * (len(rows[0]) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))


def _summary_row(label: str, peer: str, summary: Summary | None) -> Rows:
    if summary is None:
        return []
    figures = _ratio(summary.geometric_mean), _ratio(summary.minimum)
    return [[label, peer, case_count(summary), *figures]]


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _ratio(value: float | None) -> str:
    # Three places, so that 0.996 is not shown as 1.00.
    return "-" if value is None else f"{value:.3f}"


def _digits(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{_digits(seconds * scale)} {unit}"
