"""Names that can stand in generated Python, and in a file's name."""

from __future__ import annotations

import keyword
import re
import unicodedata

from ..diagnostics import Problem
from .arguments import Given, shown
from .report import place

MAX_NAME_BYTES = 200


def identifier(given: Given, what: str, name: str | None = None) -> str:
    """The name, which is `given` unless stated. It is reported if Python cannot use it."""
    name = given.string() if name is None else name
    normal = unicodedata.normalize("NFKC", name)
    if not name.isidentifier():
        repaired = re.sub(r"\W+", "_", normal).strip("_")
        repaired = repaired if repaired.isidentifier() else f"{what.split()[0]}_{repaired}"
        problem = "is not a Python identifier"
        help = f"use letters, digits and '_', with no digit first: {shown(repaired)}"
    elif keyword.iskeyword(name):
        problem, help = "is a Python keyword", f"call it {name + '_'!r}"
    elif normal != name:
        problem, help = f"is read by Python as {normal!r}", f"write {normal!r}"
    elif name.startswith("__"):
        problem, help = "starts with '__', as Python's own names do", "use one '_' at most"
    elif len(name.encode()) > MAX_NAME_BYTES:
        message = f"the {what} name {shown(name)} is over the limit of {MAX_NAME_BYTES} bytes"
        given.report(Problem.LIMIT, message, "shorten it")
        return name
    else:
        return name
    origin = f", from {shown(given.value)}," if str(given.value).lstrip("*") != name else ""
    given.report(Problem.INVALID_NAME, f"the {what} name {shown(name)}{origin} {problem}", help)
    return name


def function_name(given: Given, name: str, *, dotted: bool) -> None:
    """Checks an operator's name. If `dotted`, it may start with that of a submodule."""
    *modules, last = name.split(".") if dotted else [name]
    if len(modules) > 1:
        message = f"the operator name {shown(name)} has several dots, but submodules do not nest"
        given.report(Problem.INVALID_NAME, message, "write it like 'fft.rfft'")
        return
    identifier(given, "operator", last)
    for module in modules:
        identifier(given, "submodule", module)
        if is_device(module):
            message = f"Windows cannot hold the submodule's file {module}.py, a name for a device"
            given.report(Problem.DEVICE_NAME, message, "choose another name")
        if module.startswith("_"):
            reserved(given, "a submodule", module, "the package's own modules start with '_'")
    if name == "params" or "params" in map(folded, modules):
        what, taken = ("a submodule", modules[0]) if modules else ("an operator", name)
        reserved(given, what, taken, "that module holds the package's structs")


def reserved(given: Given, what: str, name: str, reason: str) -> None:
    message = f"{what} cannot be called {name!r}: {reason}"
    given.report(Problem.RESERVED_NAME, message, "choose another name")


def is_device(stem: str) -> bool:
    """Whether Windows can hold no file of this name, whatever its suffix."""
    return bool(re.fullmatch(r"(?i)aux|con|nul|prn|(?:com|lpt)[1-9]", stem))


def folded(name: str) -> str:
    """A file's name as macOS and Windows compare it."""
    return unicodedata.normalize("NFC", name).casefold()


class Namespace:
    """Names that must differ. Those that name a file must differ in more than letter case."""

    def __init__(self) -> None:
        self._taken: dict[str, tuple[str, Given]] = {}
        self._files: dict[str, str] = {}

    def holder(self, name: str) -> str | None:
        """What has claimed the name."""
        return self._taken[name][0] if name in self._taken else None

    def claim(self, name: str, what: str, given: Given, *, names_file: bool = False) -> bool:
        if name in self._taken:
            first, at = self._taken[name]
            message = f"{name!r} is already the name of {first}, at {place(at.location)}"
            given.report(Problem.DUPLICATE_NAME, message, "rename one of the two")
            return False
        self._taken[name] = what, given
        if names_file and (other := self._files.setdefault(folded(name), name)) != name:
            at = self._taken[other][1]
            message = (
                f"{name!r} differs only in letter case from {other!r}, at {place(at.location)}"
            )
            help = "rename one: on macOS and Windows their pages would be one file"
            given.report(Problem.CASE_COLLISION, message, help)
        return True
