"""The text that `opdsl test` prints."""

from __future__ import annotations

import json
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from ..dsl.diagnostics import counted
from .check import Fault, Outcome
from .kinds import Kind

# One operator's outcomes, by the name of the check.
Outcomes: TypeAlias = dict[str, Outcome]

_WIDTH = 100
_LEGEND = "ok* passed, with a part skipped    - nothing to check"


class Report:
    def __init__(self, operators: Sequence[str], kinds: Sequence[Kind]) -> None:
        self._width = max(map(len, ["operator", *operators]))
        self._columns: dict[str, list[str]] = defaultdict(list)
        for kind in kinds:
            self._columns[kind.column].append(kind.name)
        self._rows: dict[str, Outcomes] = {}

    @property
    def ok(self) -> bool:
        return not self._counts()["failed"]

    def header(self) -> str:
        return self._line("operator", self._columns)

    def add(self, operator: str, outcomes: Outcomes) -> str:
        """Record an operator's outcomes, and give its row of the table."""
        self._rows[operator] = outcomes
        columns = self._columns.values()
        return self._line(
            operator, (_cell([outcomes[n] for n in c if n in outcomes]) for c in columns)
        )

    def footer(self, backends: Sequence[str], left_out: Mapping[str, str], seconds: float) -> str:
        counts = self._counts()
        totals = ", ".join(
            f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")
        )
        summary = f"{counted(len(self._rows), 'operator')} on {', '.join(backends)}: {totals}"
        omitted = ", ".join(f"{name} ({reason})" for name, reason in left_out.items())
        ending = [f"Backends left out: {omitted}."] * bool(omitted) + [
            f"{summary} in {seconds:.1f} s."
        ]
        skips = "\n".join(self._skips())
        parts = [
            _LEGEND,
            skips and f"Skipped, whole or in part:\n{skips}",
            *self._failures(),
            "\n".join(ending),
        ]
        return "\n" + "\n\n".join(filter(None, parts))

    def as_json(self, backends: Sequence[str], left_out: Mapping[str, str], seconds: float) -> str:
        """The whole report. A check that has nothing to check for an operator may be absent."""
        counts = self._counts()
        checks = [
            {
                "operator": operator,
                "check": name,
                "status": "partial" if each.status == "passed" and each.reasons else each.status,
                "reasons": each.reasons,
                **dict.fromkeys(Fault._fields),
                **(each.fault._asdict() if each.fault else {}),
            }
            for operator, row in self._rows.items()
            for name, each in row.items()
        ]
        report = {
            "ok": self.ok,
            "backends": backends,
            "left_out": left_out,
            "seconds": round(seconds, 1),
            "counts": {status: counts[status] for status in ("passed", "failed", "skipped")},
            "checks": checks,
        }
        return json.dumps(report, indent=2)

    def _counts(self) -> Counter[str]:
        return Counter(outcome.status for row in self._rows.values() for outcome in row.values())

    def _line(self, first: str, cells: Iterable[str]) -> str:
        pairs = zip(cells, self._columns, strict=True)
        padded = (cell.ljust(max(len(column), len("FAIL"))) for cell, column in pairs)
        return " ".join([first.ljust(self._width + 1), *padded]).rstrip()

    def _skips(self) -> Iterator[str]:
        """Each reason once, with the operators that it holds for, grouped by their checks."""
        reasons: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for operator, row in self._rows.items():
            checks = defaultdict(list)
            for name, outcome in row.items():
                for reason in outcome.reasons if outcome.status != "inapplicable" else ():
                    checks[reason].append(name)
            for reason, names in checks.items():
                every = len(names) == len(row) > 1
                reasons[reason]["all checks" if every else ", ".join(names)].append(operator)
        for reason, groups in reasons.items():
            yield _wrap(reason, "  ")
            yield from (
                _wrap(f"{', '.join(ops)} [{names}]", " " * 6) for names, ops in groups.items()
            )

    def _failures(self) -> Iterator[str]:
        for operator, row in self._rows.items():
            for name, outcome in row.items():
                if outcome.status == "failed":
                    yield f"FAILED {operator}-{name}: {outcome.failure}"


def _cell(outcomes: Sequence[Outcome]) -> str:
    statuses = {outcome.status for outcome in outcomes}
    if "failed" in statuses:
        return "FAIL"
    if "passed" in statuses:
        return "ok" + "*" * any(o.reasons and o.status != "inapplicable" for o in outcomes)
    return "skip" if "skipped" in statuses else "-"


def _wrap(text: str, indent: str) -> str:
    return textwrap.fill(
        text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
