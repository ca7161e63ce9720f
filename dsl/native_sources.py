"""Reads C and C++ sources, with the headers of the author's that they include."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..common.files import from_disk, on_disk
from .sources import MAX_FILE_SIZE

# A macro that holds a file's name may be included later.
_INCLUDE = re.compile(
    r"#\s*(?:include(?:_next)?|import|(?P<macro>define)\s+\w+)\s*"
    r'(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>)'
)
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|\'\\?.\')', re.DOTALL)
_WIDE = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)}
_WIDE |= {"utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}


def without_comments(data: bytes) -> str:
    """A file's code, for searching. Every line and column stays where it was."""
    return _COMMENT_OR_STRING.sub(
        lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), decoded(data)
    )


def decoded(data: bytes) -> str:
    """A compiler takes a file's bytes as they are, so this is only for showing and searching."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


class NativeSources:
    """`files` has what was read, by its POSIX path from `root`, which may start with `..`.

    `missing` has the places where a source or a quoted header was looked for in vain.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, bytes] = {}
        self.missing: set[Path] = set()
        self._top = root
        self._scanned: set[tuple[str, tuple[str, ...]]] = set()
        self._code: dict[str, str] = {}

    @property
    def depth(self) -> str:
        """The path down to `root`, from the highest folder that a source or an include reaches."""
        return from_disk(self.root.relative_to(self._top).as_posix())

    def path(self, file: str) -> Path:
        return Path(os.path.normpath(self.root / on_disk(file)))

    def key(self, folder: str, name: str) -> str:
        """The key of the file or folder that is called `name` in `folder`."""
        return from_disk(
            Path(os.path.relpath(self.path(f"{folder}/") / on_disk(name), self.root)).as_posix()
        )

    def reach(self, file: str) -> None:
        self._top = Path(os.path.commonpath([self._top, self.path(file)]))

    def code(self, file: str) -> str:
        if file not in self._code:
            self._code[file] = without_comments(self.files[file])
        return self._code[file]

    def read(self, file: str, searched: Sequence[str]) -> None:
        """Reads a file and its headers, which may also be in the folders `searched`."""
        pending = [file]
        for file in pending:
            if (file, tuple(searched)) in self._scanned:
                continue
            if file not in self.files:
                if not os.path.isfile(self.path(file)):
                    self.missing.add(self.path(file))
                self.files[file] = _read(self.path(file))
                self.reach(file)
            self._scanned.add((file, tuple(searched)))
            for match in _INCLUDE.finditer(self.code(file).replace("\\\n", "")):
                beside = [os.path.dirname(file) or "."] if match["quoted"] else []
                name, folders = match["quoted"] or match["angled"], [*beside, *searched]
                found = self._find(name, folders)
                if match["quoted"] and not (found or match["macro"] or os.path.isabs(name)):
                    self.missing.update(self.path(f"{folder}/{name}") for folder in folders)
                pending += found

    def _find(self, name: str, folders: Sequence[str]) -> list[str]:
        """Every match, for `#include_next`. The compiler finds, or reports, any other header."""
        found = []
        for folder in folders if not os.path.isabs(name) else ():
            if os.path.isfile(self.path(folder) / on_disk(name)):
                found.append(self.key(folder, name))
                # The name may go up and come down again.
                self.reach("/".join([folder, *[".."] * os.path.normpath(name).count("../")]))
        return found


def _read(path: Path) -> bytes:
    """With LF and no byte order mark, so that a package is the same from every checkout."""
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file", str(path))
    with path.open("rb") as stream:
        data = stream.read(MAX_FILE_SIZE + 1)
    if len(data) > MAX_FILE_SIZE:
        raise OSError(0, f"it is larger than the limit of {MAX_FILE_SIZE >> 20} MiB", str(path))
    for encoding, marks in _WIDE.items():
        if data.startswith(marks):
            data = data.decode(encoding, errors="replace").encode()
    return re.sub(rb"\r\n?", b"\n", data.removeprefix(codecs.BOM_UTF8))
