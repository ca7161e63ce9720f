"""Runs one check of one operator over its cases, and says how it went."""

from __future__ import annotations

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from unittest import SkipTest

import numpy as np

from ..dsl import model
from . import keywords, watch
from .case import Case, Tier, Written
from .kinds import EXAMPLES, INPUTS, RULES, Kind
from .library import Library
from .shrinking import shrink
from .subject import Subject
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, explain


class Fault(NamedTuple):
    """What went wrong, in which call, and the lines of Python that show it again."""

    message: str
    call: str | None
    reproduce: str


@dataclass
class Outcome:
    """`reasons` say what was left out, even of a check that passed."""

    status: Literal["passed", "failed", "skipped", "inapplicable"]
    reasons: list[str] = field(default_factory=list)
    fault: Fault | None = None

    @property
    def failure(self) -> str:
        if self.fault is None:
            return ""
        message, call, script = self.fault
        return "\n".join(
            [message, *[f"in the call {call}"] * bool(call), "To reproduce:", "", script]
        )


class Check:
    """One check of one operator. ``str()`` gives its name, such as ``soft_shrink-grad``."""

    def __init__(self, library: Library, op: model.Operator, kind: Kind) -> None:
        self._library = library
        self._op = op
        self._kind = kind

    def __repr__(self) -> str:
        return f"{self._op.name}-{self._kind.name}"

    def __call__(self) -> None:
        """Run it. Raises ``AssertionError`` if it fails, and ``SkipTest`` if it cannot be made."""
        __tracebackhide__ = True
        run = Run(self._library, self._op, self._kind)
        outcome = run.outcome()
        if outcome.status == "failed":
            raise Failure(outcome.failure) from run.error
        if outcome.status != "passed":
            raise SkipTest("; ".join(outcome.reasons))

    def on(self, /, *inputs: Any, **fields: Any) -> None:
        """Run it on one call of the operator, and let whatever that raises through."""
        case = keywords.seeded(self._op, Case(inputs, fields))
        try:
            with _quiet():
                self._kind.run(self._library.subject(self._op), case)
        except Skip as skip:
            raise SkipTest(str(skip)) from None


@dataclass
class Run:
    """One pass over the cases, which stops at the first that fails."""

    library: Library
    op: model.Operator
    kind: Kind
    case: Case | None = None
    error: BaseException | None = None
    passed: bool = False
    skips: list[Skip] = field(default_factory=list)
    choices: dict[str, Skip | None] = field(default_factory=dict)

    def outcome(self) -> Outcome:
        try:
            with _quiet(), contextlib.redirect_stdout(io.StringIO()):
                self._try_all()
        except Skip as skip:
            self.skips.append(skip)
        except (Exception, SystemExit) as error:
            self.error = error
            if self.case is not None:
                with _quiet(), contextlib.redirect_stdout(io.StringIO()):
                    self._shrink(self.case, error)
            call = self.case.written if self.case else None
            fault = describe(self.library, self.op.name, self.kind.name, explain(self.error), call)
            return Outcome("failed", fault=fault)
        if self.passed:
            return Outcome("passed", self._reasons(Skip) + self._unchecked_choices())
        reasons = self._reasons(Skip) or self._reasons(Inconclusive)
        return Outcome(
            "skipped" if reasons else "inapplicable", reasons or self._reasons(Inapplicable)
        )

    def _reasons(self, weight: type[Skip]) -> list[str]:
        return list(dict.fromkeys(str(skip) for skip in self.skips if type(skip) is weight))

    def _unchecked_choices(self) -> list[str]:
        """A choice whose every case showed nothing must not hide behind those that passed."""
        unchecked = (f"with {choice}, {skip}" for choice, skip in self.choices.items() if skip)
        return [*unchecked][:1]

    def _try_all(self) -> None:
        watch.begin(None)
        subject = self.library.subject(self.op)
        if self.kind is EXAMPLES:
            self._try(subject, Case((), {}))
            return
        survey = self.library.survey(self.op)
        if self.kind is not RULES and not (survey.valid if self.kind is INPUTS else survey.working):
            raise Skip("no call works, as the check of its rules reports")
        complex_cases = (case for case in survey.working if case.is_complex)
        wanted = next(complex_cases, None) if self.kind.differentiates else None
        for case in self.kind.cases(subject, survey):
            settled = self.passed or self._reasons(Skip)
            if case.tier > self.kind.depth and settled and case is not wanted:
                continue
            self.case = case
            self._try(subject, case)
            self.case = None
        if self.kind is RULES:
            self.skips += map(Skip, survey.gaps)
            if survey.problems:
                raise Failure("\n".join(survey.problems))
        elif not (self.passed or self.skips):
            raise Inapplicable("no call of this kind can be made")

    def _try(self, subject: Subject, case: Case) -> None:
        watch.begin(None if self.kind is EXAMPLES else case)
        choices = [f"{k}={v!r}" for k, v in case.fields.items() if isinstance(v, str | bool)]
        try:
            self.kind.run(subject, case)
            self.passed = True
            self.choices |= dict.fromkeys(choices)
        except Skip as skip:
            self.skips.append(skip)
            self.passed |= skip.partial
            if type(skip) is not Inconclusive:
                self.choices |= dict.fromkeys(choices)
            elif case.tier <= Tier.CHOICE and not case.ties:
                self.choices = dict.fromkeys(choices, skip) | self.choices
        except Exception as error:
            if isinstance(error, Failure) or not case.incidental:
                raise
            self.skips.append(Skip("it refuses a dtype or 0-d input that it does not declare"))

    def _shrink(self, case: Case, error: BaseException) -> None:
        """A smaller call counts only if it fails in the same words, apart from the numbers."""
        subject, words = self.library.subject(self.op), _words(error)

        def still_fails(candidate: Case) -> bool:
            watch.begin(candidate)
            try:
                self.kind.run(subject, candidate)
            except (Exception, SystemExit) as other:
                if type(other) is type(error) and _words(other) == words:
                    self.error = other
                    return True
            return False

        self.case = shrink(subject, case, still_fails)


def _words(error: BaseException) -> list[str]:
    return re.findall(r"\b(?!nan|inf)[a-z_]{3,}", explain(error))


def describe(
    library: Library, operator: str, check: str, problem: str, call: Written | None
) -> Fault:
    arguments = call.arguments if call else None
    names = [f"{operator}-{check}", *map(str, library.loaded.specs)]
    chosen = [*map(repr, names), *["standalone=True"] * library.standalone]
    script = [
        "from opdsl.conformance import find_check",
        f"check = find_check({', '.join(chosen)})",
        "check()" if arguments is None else f"check.on({', '.join(arguments)})",
    ]
    imports = ["import ml_dtypes"] * ('"bfloat16"' in script[-1])  # it teaches NumPy that name
    imports += ["import numpy as np"] * ("np." in script[-1])
    # The temporary package's folder is gone by the time that anyone reads this.
    problem = re.sub(r"[^\s\"]*opdsl-\w{8}[/\\]", "", problem).strip()
    return Fault(problem, call and f"{operator}({call.summary})", "\n".join([*imports, *script]))


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Generated inputs overflow and leave domains, and deprecated operators are tested too."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
