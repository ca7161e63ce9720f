"""`opdsl test`: runs every check, on several processes where that pays, and prints the report."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache, partial
from pathlib import Path

from ..dsl.loader import Loaded
from .check import Run
from .kinds import BACKENDS, choose_backends, installed, kinds
from .library import Library
from .report import Outcomes, Report

# A worker has to read the specs and import the frameworks before it is of use.
_OPERATORS_PER_WORKER = 20
_MOST_WORKERS = 8


def run(
    loaded: Loaded,
    package: str,
    *,
    standalone: bool = False,
    keyword: str | None = None,
    backends: Sequence[str] = (),
    echo: Callable[[str], object],
) -> bool:
    """Whether no check failed. Raises SettingsError for a keyword or backend that cannot work."""
    start = time.monotonic()
    chosen = choose_backends(backends)
    with contextlib.closing(Library(loaded, package, standalone)) as library:
        operators = [op.name for op in library.operators(keyword)]
        report = Report(operators, list(kinds(chosen)))
        echo(report.header())
        done = 0
        try:
            for done, outcomes in enumerate(_test_all(library, operators, chosen), 1):
                echo(report.add(operators[done - 1], outcomes))
        except BrokenProcessPool:
            echo(
                f"A kernel ended its process, at or soon after {operators[done]}; find it with -k."
            )
            return False
    left_out = {
        name: "not asked for" if installed(name) else "not installed"
        for name in BACKENDS
        if name not in chosen
    }
    echo(report.footer(chosen, left_out, time.monotonic() - start))
    return report.ok


def _test_all(library: Library, operators: list[str], backends: list[str]) -> Iterator[Outcomes]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = min(cores or 1, len(operators) // _OPERATORS_PER_WORKER, _MOST_WORKERS)
    if workers < 2:
        yield from (_test(library, backends, operator) for operator in operators)
        return
    # Forking is not safe once a spec has imported a framework.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        work = partial(
            _test_in_worker, library.loaded.specs, library.name, library.standalone, backends
        )
        yield from pool.map(work, operators)
    finally:
        pool.shutdown(cancel_futures=True)


def _test(library: Library, backends: list[str], operator: str) -> Outcomes:
    op = library.registry.ops[operator]
    return {k.name: Run(library, op, k).outcome() for k in kinds(backends) if k.applies(op)}


_load_once = cache(Library.load)


def _test_in_worker(
    specs: tuple[Path, ...], package: str, standalone: bool, backends: list[str], operator: str
) -> Outcomes:
    return _test(_load_once(specs, package, standalone), backends, operator)
