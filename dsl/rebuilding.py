"""A build in a process of its own, which `opdsl serve` can end whatever a spec is doing.

The settings go in on stdin, and reports come back on stdout.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .settings import Settings, shortest

_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Stuck:
    """A spec is taking long at `place`."""

    place: str


@dataclass(frozen=True)
class Committed:
    """The site is being written. That always ends, and to stop it would cost Sphinx's cache."""


@dataclass(frozen=True)
class Finished:
    """`read` are the files and folders that the build depends on."""

    ok: bool
    findings: str
    read: tuple[Path, ...] = ()


Report = Stuck | Committed | Finished


class Builder:
    """Does one build. It imports Sphinx as soon as it is made, so make it before it is needed."""

    def __init__(self) -> None:
        code = f"from {__name__} import _main; _main({gc.get_threshold()[0]})"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # so that a compiler that it starts can be ended with it
        )
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()

    def start(self, settings: Settings) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # it has died, which `_listen` reports
            pickle.dump(settings, self._process.stdin)
            self._process.stdin.flush()
        threading.Thread(target=self._listen, daemon=True).start()

    def reports(self) -> Iterator[Report]:
        """Those that have come since the last call."""
        while not self._reports.empty():
            yield self._reports.get()

    def stop(self) -> None:
        if self._process.poll() is None:
            _kill(self._process.pid)
        self._process.wait()

    def _listen(self) -> None:
        assert self._process.stdout
        report = None
        while not isinstance(report, Finished):
            try:
                report = pickle.load(self._process.stdout)
            except (EOFError, pickle.UnpicklingError):
                status = self._process.wait()
                report = Finished(False, f"The build's process ended early, with status {status}.")
            self._reports.put(report)


def _kill(process: int) -> None:
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            os.kill(process, signal.SIGTERM)
        else:
            os.killpg(process, signal.SIGKILL)


def _main(gc_threshold: int) -> None:
    gc.set_threshold(gc_threshold)  # the command raises it, since that makes a build quicker
    from .build import build
    from .site.build import FIRST_STAGE

    # Specs must neither read the orders nor print among the reports.
    orders, reports = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if not orders.peek():
        return
    settings: Settings = pickle.load(orders)

    def send(report: Report) -> None:
        reports.write(pickle.dumps(report))
        reports.flush()

    def progress(stage: str, done: int, total: int) -> None:
        if stage == FIRST_STAGE:
            send(Committed())

    def end_with_the_server() -> None:
        os.read(orders.fileno(), 1)
        _kill(os.getpid())

    specs = [spec.resolve() for spec in settings.specs]
    threading.Thread(target=end_with_the_server, daemon=True).start()
    threading.Thread(target=_watch_specs, args=(specs, Path.cwd(), send), daemon=True).start()
    try:
        built = build(settings, progress=progress)
    except Exception:
        return send(Finished(False, traceback.format_exc()))
    read = (*built.loaded.paths.values(), *built.loaded.wanted)
    findings = "\n\n".join(map(built.loaded.render, built.diagnostics))
    send(Finished(built.ok, findings, tuple(path.resolve() for path in read)))


def _watch_specs(specs: list[Path], home: Path, send: Callable[[Report], None]) -> None:
    """Say which line of a spec is running, if one is after a long wait."""
    while True:
        time.sleep(_PATIENCE_SECONDS)
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        for caller, line in traceback.walk_stack(frame):
            path = Path(home, caller.f_code.co_filename).resolve()
            if any(map(path.is_relative_to, specs)) and "site-packages" not in path.parts:
                return send(Stuck(f"{shortest(path)}:{line}"))
