"""`opdsl test`: has every check run, and prints the report."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence

from ..dsl.loader import Loaded
from .kinds import BACKENDS, choose_backends, installed, kinds
from .library import Library
from .report import Report
from .workers import Job, work_through

# These have a column only if some operator has what they need.
_OPTIONAL = ("memory", "threads", "random", "reference")


def run(
    loaded: Loaded,
    package: str,
    *,
    standalone: bool = False,
    keyword: str | None = None,
    backends: Sequence[str] = (),
    thorough: bool = False,
    timeout: float = 30,
    format: str = "text",
    echo: Callable[[str], object],
    progress: Callable[[str, int, int], object] = lambda stage, done, total: None,
) -> bool:
    """Whether no check failed. Raises SettingsError for a keyword or backend that cannot work."""
    start = time.monotonic()
    chosen = choose_backends(backends)
    checks = list(kinds(chosen))
    show = echo if format == "text" else lambda text: None
    with contextlib.closing(Library(loaded, package, standalone, thorough)) as library:
        jobs = [
            Job(op.name, [kind.name for kind in checks if kind.applies(op)])
            for op in library.operators(keyword)
        ]
        wanted = {name for job in jobs for name in job.checks}
        columns = [kind for kind in checks if kind.name in wanted or kind.name not in _OPTIONAL]
        report = Report([job.operator for job in jobs], columns)
        show(report.header())
        unreported = deque(jobs)
        with contextlib.closing(work_through(library, jobs, chosen, timeout)) as working:
            for _ in working:
                while unreported and not unreported[0].checks:
                    job = unreported.popleft()
                    show(report.add(job.operator, job.outcomes))
                done = sum(len(job.outcomes) for job in jobs)
                progress("Testing", done, done + sum(len(job.checks) for job in unreported))
    left_out = {
        name: "not asked for" if installed(name) else "not installed"
        for name in BACKENDS
        if name not in chosen
    }
    ending = report.footer if format == "text" else report.as_json
    echo(ending(chosen, left_out, time.monotonic() - start))
    return report.ok
