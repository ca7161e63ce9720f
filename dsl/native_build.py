"""Compiles a registry's native kernels, and turns what the compiler says into diagnostics."""

from __future__ import annotations

import posixpath
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..common.caches import write_atomically
from ..common.files import on_disk
from ..common.native.compiler import library_name, remove_old_libraries
from .diagnostics import Diagnostic, Problem
from .emit.glue import Glued
from .emit.native import NativeFolder, copy_of, native_folder
from .model import Location, Registry
from .native_sources import decoded
from .prototypes import Prototype, is_cpp

if TYPE_CHECKING:
    from ..common.native.toolchain import Step

_MESSAGE = re.compile(
    r"(?P<file>.+?):(?P<line>\d+):(?:(?P<column>\d+):)? +"
    r"(?:(?:fatal )?(?P<kind>error|warning|note): )?(?P<text>.*)"
)
_INCLUDED = re.compile(r"(?:In file included| +) from (.+?):(\d+)[:,]")
_EXCERPT = re.compile(r" *\d* \|")
_UNDECLARED = re.compile(r"undeclared|not (been )?declared|not a member|no member named")
_MOST_LINES = 12


class Compiled(NamedTuple):
    """`binary` is None if there is no native kernel, or an error."""

    binary: bytes | None
    folder: NativeFolder | None
    diagnostics: list[Diagnostic]

    def install(self, package: Path) -> list[Path]:
        """Adds the library, unless it is there. The last build's stays, under its own name."""
        if self.binary is None or self.folder is None:
            return []
        path = package / self.folder.name / library_name(self.folder.digest)
        if path.is_file() and path.read_bytes() == self.binary:
            return []
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, self.binary)
        return [path]

    def remove_others(self, package: Path) -> None:
        for folder in package.glob("_native*"):
            current = self.folder if self.folder and self.folder.name == folder.name else None
            if remove_old_libraries(folder, current.digest if current else None):
                with suppress(OSError):  # Only an empty folder can be removed.
                    folder.rmdir()


def compile_kernels(registry: Registry) -> Compiled:
    folder = native_folder(registry)
    if folder is None:
        return Compiled(None, None, [])
    from ..common.native.toolchain import build_library  # which other builds need not wait for

    with tempfile.TemporaryDirectory(prefix="opdsl-") as temporary:
        for name, data in folder.files.items():
            path = Path(temporary, on_disk(name))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        outcome = build_library(Path(temporary), folder.digest)
    reader = _Reader(registry, folder)
    found = dict.fromkeys(each for step in outcome.steps for each in reader.diagnostics(step))
    return Compiled(outcome.binary, folder, list(found))


class _Message(NamedTuple):
    """An error or warning. `places` are where it is, and then where that was reached from."""

    kind: str
    text: str
    places: list[Location]


def _messages(output: str) -> list[_Message]:
    """Reads the format that GCC and Clang share."""
    messages: list[_Message] = []
    context: list[Location] = []
    for line in output.splitlines():
        if included := _INCLUDED.match(line):
            context.append(Location(posixpath.normpath(included[1]), int(included[2]), 1))
        elif not _EXCERPT.match(line) and (match := _MESSAGE.fullmatch(line)):
            file = posixpath.normpath(match["file"])
            at = Location(file, max(int(match["line"]), 1), int(match["column"] or 1))
            if match["kind"] is None:  # "required from here", which precedes its message
                context.insert(0, at)
            elif match["kind"] != "note":
                messages.append(_Message(match["kind"], match["text"], [at, *context]))
                context = []
            elif messages:
                messages[-1].places.append(at)
    return messages


class _Reader:
    def __init__(self, registry: Registry, folder: NativeFolder) -> None:
        self.folder = folder
        self.originals = {copy_of(name, registry): name for name in registry.native_sources}
        self.loops = {
            name: (kernel, prototype)
            for kernel in folder.kernels
            for prototype, name in kernel.loops.items()
        }

    def diagnostics(self, step: Step) -> Iterator[Diagnostic]:
        found = list(self.of_messages(step)) if step.stage == "compile" else []
        yield from found
        if step.failed and not any(each.severity == "error" for each in found):
            yield self.of_failure(step)

    def of_messages(self, step: Step) -> Iterator[Diagnostic]:
        unfit = defaultdict[str, dict[Prototype, bool]](dict)  # whether each is missing
        kernels: dict[str, Glued] = {}
        broken = False
        for kind, text, places in _messages(step.output):
            if places[0].file.startswith("glue/"):
                if kind == "error" and (checked := self.checked_at(places[0])):
                    kernel, prototype = checked
                    kernels[kernel.key] = kernel
                    unfit[kernel.key].setdefault(prototype, bool(_UNDECLARED.search(text)))
            elif at := next((x for x in places if x.file in self.originals), None):
                broken = broken or kind == "error"
                yield self.in_source(kind, text, at, places[0])
        # After an error in the source, the glue's are likely to be echoes.
        for key, prototypes in () if broken else unfit.items():
            yield _unfit(kernels[key], prototypes)

    def checked_at(self, at: Location) -> tuple[Glued, Prototype] | None:
        """The function whose type this line of the glue checks, if it checks one."""
        before = self.folder.files.get(at.file, b"").decode().split("\n")[: at.line]
        if not re.search("_Static_assert|static_cast", before[-1]):
            return None
        names = re.findall(r"(?m)^od_loop (\w+);", "\n".join(before))
        return self.loops[names[-1]] if names else None

    def in_source(self, kind: str, text: str, at: Location, origin: Location) -> Diagnostic:
        lines = decoded(self.folder.files[at.file]).split("\n")
        word = re.match(r"\w+", "".join(lines[at.line - 1 : at.line])[at.column - 1 :])
        help = None if at == origin else f"the compiler found it at {origin.file}:{origin.line}"
        if "No such file" in text or "file not found" in text:
            help = "put the header beside the source, or name its folder in flags, as '-Ifolder'"
        return Diagnostic(
            Problem.COMPILE_ERROR if kind == "error" else Problem.COMPILE_WARNING,
            text,
            Location(self.originals[at.file], at.line, at.column),
            help,
            len(word[0]) if word else 1,
        )

    def of_failure(self, step: Step) -> Diagnostic:
        """A failure with no line of its own is shown at the kernel that it seems to be about."""
        kernels = self.folder.kernels
        if step.stage == "prepare":
            first = kernels[0].function
            width = len(first.name) + 2
            return Diagnostic(Problem.NO_COMPILER, step.output, first.location, None, width)
        lines = [line for line in step.output.splitlines() if not line.startswith("collect2")]
        output = "\n".join(lines[:_MOST_LINES])
        if step.unit:
            source = self.originals.get(step.unit.source)
            about = [each for each in kernels if source in each.function.sources]
            # The driver's files all fail alike, and that is one finding.
            message = f"the compiler failed{f' on {source}' if source else ''}:\n{output}"
            code, help = Problem.COMPILE_ERROR, "check flags, and CC, CXX, CFLAGS and CXXFLAGS"
        else:
            about = [
                each
                for each in kernels
                if any(f"-l{name}" in output for name in each.function.libraries)
                or any(word in output for word in (f"opdsl_{each.key}_loop", each.function.name))
            ]
            message = f"the native kernels cannot be linked:\n{output}"
            code = Problem.LINK_ERROR
            help = "name each source in Native, each library in libraries, and its folder with -L"
            if re.search("multiple definition|duplicate symbol", output):
                help = "a package's sources make one library: rename one, or make it static"
        function = (about or kernels)[0].function
        return Diagnostic(code, message, function.location, help, len(function.name) + 2)


def _unfit(kernel: Glued, missing: dict[Prototype, bool]) -> Diagnostic:
    function = kernel.function
    first, source = next(iter(missing)), function.sources[0]
    if missing[first]:
        problem = f"{source} has no function {first.name!r}"
        help = "define it there, or in a header that the source includes"
        if first.name != function.name:
            help = "in C there is a function for each dtype; in C++, one template will do"
    else:
        problem = f"{first.name!r} in {source} has another signature"
        help = "the types must match exactly, const included"
        if is_cpp(function):
            help += "; a template's parameters must follow from them"
    expected = [*map(str, missing)]
    if len(expected) > _MOST_LINES:
        expected[_MOST_LINES:] = [f"and more, which `opdsl show {kernel.op.name}` prints"]
    message = "\n".join([f"operator {kernel.op.declared_name!r}: {problem}; expected", *expected])
    width = len(function.name) + 2
    return Diagnostic(Problem.NATIVE_FUNCTION, message, function.location, help, width)
