"""Runs checks in other processes, so that a kernel which hangs or crashes fails only its own."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait

from .check import Outcome, Run, describe
from .kinds import MEMORY, kinds
from .library import Library
from .report import Outcomes
from .watch import Watch

# A worker has to read the specs and import the frameworks before it is of use.
_OPERATORS_PER_WORKER = 20
_MOST_WORKERS = 8
# Each hang costs the whole time limit, so an operator's other checks are given up after so many.
_MOST_CASUALTIES = 2
_TICK = 0.1
_SECONDS_TO_EXIT = 10


@dataclass
class Job:
    """One operator, and the names of the checks that it has still to go through.

    `doubts` tell of crashes in the current check, which is being tried again in a new process.
    """

    operator: str
    checks: list[str]
    outcomes: Outcomes = field(default_factory=dict)
    casualties: int = 0
    doubts: list[str] = field(default_factory=list)


def work_through(
    library: Library, jobs: Sequence[Job], backends: Sequence[str], timeout: float
) -> Generator[None]:
    """Fill in the jobs' outcomes. It yields several times a second, to let the caller report."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = max(1, min(cores or 1, len(jobs) // _OPERATORS_PER_WORKER, _MOST_WORKERS))
    waiting = deque(jobs)
    workers: list[_Worker] = []
    with tempfile.TemporaryDirectory(prefix="opdsl-") as scratch:
        try:
            while waiting or any(worker.job for worker in workers):
                while waiting and len(workers) < count:
                    workers.append(_Worker(library, backends, scratch))
                for worker in workers:
                    if waiting and not worker.job:
                        worker.take(waiting.popleft())
                wait([worker.connection for worker in workers if worker.job], _TICK)
                for worker in [w for w in workers if w.job and not w.attend(timeout)]:
                    workers.remove(worker)
                    worker.stop()
                    if worker.job and worker.job.checks:
                        waiting.appendleft(worker.job)
                yield
        finally:
            for worker in workers:
                worker.stop()


class _Worker:
    def __init__(self, library: Library, backends: Sequence[str], scratch: str) -> None:
        self.library = library
        self.watch = Watch()
        self.job: Job | None = None
        self.jobs_taken = 0
        # Forking saves reading the specs again, but is not safe once a framework has threads.
        forks = (
            sys.platform == "linux"
            and threading.active_count() == 1
            and not any(map(sys.modules.get, ("torch", "jax", "numba")))
        )
        context = multiprocessing.get_context("fork" if forks else "spawn")
        self.connection, theirs = context.Pipe()
        opener = (lambda: library) if forks else library.reopener
        self.process = context.Process(  # type: ignore[attr-defined]
            target=_serve, args=(opener, backends, scratch, theirs, self.watch)
        )
        self.process.start()
        theirs.close()

    def take(self, job: Job) -> None:
        self.job = job
        self.jobs_taken += 1
        with contextlib.suppress(OSError):  # `attend` finds that it has died
            self.connection.send((job.operator, job.checks))

    def attend(self, timeout: float) -> bool:
        """Collect its outcomes. Whether it is fit to go on."""
        job = self.job
        assert job is not None
        alive = self.process.is_alive()
        try:
            while job.checks and self.connection.poll():
                outcome = self.connection.recv()
                name = job.checks.pop(0)
                outcome.reasons += job.doubts
                job.outcomes[name], job.doubts = outcome, []
                if name == MEMORY.name and outcome.status == "failed":
                    return False  # the kernel may have damaged the heap
        except (EOFError, OSError):
            self.process.join(_SECONDS_TO_EXIT)
            alive = False
        if not job.checks:
            self.job = None
        elif not alive:
            problem = f"the process ended {how_it_ended(self.process.exitcode)}"
            if self.jobs_taken == 1:
                self.fail(job, problem)
            else:  # an earlier operator may have done the damage, so a new process decides
                job.doubts = [f"{problem} after other operators' checks, but a new one did not"]
            return False
        elif self.watch.seconds_in_call > timeout:
            self.fail(job, f"a call took more than {timeout:g} s, the limit that --timeout sets")
            return False
        return True

    def fail(self, job: Job, problem: str) -> None:
        name = job.checks.pop(0)
        fault = describe(self.library, job.operator, name, problem, self.watch.call)
        job.outcomes[name] = Outcome("failed", fault=fault)
        job.doubts = []
        job.casualties += 1
        if self.watch.surveying or job.casualties == _MOST_CASUALTIES:
            reason = "it hung or crashed in an earlier check"
            job.outcomes |= {each: Outcome("skipped", [reason]) for each in job.checks}
            job.checks.clear()

    def stop(self) -> None:
        with contextlib.suppress(AttributeError, OSError):  # with what its kernels have started
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.connection.close()


def how_it_ended(status: int | None) -> str:
    if status is None or status >= 0:
        return f"with exit status {status}"
    return f"by signal {-status} ({signal.strsignal(-status)})"


def _serve(
    opener: Callable[[], Library],
    backends: Sequence[str],
    scratch: str,
    connection: Connection,
    watch: Watch,
) -> None:
    os.dup2(2, 1)  # what a kernel prints is no part of the report
    if sys.platform != "win32":
        import resource

        os.setpgrp()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    library = opener()
    library.unpack(scratch)
    watch.install()
    by_name = {kind.name: kind for kind in kinds(backends)}
    while True:
        operator, names = connection.recv()
        for name in names:
            watch.grace = by_name[name].grace
            outcome = Run(library, library.registry.ops[operator], by_name[name]).outcome()
            watch.rest()
            connection.send(outcome)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
