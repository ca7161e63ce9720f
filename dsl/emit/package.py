"""The files of the generated package."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from ..model import Group, Registry
from . import binding
from .group import Layout, group_module
from .scope import Scope
from .source import (
    INDENT,
    after,
    call,
    export_list,
    import_from,
    lay_out,
    mapping,
    module,
    natural,
    string,
    strings,
)
from .structs import params_module

# Raised when generated code needs something new of the runtime; see `runtime/package.py`.
FORMAT_VERSION = 1

_OPERATORS_IN_A_MODULE = 200

# At the end, so that a traceback gives the line numbers of the original.
_CARRIED_FOOTER = """

# Copied here by opdsl. Do not edit: the next build replaces it.
# ruff: noqa
# mypy: ignore-errors
"""


def package_files(
    registry: Registry, progress: Callable[[str, int, int], None] | None = None
) -> dict[str, str]:
    """The package's files by relative path. They do not depend on what it is called."""
    # Modules are attributes of the package, as its functions are, so they share one scope.
    scope = Scope(name for op in registry.ops.values() for name in op.function_names)
    modules = {
        scope.fresh(f"_{part.name.strip('_')}"): part
        for group in registry.groups
        for part in _parts(group)
    }
    functions = {
        name: [each for op in group.operators for each in registry.ops[op].function_names]
        for name, group in modules.items()
    }
    layout = Layout(
        homes={function: name for name, names in functions.items() for function in names},
        carried=_carried_paths(registry, scope.fresh("_specs")),
    )
    files = {
        "__init__.py": _top_level(functions, scope),
        "params.py": params_module(registry),
        "py.typed": "",
        **_carried_files(registry, layout.carried),
    }
    for done, (name, group) in enumerate(modules.items(), 1):
        files[f"{name}.py"] = group_module(group, registry, layout)
        if progress:
            progress("generating", done, len(modules))
    return files


def _parts(group: Group) -> Iterator[Group]:
    """The group, cut up if it is so large that importing it would delay the first call."""
    for number, start in enumerate(range(0, len(group.operators), _OPERATORS_IN_A_MODULE), 1):
        name = f"{group.name}_part{number}" if start else group.name
        operators = group.operators[start : start + _OPERATORS_IN_A_MODULE]
        yield replace(group, name=name, operators=operators)


def _top_level(functions: Mapping[str, list[str]], scope: Scope) -> str:
    for_tools = [*import_from(".", ["params as params"], INDENT)]
    for name in sorted(functions, key=natural):
        # The redundant alias is how a name outside `__all__` is exported.
        aliases = [
            f"{each} as {each}" if each.startswith("_") else each for each in functions[name]
        ]
        for_tools += import_from(f".{name}", aliases, INDENT)
    table = mapping((string(name), strings(names)) for name, names in functions.items())
    at_run_time = call(
        f"__getattr__, __dir__ = {scope.spell('lazy_exports')}",
        ["__name__", f"format_version={FORMAT_VERSION}", after("modules=", table)],
    )
    public = (each for names in functions.values() for each in names if not each.startswith("_"))
    lines = [f"if {scope.spell('TYPE_CHECKING')}:", *for_tools, "else:"]
    lines += [lay_out(at_run_time, INDENT), "", export_list(public, scope.spell)]
    doc = "Array operators. A group is imported at its first use."
    return module(doc, "the specs", scope.imports(), ["\n".join(lines)])


def _carried_paths(registry: Registry, top: str) -> dict[str, str]:
    """Where to copy each spec that holds a callable, and each helper beside such a spec.

    A copy is a `.py` file in folders named like packages, so that packaging tools take it along.
    """
    specs = {each.file for op in registry.ops.values() for each in binding.callables(op)}
    folders = {PurePosixPath(spec).parent for spec in specs}
    helpers = {
        file
        for file in registry.sources
        for path in [PurePosixPath(file)]
        for parent in path.parents
        if parent in folders and path.relative_to(parent).parts[0].startswith("_")
    }
    places = {PurePosixPath(): top}
    taken: set[str] = set()

    def place(path: PurePosixPath, suffix: str = "") -> str:
        if path not in places:
            name = path.name.removesuffix(suffix)
            if suffix:
                name = re.sub(r"[^\w .-]", "_", name)
            elif not name.isidentifier():
                name = re.sub(r"[^0-9A-Za-z]|^(?=\d)", "_", name)
            stem = f"{place(path.parent)}/{name}"
            while stem.casefold() in taken:
                stem += "_"
            taken.add(stem.casefold())
            places[path] = stem + suffix
        return places[path]

    # Helpers go first: they are imported by name, so they cannot give way.
    files = [*sorted(helpers), *sorted(specs - helpers)]
    return {file: place(PurePosixPath(file), ".py") for file in files}


def _carried_files(registry: Registry, paths: Mapping[str, str]) -> dict[str, str]:
    files = {}
    for copy in map(PurePosixPath, paths.values()):
        for folder in copy.parents[:-1]:
            files[f"{folder}/__init__.py"] = _CARRIED_FOOTER.lstrip()
        files[f"{copy.parts[0]}/.ignore"] = "# Formatters and search tools skip the copies.\n*\n"
    for file, path in paths.items():
        # The copy is UTF-8, whatever the original was.
        coding = r"\A((?:.*\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+"
        text = re.sub(coding, r"\1utf-8", registry.sources[file])
        files[path] = text.removesuffix("\n") + _CARRIED_FOOTER
    return files
