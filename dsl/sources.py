"""Finds spec files, decodes them, and finds places in their text."""

from __future__ import annotations

import ast
import codecs
import io
import os
import re
import tokenize
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..common.files import from_disk
from .diagnostics import Diagnostic, Problem
from .model import Location
from .writer import MANIFEST

MAX_FILE_SIZE = 16 * 2**20
SUFFIXES = (".py", ".oprdecl")

_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


class Unusable(Exception):
    """A file cannot be read as Python."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic.message)
        self.diagnostic = diagnostic


def discover(paths: Sequence[Path], on_error: Callable[[OSError], None]) -> tuple[Path, list[str]]:
    """The folder that holds all of `paths`, and the specs by their paths from there."""
    absolute = sorted(Path(os.path.abspath(path)) for path in paths)
    folders = [path if path.is_dir() else path.parent for path in absolute]
    root = Path(os.path.commonpath(folders or [Path.cwd()]))
    specs: dict[str, str] = {}
    for path in absolute:
        for file in _search(path, on_error) if path.is_dir() else [path]:
            specs.setdefault(os.path.realpath(file), from_disk(file.relative_to(root).as_posix()))
    return root, sorted(specs.values())


def _search(top: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    seen = set()
    for folder, subfolders, files in os.walk(top, onerror=on_error, followlinks=True):
        real = os.path.realpath(folder)
        environment = "pyvenv.cfg" in files and folder != str(top)
        if real in seen or MANIFEST in files or environment:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(("_", ".")))
        for name in sorted(files):
            if name.lower().endswith(SUFFIXES) and not name.startswith(("_", ".")):
                yield Path(folder, name)


def read(path: Path, file: str) -> str:
    """The text of a Python file, with "\\n" for every line ending."""

    def unusable(code: Problem, message: str, help: str, before: bytes = b"") -> Unusable:
        line, column = before.count(b"\n") + 1, len(before.rpartition(b"\n")[2]) + 1
        return Unusable(Diagnostic(code, message, Location(file, line, column), help))

    try:
        file.encode()
        if path.exists() and not path.is_file():
            raise OSError(0, "it is not a regular file")
        with path.open("rb") as stream:
            data = stream.read(MAX_FILE_SIZE + 1)
    except (OSError, UnicodeEncodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "its name is not UTF-8"
        help = "check the file's path and permissions"
        raise unusable(Problem.UNREADABLE, f"cannot read the file: {reason}", help) from None
    if len(data) > MAX_FILE_SIZE:
        message = f"the file is larger than the limit of {MAX_FILE_SIZE >> 20} MiB"
        raise unusable(Problem.LIMIT, message, "split it into several specs")

    help = "save it as UTF-8, or name its encoding in the first line: # coding: latin-1"
    for mark, name in _WIDE_MARKS.items():
        if data.startswith(mark):
            message = f"the file's encoding is {name}, which Python cannot read"
            raise unusable(Problem.UNDECODABLE, message, "save it as UTF-8")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in data:
        message = "the file holds a null byte, so it is binary or its encoding is UTF-16"
        raise unusable(Problem.UNDECODABLE, message, "save it as UTF-8", data[: data.find(0)])
    try:
        # Only the coding line matters here: a bad byte near it is reported with its place.
        head = re.sub(rb"(?<!^)(?<!^\xef)(?<!^\xef\xbb)[\x80-\xff]", b"?", data[:1000])
        encoding, _ = tokenize.detect_encoding(io.BytesIO(head).readline)
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        byte = error.object[error.start]
        message = f"cannot decode the file: byte {byte:#04x} is not valid {error.encoding.upper()}"
        raise unusable(Problem.UNDECODABLE, message, help, error.object[: error.start]) from None
    except (SyntaxError, LookupError, ValueError) as error:
        raise unusable(Problem.UNDECODABLE, f"cannot decode the file: {error}", help) from None


_WORD_CHARACTER, _BACKSLASH = re.compile(r"\w"), re.compile(r"\\")
_LEAVES = {ast.Constant, ast.Name, *ast.operator.__subclasses__()}


class Source:
    """A parsed file, with its calls by the place where each ends, and its imports."""

    def __init__(self, file: str, text: str, tree: ast.Module) -> None:
        self.file = file
        self.lines = text.split("\n")
        self.tree = tree
        self.calls: dict[tuple[int | None, int | None], ast.Call] = {}
        self.imports: list[ast.Import | ast.ImportFrom] = []
        pending: list[ast.AST] = [tree]
        while pending:  # several times quicker than ast.walk
            node = pending.pop()
            if type(node) in _LEAVES:
                continue
            if type(node) is ast.Call:
                self.calls[node.end_lineno, node.end_col_offset] = node
                pending += [node.func, *node.args, *[each.value for each in node.keywords]]
            elif type(node) is ast.List or type(node) is ast.Tuple:
                pending += node.elts
            elif type(node) is ast.Lambda:
                pending += [*filter(None, node.args.kw_defaults), *node.args.defaults, node.body]
            elif type(node) is ast.Import or type(node) is ast.ImportFrom:
                self.imports.append(node)
            else:
                pending += ast.iter_child_nodes(node)

    def location(self, line: int, offset: int) -> Location:
        return self.span(line, offset, line, offset)[0]

    def span(
        self, line: int, offset: int, end_line: int | None, end_offset: int | None
    ) -> tuple[Location, int]:
        """Where a stretch of code starts, and its width on that line."""
        text = self.lines[line - 1]
        start = _characters(text, offset)
        if end_line == line and end_offset is not None:
            end = _characters(text, end_offset)
        else:
            end = len(text.rstrip())
        return Location(self.file, line, start + 1), end - start

    def find(self, word: str, start: Location, last_line: int) -> tuple[Location, int] | None:
        """The first place from `start` on where `word` stands by itself."""
        # A pattern for each word would be simpler, but compiling those took a tenth of a build.
        before = _WORD_CHARACTER if word[:1].isidentifier() else _BACKSLASH
        for line in range(start.line, last_line + 1):
            text = self.lines[line - 1]
            at = text.find(word, start.column - 1 if line == start.line else 0)
            while at >= 0:
                runs_on = word.isidentifier() and _WORD_CHARACTER.match(text, at + len(word))
                if not runs_on and not (at and before.match(text, at - 1)):
                    return Location(self.file, line, at + 1), len(word)
                at = text.find(word, at + 1)
        return None


def _characters(line: str, offset: int) -> int:
    """Python counts a column in UTF-8 bytes, and an editor in characters."""
    return offset if line.isascii() else len(line.encode()[:offset].decode(errors="ignore"))
