"""Turns what the specs declared into a registry, and reports whatever cannot work."""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from keyword import iskeyword
from pathlib import PurePosixPath
from typing import NamedTuple

from ..diagnostics import Diagnostic, Problem
from ..model import Group, Location, Operator, Registry, Text
from ..native_sources import NativeSources
from ..sources import Source
from ..vocabulary import Call, Pdef
from . import prose
from .code import Scope
from .dialect import is_dialect_file
from .effects import with_inherited_effects
from .names import Namespace, folded
from .native import Natives
from .operators import Declaration
from .report import Report, Site
from .structs import Structs

# A title may be underlined, and overlined too.
_RULE = r"[ \t]*[-=~#*^]{3,}[ \t]*$"
_TITLE = re.compile(rf"\s*(?:{_RULE}\s*)?(?P<title>\S.*)(?:\n{_RULE})?", re.MULTILINE)


class Spec(NamedTuple):
    source: Source
    calls: Sequence[Call]

    @property
    def start(self) -> Site:
        return Site(self.source, (1, 1, 0, 1), None)


def check(
    specs: Sequence[Spec],
    builtins: Mapping[str, Operator],
    native_sources: NativeSources,
    report: Report,
    progress: Callable[[str, int, int], None],
) -> Registry:
    """The registry, without its sources. It is of use only if no error was reported."""
    pdefs = [(call, spec.start) for spec in specs for call in spec.calls if isinstance(call, Pdef)]
    structs = Structs(pdefs, report)

    total = sum(len(spec.calls) for spec in specs) - len(pdefs)
    functions = Namespace()
    declarations: list[Declaration] = []
    accepted: dict[str, Declaration] = {}
    groups: dict[str, Group] = {}
    for spec in specs:
        group = _group_name(spec.source.file, groups)
        members = []
        for call in spec.calls:
            if not isinstance(call, Pdef):
                declaration = Declaration(call, spec.start, group, structs, report)
                declarations.append(declaration)
                if _claim(declaration, functions):
                    accepted[declaration.op.name] = declaration
                    members.append(declaration.op.name)
                progress("checking operators", len(declarations), total)
        if members:
            groups[group] = Group(group, spec.source.file, *_heading(spec.source), tuple(members))

    visible = [*(op for op in builtins.values() if op.public), *(d.op for d in accepted.values())]
    # The last to use a name decides whether it is a function's or a submodule's.
    is_module = {
        op.submodule or name: bool(op.submodule) for op in visible for name in op.function_names
    }
    scope = Scope(
        {
            name: op
            for op in visible
            for name in op.function_names
            if is_module[op.submodule or name] == bool(op.submodule)
        },
        {name for each in accepted.values() if not each.sound for name in each.op.function_names},
    )
    declared_names = {op.declared_name: op.name for op in visible}
    natives = Natives(native_sources)
    linked = {each: each.link(scope, declared_names, natives) for each in declarations}
    if specs and not declarations and not pdefs and report.empty:
        message, help = "the specs declare nothing", "call decl_opr or decl_raw_opr"
        report.add(Diagnostic(Problem.NOTHING_DECLARED, message, specs[0].start.span()[0], help))
    ops = {name: linked[declaration] for name, declaration in accepted.items()}
    ops = with_inherited_effects(ops, builtins)
    return Registry(ops, tuple(groups.values()), structs.records, {})


def _claim(declaration: Declaration, functions: Namespace) -> bool:
    op, named = declaration.op, declaration.named
    if named is None or not functions.claim(op.name, "an operator", named, names_file=op.public):
        return False
    if op.submodule and functions.holder(op.submodule) != "a submodule":
        functions.claim(op.submodule, "a submodule", named, names_file=True)
    for name in op.function_names[1:]:
        variants = declaration.arguments["variants"]
        functions.claim(name, f"the in-place variant of {op.name!r}", variants)
    return True


def check_file_names(files: Iterable[str], report: Report) -> None:
    """The package carries these files, and must survive a checkout on any system."""
    first: dict[str, str] = {}
    for file in sorted(files):
        if (other := first.setdefault(folded(file), file)) != file:
            message = f"the file's name differs only in letter case from {other!r}"
            help = "rename one: on macOS and Windows they are one file"
            report.add(Diagnostic(Problem.CASE_COLLISION, message, Location(file, 1, 1), help))


def _group_name(file: str, taken: Mapping[str, Group]) -> str:
    """From the file's name, with its folders and then a number if that is taken."""

    def slug(text: str) -> str:
        ascii = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        name = re.sub(r"[^a-z0-9]+", "_", ascii.lower()).strip("_")[-100:]
        return name if name.isidentifier() and not iskeyword(name) else f"group_{name}".strip("_")

    path = PurePosixPath(file)
    name = slug(path.stem)
    if name in taken:
        name = stem = slug(str(path.with_suffix("")))
        number = 1
        while name in taken:
            number += 1
            name = f"{stem}_{number}"
    return name


def _heading(source: Source) -> tuple[str, Text | None]:
    """The title and introduction: the docstring's first line, and the rest."""
    docstring = (
        (ast.get_docstring(source.tree, clean=False) or "").encode(errors="replace").decode()
    )
    if is_dialect_file(source.file):
        docstring = prose.unescape(docstring)
    match = _TITLE.match(docstring)
    # A declaration that was switched off by quoting it is no title.
    if match is None or match["title"].startswith(("decl_opr(", "decl_raw_opr(", "pdef(")):
        stem = re.sub(r"[_\s]+", " ", PurePosixPath(source.file).stem).strip()
        return stem[:1].upper() + stem[1:], None
    title, rest = match["title"].strip(), docstring[match.end() :]
    if not rest.strip():
        return title, None
    string = source.tree.body[0]
    line = string.lineno + docstring.count("\n", 0, len(docstring) - len(rest.lstrip()))
    at = Location(source.file, min(line, string.end_lineno or line), 1)
    return title, Text(prose.dedent(rest), at)
