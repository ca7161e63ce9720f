"""A set of specs under test, and its checks."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import io
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, Literal
from unittest import SkipTest

import numpy as np

from ..dsl import evaluate, model, sources, writer
from ..dsl.build import temporary_package
from ..dsl.diagnostics import suggest
from ..dsl.loader import Loaded, load
from ..dsl.settings import SettingsError
from .case import Case
from .kinds import BACKENDS, EXAMPLES, INPUTS, RULES, Kind, kinds
from .subject import Subject
from .survey import Samples, Survey, survey
from .utility import UTILITY_SAMPLES
from .verdicts import Failure, Inapplicable, Inconclusive, Skip, explain


def installed(backend: str) -> bool:
    return importlib.util.find_spec(backend) is not None


def choose_backends(wanted: Sequence[str]) -> list[str]:
    """The backends to test: those wanted, or else all that are installed."""
    for name in wanted:
        if name not in BACKENDS:
            raise SettingsError(f"there is no backend {name!r}; choose from {', '.join(BACKENDS)}")
        if not installed(name):
            raise SettingsError(f"{name} is not installed; pip install 'opdsl[{name}]'")
    return [name for name in BACKENDS if name in wanted or (not wanted and installed(name))]


class Library:
    """The specs' package is built in a temporary folder when a check first needs it."""

    def __init__(self, loaded: Loaded, package: str) -> None:
        if loaded.registry is None:
            raise Failure("\n\n".join(map(loaded.render, loaded.diagnostics)))
        self.loaded = loaded
        self.registry: model.Registry = loaded.registry
        self.name = package
        self._cleanup = contextlib.ExitStack()
        self._subjects: dict[str, Subject] = {}
        self._surveys: dict[str, Survey | Skip] = {}
        self._callables: dict[str, dict[tuple[str, str], Any]] = {}
        atexit.register(self.close)

    @classmethod
    def load(cls, specs: Sequence[Path], package: str) -> Library:
        return cls(load(specs, package=package), package)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._cleanup.close()

    def operators(self, keyword: str | None) -> list[str]:
        names = [name for group in self.registry.groups for name in group.operators]
        chosen = [name for name in names if (keyword or "").lower() in name.lower()]
        if keyword and not chosen:
            hint = suggest(keyword, names, "`opdsl list` names them all")
            raise SettingsError(f"no operator's name holds {keyword!r}; {hint}")
        if not chosen:
            raise SettingsError("the specs declare no operator to test")
        return chosen

    def checks(self, operator: str, backends: Sequence[str]) -> list[Check]:
        op = self.registry.ops[operator]
        return [Check(self, op, kind) for kind in kinds(backends) if kind.applies(op)]

    @functools.cached_property
    def specs(self) -> list[Path]:
        """The shortest arguments that load these specs again."""
        groups = {group.file for group in self.registry.groups}
        files = sorted(
            path
            for key, path in self.loaded.paths.items()
            if key in groups or not any(part[0] == "_" for part in PurePosixPath(key).parts)
        )
        folder = Path(os.path.commonpath(files))
        root, found = sources.discover([folder], lambda error: None)
        return [folder] if sorted(root / file for file in found) == files else files

    def subject(self, op: model.Operator) -> Subject:
        if op.name not in self._subjects:
            self._subjects[op.name] = Subject(op, self.registry, self._package)
        return self._subjects[op.name]

    def survey(self, op: model.Operator) -> Survey:
        if op.name not in self._surveys:
            try:
                self._surveys[op.name] = survey(self.subject(op), self._samples(op))
            except Skip as skip:
                self._surveys[op.name] = skip
        if isinstance(found := self._surveys[op.name], Skip):
            raise found
        return found

    @functools.cached_property
    def _package(self) -> ModuleType:
        return self._cleanup.enter_context(temporary_package(self.loaded, self.name))

    @functools.cached_property
    def _copies(self) -> Path:
        """The specs in UTF-8. A package carries only those that its functions need."""
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="opdsl-")))
        writer.write_tree(folder, dict(self.registry.sources))
        return folder

    def _samples(self, op: model.Operator) -> Samples | None:
        if op.samples is None:
            return UTILITY_SAMPLES.get(op.name) if self.subject(op).utility else None
        file, prefix = op.samples.file, f"{self._package.__name__}._samples"
        if file not in self._callables:
            self._callables[file] = evaluate.callables(self._copies, file, module_prefix=prefix)
        return self._callables[file][op.samples.operator, op.samples.role]  # type: ignore[no-any-return]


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
        outcome, cause = self._run()
        if outcome.status == "failed":
            raise Failure(outcome.failure) from cause
        if outcome.status != "passed":
            raise SkipTest("; ".join(outcome.reasons))

    def on(self, /, *inputs: Any, **fields: Any) -> None:
        """Run it on one call of the operator, and let whatever that raises through."""
        try:
            with _quiet():
                self._kind.run(self._library.subject(self._op), Case(inputs, fields))
        except Skip as skip:
            raise SkipTest(str(skip)) from None

    def _run(self) -> tuple[Outcome, BaseException | None]:
        skips: list[Skip] = []
        passed, case = False, None
        try:
            with _quiet(), contextlib.redirect_stdout(io.StringIO()):
                subject = self._library.subject(self._op)
                for case in self._cases(skips):
                    if passed and case.tier > self._kind.depth:
                        break
                    try:
                        self._try(subject, case)
                        passed = True
                    except Skip as skip:
                        skips.append(skip)
                        passed |= skip.partial
                        # The next case would most likely be skipped in the same way.
                        if case.tier > self._kind.depth and not isinstance(skip, Inconclusive):
                            break
                case = None
                if self._kind is RULES and (problems := self._library.survey(self._op).problems):
                    raise Failure("\n".join(problems))
        except Skip as skip:
            skips.append(skip)
        except (Exception, SystemExit) as error:
            return Outcome("failed", failure=self._failure(error, case)), error
        return _summarise(skips, passed=passed), None

    def _try(self, subject: Subject, case: Case) -> None:
        try:
            self._kind.run(subject, case)
        except (Failure, Skip):
            raise
        except Exception as error:
            if case.incidental:  # no wrong answer, and nothing promised that it would work
                raise Inconclusive(f"it refuses {case.arrays[0].dtype}") from error
            raise

    def _cases(self, skips: list[Skip]) -> list[Case]:
        if self._kind is EXAMPLES:
            return [Case((), {})]
        found = self._library.survey(self._op)
        if self._kind is RULES:
            skips += map(Skip, found.gaps)
            return found.valid
        if self._kind is INPUTS and found.valid:  # the runtime refuses a kernel that writes
            return found.valid
        if not found.working:
            raise Skip("no call works; see its check of the rules")
        return found.working

    def _failure(self, error: BaseException, case: Case | None) -> str:
        # The temporary package's folder is gone by the time that anyone reads this.
        lines = [re.sub(r"\S*opdsl-\w+[/\\]", "", explain(error)).strip()]
        arguments = None
        if case is not None and self._kind is not EXAMPLES:
            lines.append(f"in the call {self._op.name}({case.describe()})")
            arguments = case.source()
        specs = "".join(f", {str(path)!r}" for path in self._library.specs)
        script = [
            "import numpy as np",
            "from opdsl.conformance import find_check",
            f"check = find_check({str(self)!r}{specs})",
            "check()" if arguments is None else f"check.on({', '.join(arguments)})",
        ]
        return "\n".join([*lines, "To reproduce:", "", *script[arguments is None :]])


def _summarise(skips: list[Skip], *, passed: bool) -> Outcome:
    """Of the reasons given, the weightiest kind is reported."""
    for kind in (Skip,) if passed else (Skip, Inconclusive, Inapplicable):
        if reasons := list(dict.fromkeys(str(skip) for skip in skips if type(skip) is kind)):
            if passed:
                return Outcome("passed", reasons)
            return Outcome("inapplicable" if kind is Inapplicable else "skipped", reasons)
    return Outcome("passed") if passed else Outcome("skipped", ["no case was tried"])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Generated inputs overflow and leave domains, and deprecated operators are tested too."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield
