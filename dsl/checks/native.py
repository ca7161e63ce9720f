"""`Native(...)`: its own arguments, and what it asks of the rest of the declaration."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence

from ...common.native.recipe import CPP_SUFFIXES
from ..diagnostics import Problem, listed, suggest
from ..dtype_names import NAMES
from ..model import NativeFunction, Operator, Signature
from ..native_sources import NativeSources
from ..prototypes import FIELD_TYPES, is_cpp, prototypes
from .arguments import Arguments, Form, Given, Refused, read_all, shown
from .fields import describe
from .native_dtypes import read_combinations
from .native_flags import Flags, read_flags
from .report import place

_FORM = Form(("function",), ("flags", "libraries"), ("function",), rest=True)
_SUFFIXES = (".c", *CPP_SUFFIXES)
_NAME = re.compile(r"[A-Za-z_]\w*(::[A-Za-z_]\w*)*", re.ASCII)
_NEEDED = ("inputs", "params", "returns", "shape", "dtypes", "out_dtype")


class Natives:
    """Reads the native kernels of one build, which all go into one library."""

    def __init__(self, sources: NativeSources) -> None:
        self.sources = sources
        self._flags: dict[str, tuple[tuple[str, ...], Given]] = {}  # by source
        self._homes: dict[str, tuple[str, Given]] = {}  # by the name of a C++ function

    def read(self, given: Given, op: Operator, file: str) -> NativeFunction:
        """`op` has every rule but its kernels."""
        arguments = given.arguments(_FORM)
        folder = posixpath.dirname(file) or "."
        flags = arguments.read("flags", lambda it: read_flags(it, folder, self.sources), Flags())
        libraries = arguments.read("libraries", lambda it: it.each(_library), ())
        fits = _fits(given, op)
        name = arguments.require("function", _function_name)
        if not arguments.rest:
            help = f"name the file that defines it: Native({name!r}, 'kernels.c')"
            raise given.refuse(Problem.WRONG_ARGUMENTS, "Native needs a source file", help)
        sources = read_all(arguments.rest, lambda it: self._source(it, folder, flags))
        home = max(sources, key=lambda source: self._evidence(name, source))
        if not fits or not arguments.sound("flags", "libraries"):
            raise Refused
        function = NativeFunction(
            name,
            tuple(dict.fromkeys([home, *sources])),
            arguments["function"].location,
            read_combinations(given, op),
            flags.compile,
            flags.link,
            libraries,
        )
        self._check_name(arguments["function"], function)
        _check_one_prototype_each(given, op, function)
        self._check_flags(given, function)
        return function

    def _source(self, given: Given, folder: str, flags: Flags) -> str:
        if isinstance(given.value, os.PathLike):
            given = given.part(os.fspath(given.value))
        if not isinstance(given.value, str):
            raise given.mistyped("a file's name", "give each source as an argument of its own")
        name = given.string()
        if not name.endswith(_SUFFIXES):
            help = f"a source ends in one of {listed(_SUFFIXES)}; headers are found by #include"
            raise given.refuse(Problem.NATIVE_SOURCE, f"{shown(name)} is not C or C++", help)
        if re.search(r'["\\\x00-\x1f]', name):
            message = f"#include cannot spell the name {shown(name)}"
            help = "put '/' between folders, and use no quote or control character"
            raise given.refuse(Problem.NATIVE_SOURCE, message, help)
        source = self.sources.key(folder, name)
        try:
            for each in (source, *flags.headers):
                self.sources.read(each, flags.searched)
        except OSError as error:
            path = self.sources.path(source)
            what = shown(name) if error.filename in (None, str(path)) else error.filename
            help = "check the file's permissions and size"
            if isinstance(error, (FileNotFoundError, NotADirectoryError)):
                beside = [x.name for x in path.parent.glob("*") if x.suffix in _SUFFIXES]
                help = suggest(path.name, beside, "a source's path starts at the spec's folder")
            message = f"cannot read the source {what}: {error.strerror}"
            raise given.refuse(Problem.NATIVE_SOURCE, message, help) from None
        return source

    def _evidence(self, name: str, source: str) -> int:
        """2 if the source seems to define the function, and 1 if it mentions it."""
        code = self.sources.code(source)
        pattern = rf"\b{name.rpartition(':')[2]}(?:_(?:{'|'.join(NAMES)}))*\b"
        defined = re.search(rf"{pattern}\s*\([^;{{}}()]*\)[\w\s>*-]*\{{", code)
        return 2 if defined else bool(re.search(pattern, code))

    def _check_name(self, given: Given, function: NativeFunction) -> None:
        name, home = function.name, function.sources[0]
        if not is_cpp(function):
            if "::" in name:
                message = f"{name!r} has a namespace, but {home} is C"
                raise given.refuse(Problem.INVALID_NAME, message, "only C++ has namespaces")
            return
        # The linker would keep one of two templates of the same name, and say nothing.
        other, first = self._homes.setdefault(name, (home, given))
        if other != home:
            message = f"{name!r} is already a function of {other}, at {place(first.location)}"
            help = "a package's sources make one library: rename one, or give it a namespace"
            raise given.refuse(Problem.DUPLICATE_NAME, message, help)

    def _check_flags(self, given: Given, function: NativeFunction) -> None:
        for source in function.sources:
            flags, first = self._flags.setdefault(source, (function.flags, given))
            if flags != function.flags:
                message = f"{source} is compiled with other flags at {place(first.location)}"
                help = "a source is compiled once: give both the same flags, or split the file"
                raise given.refuse(Problem.NATIVE_DECLARATION, message, help)


def _function_name(given: Given) -> str:
    if not _NAME.fullmatch(given.string()):
        message = f"the function's name {shown(given.value)} is not a C identifier"
        help = "use ASCII letters, digits and '_'; in C++, also namespace::name"
        if given.value.endswith(_SUFFIXES):
            help = f"the function comes first: Native('name', {shown(given.value)})"
        raise given.refuse(Problem.INVALID_NAME, message, help)
    return given.string()


def _library(given: Given) -> str:
    if not re.fullmatch(r":?\w[\w.+-]*", given.string()):
        help = "write 'z' for libz, and give its folder in flags, as '-L/its/folder'"
        raise given.mistyped("a library's name", help)
    return given.string()


def _fits(kernel: Given, op: Operator) -> bool:
    """Whether the operator can have a native kernel. Each obstacle is reported."""
    arguments: Arguments = kernel.owner
    obstacles: list[tuple[str, str, str]] = []

    def need(met: object, keyword: str, what: str, help: str) -> None:
        if not met and arguments.sound(keyword, "inputs"):
            obstacles.append((keyword, what, help))

    if op.dialect:
        need(False, "kernel", "a declaration without MegEngine's dialect", "use Field, and no body")
    else:
        variadic = any(each.variadic for each in op.inputs)
        need(not variadic, "inputs", "a fixed number of inputs", "stack them in a raw operator")
        fixed = not any(each.variadic for each in op.outputs)
        need(fixed, "returns", "a fixed number of outputs", "name each one")
        required = any(each.default != "None" for each in op.inputs)
        need(required, "inputs", "an input that is not optional", "add one, or drop a default")
        need(not op.view, "view", "results of its own, so it cannot be a view", "remove view")
        help = "write shape='elementwise', or one like '(..., n) -> (..., n)'"
        need(isinstance(op.shape, (str, Signature)), "shape", "a shape signature", help)
        typed = {name for group in op.dtypes for name in group.inputs}
        missing = [each.name for each in op.inputs if each.name not in typed]
        help = "name those to compile it for, as in dtypes=('float32', 'float64')"
        need(not missing, "dtypes", f"dtypes for {listed(missing)}", help)
    if isinstance(op.shape, Signature) and any(group.leading for group in op.shape.inputs):
        batched = all(group.leading for group in op.shape.outputs)
        help = "it computes one item at a time; sum over the items in a raw operator"
        need(batched, "shape", "'...' in every output, since an input has it", help)
    for keyword, what, help in obstacles:
        at = arguments[keyword] if arguments.has(keyword) and keyword != "kernel" else kernel
        at.report(Problem.NATIVE_DECLARATION, f"a native kernel needs {what}", help)
    return _fields_fit(arguments, op) and not obstacles and arguments.sound(*_NEEDED)


def _fields_fit(arguments: Arguments, op: Operator) -> bool:
    unfit = [
        field
        for field in op.fields
        if field.type.kind not in FIELD_TYPES or not _all_strings(field.type.choices)
    ]
    for field in unfit:
        message = f"a native kernel cannot take the field {field.name!r}: {describe(field.type)}"
        help = "use int, float, bool, str or a Literal of strings"
        arguments.add(Problem.BAD_FIELD_TYPE, message, help, (field.location, len(field.name) + 2))
    return not unfit


def _all_strings(values: Sequence[object]) -> bool:
    return all(isinstance(value, str) for value in values)


def _check_one_prototype_each(given: Given, op: Operator, function: NativeFunction) -> None:
    """A C function's name tells only its inputs' dtypes, so those must settle the outputs'."""
    seen: dict[str, object] = {}
    for each in () if is_cpp(function) else prototypes(op, function):
        if (other := seen.setdefault(each.name, each)) != each:
            message = (
                "the outputs' dtypes depend on more than the C types of the inputs, so one "
                f"function would need two prototypes:\n{other}\n{each}"
            )
            help = "give an out_dtype that names a dtype or a required input, or overload it in C++"
            raise given.refuse(Problem.NATIVE_DECLARATION, message, help)
