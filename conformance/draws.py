"""The check `random`: the seed decides the results. `rules` shows that nothing else does."""

from __future__ import annotations

from collections.abc import Iterator

from . import keywords, watch
from .case import Case
from .subject import Subject
from .survey import Survey
from .verdicts import Failure

_SEEDS = 16


def cases(subject: Subject, survey: Survey) -> Iterator[Case]:
    """One is enough, since some calls rightly draw nothing, such as a dropout with p=0."""
    yield next((case for case in survey.working if _varies(subject, case)), survey.working[0])


def check(subject: Subject, case: Case) -> None:
    if not _varies(subject, case):
        raise Failure(
            f"it gives the same results for {_SEEDS} seeds, in every call that was tried; "
            "draw from `rng`, or give it `samples` in which the draw matters"
        )


def _varies(subject: Subject, case: Case) -> bool:
    watch.begin(case)
    calls = (subject.call(keywords.with_field(case, "rng", seed)) for seed in range(_SEEDS))
    return len({tuple(y.tobytes() for y in results) for results in calls}) > 1
