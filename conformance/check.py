"""Runs one check of one operator over its cases, and says how it went."""

from __future__ import annotations

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal
from unittest import SkipTest

import numpy as np

from ..dsl import model
from .case import Case
from .kinds import EXAMPLES, INPUTS, RULES, Kind
from .library import Library
from .subject import Subject
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, explain


@dataclass
class Outcome:
    """`reasons` say what was left out, even of a check that passed."""

    status: Literal["passed", "failed", "skipped", "inapplicable"]
    reasons: list[str] = field(default_factory=list)
    failure: str = ""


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
        try:
            with _quiet():
                self._kind.run(self._library.subject(self._op), Case(inputs, fields))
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

    def outcome(self) -> Outcome:
        try:
            with _quiet(), contextlib.redirect_stdout(io.StringIO()):
                self._try_all()
        except Skip as skip:
            self.skips.append(skip)
        except (Exception, SystemExit) as error:
            self.error = error
            return Outcome("failed", failure=self._describe(error))
        if self.passed:
            return Outcome("passed", self._reasons(Skip))
        reasons = self._reasons(Skip) or self._reasons(Inconclusive)
        return Outcome(
            "skipped" if reasons else "inapplicable", reasons or self._reasons(Inapplicable)
        )

    def _reasons(self, weight: type[Skip]) -> list[str]:
        return list(dict.fromkeys(str(skip) for skip in self.skips if type(skip) is weight))

    def _try_all(self) -> None:
        subject = self.library.subject(self.op)
        if self.kind is EXAMPLES:
            self._try(subject, Case((), {}))
            return
        survey = self.library.survey(self.op)
        # A kernel that writes to an input crashes under the runtime's guard.
        cases = survey.valid if self.kind in (RULES, INPUTS) else survey.working
        wanted = next((c for c in cases if c.is_complex and self.kind.differentiates), None)
        for case in cases:
            settled = self.passed or self._reasons(Skip)
            if case.tier > self.kind.depth and settled and case is not wanted:
                continue
            self.case = case
            self._try(subject, case)
        if self.kind is RULES:
            self.case = None
            self.skips += map(Skip, survey.gaps)
            if survey.problems:
                raise Failure("\n".join(survey.problems))
        elif self.case is None:
            raise Skip("no call works, as the check of its rules reports")

    def _try(self, subject: Subject, case: Case) -> None:
        try:
            self.kind.run(subject, case)
            self.passed = True
        except Skip as skip:
            self.skips.append(skip)
            self.passed |= skip.partial
        except Exception as error:
            if isinstance(error, Failure) or not case.incidental:
                raise
            self.skips.append(Skip("it refuses a dtype or 0-d input that it does not declare"))

    def _describe(self, error: BaseException) -> str:
        # The temporary package's folder is gone by the time that anyone reads this.
        lines = [re.sub(r"[^\s\"]*opdsl-\w{8}[/\\]", "", explain(error)).strip()]
        if self.case is not None:
            lines.append(f"in the call {self.op.name}({self.case.describe()})")
        arguments = self.case.source() if self.case else None
        names = [f"{self.op.name}-{self.kind.name}", *map(str, self.library.loaded.specs)]
        script = [
            "from opdsl.conformance import find_check",
            f"check = find_check({', '.join(map(repr, names))})",
            "check()" if arguments is None else f"check.on({', '.join(arguments)})",
        ]
        imports = ["import numpy as np"] * ("np." in script[-1])
        return "\n".join([*lines, "To reproduce:", "", *imports, *script])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Generated inputs overflow and leave domains, and deprecated operators are tested too."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
