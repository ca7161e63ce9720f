"""`opdsl serve`: the site on the loopback address, rebuilt and reloaded at each save."""

from __future__ import annotations

import contextlib
import json
import mimetypes
import secrets
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import watchfiles

from ..common.native.recipe import CPP_SUFFIXES
from .rebuilding import Builder, Committed, Finished, Report, Stuck
from .settings import Settings, SettingsError
from .sources import SUFFIXES

_SUFFIXES = (*SUFFIXES, *CPP_SUFFIXES, ".c", ".h", ".hh", ".hpp")
_ADDRESS = "127.0.0.1"
_STATE_PATH = "/.opdsl/state"
_SCRIPT_PATH = "/.opdsl/reload.js"
_NO_PAGE = b"""<!doctype html><title>Not found</title>
<meta name="color-scheme" content="light dark">
<body><p>There is no such page. <a href="/">The index</a> lists every operator.</p></body>"""


def serve(settings: Settings, *, port: int, echo: Callable[[str], None]) -> None:
    """Serve until interrupted. Port 0 picks a free one."""
    try:
        server = _Server(settings.out / "html", port)
    except OSError as error:
        reason = f"cannot listen on {_ADDRESS}:{port}: {error.strerror}"
        raise SettingsError(f"{reason}; choose another port with --port") from error
    with server, contextlib.closing(_Builds(settings, server, echo)) as builds:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for saved in _saves(settings, builds.read):
                builds.advance(saved)
        finally:
            server.shutdown()


class _Builds:
    """Runs one build at a time, and tells the terminal and the pages how it goes."""

    def __init__(self, settings: Settings, server: _Server, echo: Callable[[str], None]) -> None:
        self.read = {path.resolve() for path in settings.releases.values()}
        self._settings, self._server, self._echo = settings, server, echo
        self._spare = Builder()
        self._running: Builder | None = None
        self._committed = self._due = self._announced = False

    def advance(self, saved: bool) -> None:
        self._due |= saved
        for report in self._running.reports() if self._running else ():
            self._hear(report)
        if self._due and not self._committed:
            self._stop()
            self._running, self._spare, self._due = self._spare, Builder(), False
            self._running.start(self._settings)

    def close(self) -> None:
        self._stop()
        self._spare.stop()

    def _stop(self) -> None:
        if self._running:
            self._running.stop()
        self._running, self._committed = None, False

    def _hear(self, report: Report) -> None:
        match report:
            case Committed():
                self._committed = True
            case Stuck(place):
                self._tell(f"The build is still running, at {place}. A save cancels it.", "")
            case Finished(ok, findings, read):
                self._stop()
                self.read.update(read)
                if not ok:
                    self._tell("The build failed; the last good site stays up.", findings, True)
                else:
                    self._server.version = secrets.token_hex(8)
                    self._tell("Built the site.", findings, shown=bool(findings))

    def _tell(self, news: str, findings: str, failed: bool = False, *, shown: bool = True) -> None:
        problems = f"{news}\n\n{findings}".strip() if shown else ""
        self._server.state = {"problems": problems, "failed": failed}
        self._echo(f"{findings}\n{news}".lstrip())
        if not self._announced:
            self._echo(f"Serving http://{_ADDRESS}:{self._server.server_port}/ (Ctrl-C stops)")
            self._announced = True


def _saves(settings: Settings, read: set[Path]) -> Iterator[bool]:
    """Yields True at once and after each change, and False many times a second between them.

    A watch is in place before each True, so no save is missed.
    The caller adds to `read` the files that its builds read. C sources may be anywhere.
    """
    specs = {spec.resolve() for spec in settings.specs}
    out = settings.out.resolve()
    generated = (settings.package_dir.resolve(), out / "docs", out / "html")

    def matters(change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        if any(map(path.is_relative_to, generated)) or out.is_relative_to(path):
            return False
        if path in read:
            return True
        if path.name.startswith((".", "__pycache__")) or path.parent.name.startswith(".opdsl"):
            return False
        was_read = not read.isdisjoint(path.parents)  # a folder of data may gain a file
        moved_folder = change != change.modified and not path.suffix and not path.is_file()
        return moved_folder or path.suffix in _SUFFIXES or path in specs or was_read

    def beyond(folders: set[Path], recursive: bool) -> set[Path]:
        above = (lambda path: path.parents) if recursive else (lambda path: [path.parent])
        outside = (path for path in read if folders.isdisjoint(above(path)))
        return {next(filter(Path.exists, (path, *path.parents))) for path in outside}

    while True:  # a new watch each time: one ends with its folder, which a checkout may replace
        # The folder of a lone spec holds its helpers, and sees an editor replace the file.
        folders = {next(filter(Path.is_dir, (spec, *spec.parents))) for spec in specs}
        recursive = all(map(Path.exists, specs)) and any(map(Path.is_dir, specs))
        others = beyond(folders, recursive)
        batches = watchfiles.watch(
            *folders,
            *others,
            watch_filter=matters,
            recursive=recursive,
            rust_timeout=1,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        with contextlib.closing(batches), contextlib.suppress(FileNotFoundError):
            if next(batches):  # the change may have replaced what is watched
                continue
            yield True
            # A build may also find more to watch.
            while beyond(folders, recursive) <= others and not next(batches):
                yield False


class _Server(ThreadingHTTPServer):
    """`version` names the last good build, and `state` is what the pages show of the latest."""

    version = "none"

    def __init__(self, root: Path, port: int) -> None:
        super().__init__((_ADDRESS, port), _Handler)
        self.root = root
        self.state: dict[str, object] = {"problems": "", "failed": False}

    def read(self, name: str) -> bytes | None:
        """A file of the site. A hidden file is none, nor is one that a link leads out to."""
        try:
            root = self.root.resolve()
            path = (root / name.lstrip("/")).resolve()
            hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
            return path.read_bytes() if path.is_file() and not hidden else None
        except (OSError, ValueError, RuntimeError):
            return None


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        path = unquote(self.path.partition("?")[0])
        version = self.server.version  # taken first, so that a page is never older than its mark
        # Another site's page can reach a loopback port through a name of its own.
        host = self.headers.get("Host", _ADDRESS).partition(":")[0].lower()
        if host not in (_ADDRESS, "localhost"):
            self._send(HTTPStatus.FORBIDDEN, "text/plain", b"This server is for localhost only.")
        elif path == _STATE_PATH:
            state = {"version": version, **self.server.state}
            self._send(HTTPStatus.OK, "application/json", json.dumps(state).encode())
        elif path == _SCRIPT_PATH:
            script = Path(__file__).with_name("site") / "reload.js"
            self._send(HTTPStatus.OK, "text/javascript", script.read_bytes())
        else:
            self._send_file(path + "index.html" * path.endswith("/"), version)

    do_HEAD = do_GET

    def _send_file(self, name: str, version: str) -> None:
        status, body = HTTPStatus.OK, self.server.read(name)
        if body is None:
            status, name, body = HTTPStatus.NOT_FOUND, "missing.html", _NO_PAGE
        if name.endswith(".html"):
            script = f'<script src="{_SCRIPT_PATH}" data-version="{version}"></script></body>'
            body = body.replace(b"</body>", script.encode(), 1)
        self._send(status, mimetypes.guess_type(name)[0] or "application/octet-stream", body)

    def _send(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the reader has moved on
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """The terminal is for the builds' findings."""
