"""The files of the generated package."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ...common.files import digest
from ..evaluate import DATA_INDEX
from ..model import Group, Registry, short_name
from . import binding
from .data import data_copies
from .group import Layout, group_module
from .native import native_folder
from .scope import Scope
from .source import (
    COPY_FOOTER,
    IGNORE_COPIES,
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
from .standalone import COPY, EXPORTS, carried_opdsl, exports_module, on_copy
from .structs import params_module
from .typed import Types

# Raised when generated code needs something new of the runtime; see `runtime/package.py`.
FORMAT_VERSION = 2

_OPERATORS_IN_A_MODULE = 200


def package_files(
    registry: Registry,
    progress: Callable[[str, int, int], None] | None = None,
    *,
    standalone: bool = False,
) -> dict[str, str | bytes]:
    """The package's files by relative path. They do not depend on what it is called."""
    # Modules are attributes of the package, as its functions are, so they share one scope.
    scope = Scope(
        op.submodule or name for op in registry.ops.values() for name in op.function_names
    )
    if native := native_folder(registry):
        scope.fresh(native.name)
    copy = scope.fresh(COPY) if standalone else None
    modules = {
        scope.fresh(f"_{part.name.strip('_')}"): part
        for group in registry.groups
        for section in _by_submodule(group, registry)
        for part in _parts(section)
    }
    functions = {
        name: [each for op in group.operators for each in registry.ops[op].function_names]
        for name, group in modules.items()
    }
    specs = scope.fresh("_specs")
    layout = Layout(
        homes={function: name for name, names in functions.items() for function in names},
        carried=_carried_paths(registry, specs),
        types=Types(registry),
        native=(native.name, native.digest) if native else None,
    )
    copies = {file: path.removeprefix(f"{specs}/") for file, path in layout.carried.items()}
    data = {f"{specs}/{name}": each for name, each in data_copies(registry, copies).items()}
    files: dict[str, str | bytes] = {
        "params.py": params_module(registry),
        "py.typed": "",
        **_carried_files(registry, layout.carried),
        # The index has the digests of the data files.
        **{name: each for name, each in data.items() if name == f"{specs}/{DATA_INDEX}"},
    }
    # What the package and each submodule export, by the module that defines it.
    exports: dict[str, dict[str, list[str]]] = {"": {}}
    for name, group in modules.items():
        submodule = registry.ops[group.operators[0]].submodule
        exports.setdefault(submodule, {})[name] = list(map(short_name, functions[name]))
    top = exports.pop("")
    files |= {f"{name}.py": _submodule(name, each) for name, each in exports.items()}
    for done, (name, group) in enumerate(modules.items(), 1):
        files[f"{name}.py"] = group_module(group, registry, layout)
        if progress:
            progress("generating", done, len(modules))
    native_files = native.in_package() if native else {}  # which have a digest of their own
    if copy:
        for name in (*modules, "params"):
            files[f"{name}.py"] = on_copy(str(files[f"{name}.py"]), copy)
        # An operator keeps its name, even if the runtime has a use for it.
        offered = scope.fresh("_runtime")
        top[offered] = [
            name for name in EXPORTS if name not in layout.homes and name not in exports
        ]
        files |= {f"{offered}.py": exports_module(copy), **carried_opdsl(registry, copy)}
    top_level = _top_level(top, sorted(exports), files, scope)
    top_level = on_copy(top_level, copy) if copy else top_level
    return {"__init__.py": top_level, **files, **data, **native_files}


def _by_submodule(group: Group, registry: Registry) -> Iterator[Group]:
    """The group, cut up so that `linalg.matmul` and `matmul` can each be defined as `matmul`."""
    members = defaultdict[str, list[str]](list)
    for name in group.operators:
        members[registry.ops[name].submodule].append(name)
    for submodule, operators in members.items():
        name = f"{group.name}_submodule" if submodule and len(members) > 1 else group.name
        yield replace(group, name=name, operators=tuple(operators))


def _parts(group: Group) -> Iterator[Group]:
    """The group, cut up if it is so large that importing it would delay the first call."""
    for number, start in enumerate(range(0, len(group.operators), _OPERATORS_IN_A_MODULE), 1):
        name = f"{group.name}_part{number}" if start else group.name
        operators = group.operators[start : start + _OPERATORS_IN_A_MODULE]
        yield replace(group, name=name, operators=operators)


def _imports(functions: Mapping[str, list[str]], indent: str = "") -> Iterator[str]:
    for name in sorted(functions, key=natural):
        # The redundant alias is how a name outside `__all__` is exported.
        aliases = [
            f"{each} as {each}" if each.startswith("_") else each for each in functions[name]
        ]
        yield from import_from(f".{name}", aliases, indent)


def _public(functions: Mapping[str, list[str]]) -> list[str]:
    return [each for names in functions.values() for each in names if not each.startswith("_")]


def _submodule(name: str, functions: Mapping[str, list[str]]) -> str:
    scope = Scope(each for names in functions.values() for each in names)
    exported = export_list(_public(functions), scope.spell)
    imports = "\n\n".join(filter(None, [scope.imports(), "\n".join(_imports(functions))]))
    return module(f"The operators of ``{name}``.", "the specs", imports, [exported])


def _top_level(
    functions: Mapping[str, list[str]],
    submodules: Sequence[str],
    files: Mapping[str, str | bytes],
    scope: Scope,
) -> str:
    for_tools = [*import_from(".", [*submodules, "params as params"], INDENT)]
    for_tools += _imports(functions, INDENT)
    listed = {**functions, **dict.fromkeys(submodules, ())}
    table = mapping((string(name), strings(names)) for name, names in listed.items())
    # A wheel leaves the manifest out. And as an argument, these would keep an older runtime from
    # getting as far as saying that it cannot run this format.
    data = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
    digests = mapping((string(name), string(digest(data[name]))) for name in sorted(data))
    at_run_time = call(
        f"__getattr__, __dir__ = {scope.spell('lazy_exports')}",
        ["__name__", f"format_version={FORMAT_VERSION}", after("modules=", table)],
    )
    public = [*_public(functions), *submodules]
    lines = [f"if {scope.spell('TYPE_CHECKING')}:", *for_tools, "else:"]
    lines.append(lay_out(after("__digests__ = ", digests), INDENT))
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
            files[f"{folder}/__init__.py"] = COPY_FOOTER.lstrip()
        files[f"{copy.parts[0]}/.ignore"] = IGNORE_COPIES
    for file, path in paths.items():
        # The copy is UTF-8, whatever the original was.
        coding = r"\A((?:.*\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+"
        text = re.sub(coding, r"\1utf-8", registry.sources[file])
        files[path] = text.removesuffix("\n") + COPY_FOOTER
    return files
