"""The `flags` of `Native`: which are the compiler's and which the linker's, and their paths."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ..diagnostics import Problem
from ..native_sources import NativeSources
from .arguments import Given, Refused, shown

# Options whose value is a header or a folder of them. A relative one is carried in the package.
INCLUDING = re.compile(r"(-I|-isystem|-iquote|-idirafter|-include|-imacros)(?!/)(.+)", re.DOTALL)

_JOINED = (
    "-I",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-include",
    "-imacros",
    "-D",
    "-U",
    "-L",
    "-l",
)
_LINKER_PAIRS = ("-Xlinker", "-framework")
_COMPILER_PAIRS = ("-Xpreprocessor", "-Xclang", "-mllvm", "--param", "-isysroot", "-arch")
_LINKING = ("-L", "-l", "-Wl,", "-static-lib", "-fuse-ld=", "-rdynamic")


class Flags(NamedTuple):
    """`searched` and `headers` are the folders and files that are named by a relative path."""

    compile: tuple[str, ...] = ()
    link: tuple[str, ...] = ()
    searched: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()


def read_flags(given: Given, folder: str, sources: NativeSources) -> Flags:
    compile: list[str] = []
    link: list[str] = []
    searched: list[str] = []
    headers: list[str] = []
    items = iter(given.items())
    for item in items:
        flag = _word(item)
        if flag in (*_JOINED, *_LINKER_PAIRS, *_COMPILER_PAIRS):
            if (value := next(items, None)) is None:
                raise item.refuse(Problem.WRONG_VALUE, f"{flag} has no value", "add it to flags")
            if flag not in _JOINED:
                (link if flag in _LINKER_PAIRS else compile).extend([flag, _word(value)])
                continue
            flag += _word(value)
        if match := INCLUDING.fullmatch(flag):
            key, is_header = sources.key(folder, match[2]), match[1] in ("-include", "-imacros")
            if is_header and not sources.path(key).is_file():
                raise _no_such(item, "file", match[2])
            if not is_header and not sources.path(key).is_dir():
                raise _no_such(item, "folder", match[2])
            sources.reach(key)
            (headers if is_header else searched).append(key)
            compile.append(match[1] + key)
        elif flag.startswith("-L") or not flag.startswith("-"):
            if not os.path.isabs(path := flag.removeprefix("-L")):
                message = f"{shown(flag)} is a relative path, and a package carries no libraries"
                help = "give an absolute path, or set LDFLAGS; an option starts with '-'"
                raise item.refuse(Problem.WRONG_VALUE, message, help)
            # The loader must find a shared library where the linker did.
            where = path if flag.startswith("-L") else os.path.dirname(path)
            link += [flag, "-Xlinker", "-rpath", "-Xlinker", where]
        else:
            (link if flag.startswith(_LINKING) else compile).append(flag)
    return Flags(tuple(compile), tuple(link), tuple(searched), tuple(headers))


def _word(given: Given) -> str:
    if isinstance(given.value, os.PathLike):
        given = given.part(os.fspath(given.value))
    if not given.string() or "\0" in given.value:
        raise given.mistyped("one argument of the compiler")
    return given.string()


def _no_such(given: Given, what: str, name: str) -> Refused:
    help = "a relative path starts at the spec's folder"
    return given.refuse(Problem.NATIVE_SOURCE, f"there is no {what} {shown(name)}", help)
