"""tc.tune."""

import contextlib
import functools
import json
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ..kernel._api import Kernel
from ..runtime._errors import ConfigError
from ..runtime._settings import current_settings
from ..runtime._tuning_file import Pick, TuningFile
from . import _save
from ._candidates import read_candidates
from ._operation import operation_subject
from ._progress import Progress
from ._result import Trial, TuningResult
from ._search import Search, Subject
from ._user_kernel import kernel_subject

_CLIMBS = 2  # rounds of the leader's neighbours
_WORTH_CLIMBING = 0.97  # of the last leader's time


def tune(
    function: Callable[..., Any],
    /,
    *args: Any,
    candidates: Mapping[str, Iterable[Any]] | Iterable[Any] | None = None,
    seconds: float = 45.0,
    rtol: float | None = None,
    atol: float | None = None,
    save: bool = True,
    progress: bool = True,
    **options: Any,
) -> TuningResult:
    """Finds the quickest way to run `function(*args, **options)`, and leaves its arrays unchanged.

    `function` is a matrix product, an attention function, `conv2d`, `moe`, `nearest` or `sample`.
    Calls with no `version` or `config` then use the winner for the same shapes, types and layouts.
    Or it is a `Kernel`, whose `tuned` method then gives the winner.

    candidates: a dict with the values to try for each field, or a list of configs, versions,
        (version, config) pairs or dicts. By default, the cost model's favourites and then the
        neighbours of the quickest.
    seconds: nothing new is compiled or tried after about this long.
    rtol, atol: how far a candidate's answer may be from the untuned one.
    save: whether to write the winner to the tuning file.
    progress: whether to report on stderr.

    A Kernel needs `candidates`, of template values, and has these options:

    grid, block, shared_mem: as for a launch, or functions of the dict of template values.
    out, inout: the arguments that it fills, and those that it updates. They are checked.
    expected: the right values of those; by default, what the kernel as given computes.
    where: a function of the template values that tells whether they are legal.
    """
    if not callable(function):
        raise TypeError(
            f"function is a {type(function).__name__}; pass one such as tc.gemm, and then its "
            "arguments"
        )
    for name, number in {"seconds": seconds, "rtol": rtol, "atol": atol}.items():
        if number is not None and not 0 <= number <= math.inf:
            raise ValueError(f"{name} is {number}; pass a number that is not negative")
    has_versions = not isinstance(function, Kernel)
    picks = None if candidates is None else read_candidates(candidates, has_versions)

    if isinstance(function, Kernel):
        if picks is None:
            raise TypeError('a tc.Kernel needs candidates, such as {"TILE": [16, 32]}')
        with kernel_subject(function, args, options, (rtol, atol)) as kernel:
            file, stored = _stored(kernel)
            kernel.cover([*picks, *stored])
            search, stored = Search(kernel, seconds, Progress(progress)), _legal(kernel, stored)
            search.start(picks, stored)
            return _conclude(kernel, search, search.winner(stored), file, save)

    with operation_subject(functools.partial(function, *args, **options), (rtol, atol)) as call:
        file, stored = _stored(call)
        search, stored = Search(call, seconds, Progress(progress)), _legal(call, stored)
        search.start(picks or call.shortlist(), stored)
        for _ in range(0 if picks else _CLIMBS):
            leader = search.leader
            search.extend(call.neighbours(leader))
            if search.shares[search.leader] > _WORTH_CLIMBING * search.shares[leader]:
                break
        return _conclude(call, search, search.winner(stored), file, save)


def _stored(subject: Subject) -> tuple[TuningFile, list[Pick]]:
    """The file as it is now, and any earlier winner, which a new one must beat too."""
    file = current_settings().renewed().tuning_file(subject.device)
    return file, [file.winners[subject.key]] if subject.key in file.winners else []


def _legal(subject: Subject, stored: list[Pick]) -> list[Pick]:
    with contextlib.suppress(ConfigError, TypeError):
        return [subject.resolve(pick) for pick in stored]
    return []


def _conclude(
    subject: Subject, search: Search, winner: Pick | None, file: TuningFile, save: bool
) -> TuningResult:
    def trial(pick: Pick) -> Trial:
        share = search.shares.get(pick)
        return Trial(
            version=pick.version,
            config=subject.config(pick),
            fields=dict(pick.fields),
            seconds=share and share * search.untuned_seconds,
            speedup=share and 1 / share,
            problem=search.problems.get(pick),
        )

    ranked = sorted(search.shares, key=search.shares.__getitem__)
    trials = {pick: trial(pick) for pick in (*ranked, *search.problems)}
    return TuningResult(
        key=subject.key,
        gpu=file.gpu,
        trials=tuple(trials.values()),
        untuned=trials[subject.untuned],
        best=trials[winner or subject.untuned],
        path=_store(file, subject.key, search, winner) if save else None,
        simulated=current_settings().simulated is not None,
    )


def _store(file: TuningFile, key: str, search: Search, winner: Pick | None) -> Path | None:
    if winner is None:
        if key in file.winners:  # it no longer beats the untuned choice
            _save.save(file, key, None)
        return None
    entry = {
        "version": winner.version,
        # Jinja would print what JSON cannot hold, so that text stands for it.
        "config": json.loads(json.dumps(dict(winner.fields), default=str)),
        "microseconds": round(search.shares[winner] * search.untuned_seconds * 1e6, 2),
        "untuned_microseconds": round(search.untuned_seconds * 1e6, 2),
    }
    return file.path if _save.save(file, key, entry) else None
