"""What a spec calls.

These only record their arguments and where they were called from. The checks judge the records
later, so that one wrong argument does not end the spec and hide the next.
"""

from __future__ import annotations

import re
import sys
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Self

# The declarations of the module that is being evaluated.
declarations: ContextVar[list[Call]] = ContextVar("declarations")

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class Call:
    """One call of `function`. `stack` has the spec's running instructions, innermost first."""

    __slots__ = ("args", "function", "keywords", "stack")

    def __init__(self, function: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.function = function
        self.args = args
        # A loop may change one list between declarations.
        self.keywords = {
            key: value.copy() if isinstance(value, (list, dict)) else value
            for key, value in keywords.items()
        }
        self.stack: list[tuple[CodeType, int]] = []
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            self.stack.append((frame.f_code, frame.f_lasti))
            if frame.f_code.co_name == "<module>" and frame.f_code.co_filename != "<string>":
                break
            frame = frame.f_back

    def _argument(self, position: int, keyword: str) -> Any:
        return self.args[position] if position < len(self.args) else self.keywords.get(keyword)

    @property
    def name(self) -> Any:
        return self._argument(0, "name")

    def __repr__(self) -> str:
        keywords = (f"{key}={value!r}" for key, value in self.keywords.items())
        return f"{self.function}({', '.join([*map(repr, self.args), *keywords])})"


class Doc(Call):
    """``Doc(id, doc, typestr=None, default=None)``: a name or a formula, with its prose.

    ``default`` is source text, such as ``"None"``, or a number. ``str()`` gives ``id``.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__("Doc", args, keywords)

    id = property(lambda self: self._argument(0, "id"))
    doc = property(lambda self: self._argument(1, "doc"))
    typestr = property(lambda self: self._argument(2, "typestr"))
    default = property(lambda self: self._argument(3, "default"))

    def __str__(self) -> str:
        return str(self.id)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class Field(Call):
    """``Field(name, type, default, doc="", *, min=None, max=None, positional=False)``.

    A static attribute of an operator. Without a default it is required.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__("Field", args, keywords)


class Native(Call):
    """``Native(function, *sources, flags=(), libraries=())``: a kernel in C or C++.

    The sources' paths start at the spec's folder.
    """

    __slots__ = ()

    def __init__(self, *args: Any, **keywords: Any) -> None:
        super().__init__("Native", args, keywords)


class Pdef(Call):
    """A parameter struct under construction. Each method returns the struct."""

    __slots__ = ("members",)
    members: list[Call]

    def _add(self, member: Call) -> Self:
        self.members.append(member)
        return self

    def add_fields(self, *args: Any, **keywords: Any) -> Self:
        """``add_fields(type, name, default, ...)``"""
        return self._add(Call("add_fields", args, keywords))

    def add_const(self, *args: Any, **keywords: Any) -> Self:
        """``add_const(type, name, value, ...)``"""
        return self._add(Call("add_const", args, keywords))

    def add_enum(self, *args: Any, **keywords: Any) -> Self:
        """``add_enum(name, *members, default=0, name_field=None, member_alias=[])``"""
        return self._add(Call("add_enum", args, keywords))

    def add_bit_combination_enum(self, *args: Any, **keywords: Any) -> Self:
        """Like ``add_enum``, for members that combine."""
        return self._add(Call("add_bit_combination_enum", args, keywords))

    def add_enum_alias(self, *args: Any, **keywords: Any) -> Self:
        """``add_enum_alias(name, src_class, src_name=None, name_field=None, default=None)``"""
        return self._add(Call("add_enum_alias", args, keywords))


def decl_opr(*args: Any, **keywords: Any) -> None:
    """``decl_opr(name, *, inputs, ...)`` declares a primitive: an operator with a kernel."""
    declarations.get([]).append(Call("decl_opr", args, keywords))


def decl_raw_opr(*args: Any, **keywords: Any) -> None:
    """``decl_raw_opr(name, *, inputs, body, ...)`` declares a function of other operators."""
    declarations.get([]).append(Call("decl_raw_opr", args, keywords))


def pdef(*args: Any, **keywords: Any) -> Pdef:
    """``pdef(name, doc="", *, version=0, is_legacy=False)`` declares a parameter struct."""
    struct = Pdef("pdef", args, keywords)
    struct.members = []
    declarations.get([]).append(struct)
    return struct


def data_file(path: str | PathLike[str]) -> Path:
    """A file or folder for the package to carry. `path` starts at the calling file's folder."""
    caller = sys._getframe(1)
    if find := caller.f_builtins.get("__data_file__"):
        found: Path = find(Call("data_file", (path,), {}))
        return found
    # The caller was imported in the ordinary way, as a test may import a helper.
    return Path(caller.f_code.co_filename).parent.joinpath(path).resolve(strict=True)


def camel2underscore(name: str) -> str:
    """The default Python name of an operator: ``ROIAlign`` gives ``roi_align``."""
    return _WORD_START.sub("_", name).lower()


def python_name(declaration: Call) -> str:
    """The name of the function that a well-formed declaration makes."""
    name: str = declaration.name
    default = camel2underscore(name) if declaration.function == "decl_opr" else name
    pyname = declaration.keywords.get("pyname")
    return pyname if isinstance(pyname, str) else default


WORDS = {
    word.__name__: word
    for word in (Doc, Field, Native, camel2underscore, data_file, decl_opr, decl_raw_opr, pdef)
}
