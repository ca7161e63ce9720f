"""A package's native folder: the author's sources, the driver, the glue and the recipe."""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ...common import native
from ...common.files import digest, with_lf
from ...common.native.compiler import BINARIES
from ...common.native.recipe import RECIPE, Recipe, Unit
from ..checks.native_flags import INCLUDING
from ..model import Registry
from ..native_sources import without_comments
from .glue import Glued, glued, loops_file, tables_file
from .scope import Scope
from .source import IGNORE_COPIES

_DRIVER = Path(native.__file__).with_name("c")
_TABLES = "glue/operators.c"


@dataclass(frozen=True, slots=True)
class NativeFolder:
    """`files` are by their paths in the folder. `digest` covers all that is compiled."""

    name: str
    files: dict[str, bytes]
    digest: str
    kernels: list[Glued]

    def in_package(self) -> dict[str, bytes]:
        return {f"{self.name}/{name}": data for name, data in self.files.items()}


def copy_of(source: str, registry: Registry) -> str:
    """Where the folder has an author's file or folder."""
    return posixpath.normpath(f"src/{registry.native_depth}/{source}")


def native_folder(registry: Registry) -> NativeFolder | None:
    if not registry.native_sources:
        return None
    kernels = glued(registry.ops.values())
    driver = sorted(path for path in _DRIVER.iterdir() if path.suffix in (".c", ".h"))
    files = {f"driver/{path.name}": with_lf(path.read_bytes()) for path in driver}
    units = [Unit(name, name) for name in (*files, _TABLES) if name.endswith(".c")]
    files[_TABLES] = tables_file(kernels).encode()
    files |= {copy_of(name, registry): data for name, data in registry.native_sources.items()}

    code = "\n".join(map(without_comments, registry.native_sources.values()))
    defined = set(re.findall(r"#\s*define\s+(\w+)", code))
    interface = without_comments(files["driver/opdsl.h"])
    sources = {name: each.function.flags for each in kernels for name in each.function.sources}
    stems = Scope(["operators"])
    for source, given in sorted(sources.items()):
        copy = file = copy_of(source, registry)
        flags = [_carried(flag, registry) for flag in given]
        if own := [each for each in kernels if each.function.sources[0] == source]:
            path = PurePosixPath(source)
            stem = stems.fresh(re.sub(r"[^a-z0-9]", "_", path.stem.lower()))
            file = f"glue/{stem}{path.suffix}"
            macros = defined | {x[2:].partition("=")[0] for x in flags if x.startswith("-D")}
            files[file] = loops_file(copy, own, macros, interface).encode()
        units.append(Unit(file, copy, flags))

    links = dict.fromkeys(
        (*each.function.link_flags, *(f"-l{name}" for name in each.function.libraries))
        for each in kernels
    )
    digests = {name: digest(data) for name, data in sorted(files.items())}
    files[RECIPE] = Recipe(units, [x for each in links for x in each], digests).dumps().encode()
    files[".gitignore"] = f"# Compiled on each machine.\n/{BINARIES}\n".encode()
    files[".ignore"] = IGNORE_COPIES.encode()
    functions = Scope(name for op in registry.ops.values() for name in op.function_names)
    return NativeFolder(functions.fresh("_native"), files, digest(files[RECIPE]), kernels)


def _carried(flag: str, registry: Registry) -> str:
    match = INCLUDING.fullmatch(flag)
    return match[1] + copy_of(match[2], registry) if match else flag
