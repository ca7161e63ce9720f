"""A whole build: load the specs, generate every output, and put it in place or leave it alone."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from . import registry_json, writer
from .diagnostics import Diagnostic, Problem
from .emit.package import package_files
from .emit.standalone import COPY
from .loader import Loaded, load
from .model import Location
from .native_build import compile_kernels
from .settings import BUILTIN_PACKAGE, Settings

# OUT may hold specs, and the usual manifest would make the search for them skip it.
_OUT_MANIFEST = ".opdsl-out"

_temporary_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class Built:
    """`changed` are the files, outside the site, that were written or removed."""

    loaded: Loaded
    diagnostics: list[Diagnostic]
    ok: bool
    changed: tuple[Path, ...] = ()


def passes(diagnostics: Iterable[Diagnostic], *, strict: bool) -> bool:
    return not any(strict or each.severity == "error" for each in diagnostics)


def build(
    settings: Settings,
    *,
    check: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> Built:
    """Build, or with `check` only report how the package differs from what a build would write."""
    settings.check_folders()
    loaded = load(settings.specs, package=settings.package, progress=progress)
    diagnostics = list(loaded.diagnostics)
    changed: list[Path] = []
    if loaded.registry is not None and passes(diagnostics, strict=settings.strict):
        files = package_files(loaded.registry, progress, standalone=settings.standalone)
        data = {"registry.json": registry_json.dumps(loaded.registry)}
        if settings.package == BUILTIN_PACKAGE:
            files |= data
        try:
            if check:
                diagnostics += _staleness(writer.Update(settings.package_dir, files))
            else:
                with writer.locked(settings.out, settings.package_dir):
                    changed = _write(loaded, settings, files, data, diagnostics, progress)
        except OSError as error:
            diagnostics.append(_write_failure(error, settings))
    elif loaded.registry is not None and settings.docs:  # stopped by a warning, so give the rest
        from .site.check import check_doc_text

        diagnostics += check_doc_text(loaded.registry, settings.package, settings.releases)
    return Built(loaded, diagnostics, passes(diagnostics, strict=settings.strict), tuple(changed))


@contextlib.contextmanager
def temporary_package(
    loaded: Loaded, package: str, *, standalone: bool = False, shared: Iterable[ModuleType] = ()
) -> Iterator[ModuleType]:
    """The package, imported from a temporary folder under a name that hides no real one.

    A standalone one uses the `shared` modules of opdsl in place of its own copies of them.
    """
    assert loaded.registry is not None
    name = f"_{package.replace('.', '_')}_{next(_temporary_numbers)}"
    with tempfile.TemporaryDirectory(prefix="opdsl-") as folder:
        writer.write_tree(Path(folder), package_files(loaded.registry, standalone=standalone))
        spec = importlib.util.spec_from_file_location(name, Path(folder, "__init__.py"))
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        for each in shared:
            sys.modules[f"{name}.{COPY}{each.__name__.removeprefix('opdsl')}"] = each
        try:
            spec.loader.exec_module(module)
            yield module
        finally:
            for key in [key for key in list(sys.modules) if key.partition(".")[0] == name]:
                del sys.modules[key]


def _write(
    loaded: Loaded,
    settings: Settings,
    files: dict[str, str | bytes],
    data: dict[str, str],
    diagnostics: list[Diagnostic],
    progress: Callable[[str, int, int], None] | None,
) -> list[Path]:
    """Compile, stage the package and build the site. Commit only if all of that worked."""
    assert loaded.registry is not None
    compiled = compile_kernels(loaded.registry)
    diagnostics += compiled.diagnostics
    if not passes(diagnostics, strict=settings.strict):
        return []
    updates = (
        writer.Update(settings.package_dir, files),
        writer.Update(settings.out, data, manifest=_OUT_MANIFEST),
    )
    with updates[0].staged(), updates[1].staged():
        if settings.docs:
            from .site.build import build_site

            diagnostics += build_site(loaded, settings, progress=progress)
        if not passes(diagnostics, strict=settings.strict):
            return []
        changed = compiled.install(settings.package_dir)
        for update in updates:
            update.commit()
        compiled.remove_others(settings.package_dir)
    return changed + [x.folder / name for x in updates for name in (*x.changed, *x.stale)]


def _staleness(update: writer.Update) -> Iterator[Diagnostic]:
    for name in sorted([*update.changed, *update.stale]):
        path = update.folder / name
        if name in update.stale:
            state = "no spec generates it any more"
        else:
            state = "it is out of date" if path.exists() else "it is missing"
        help = "run the same command without --check"
        yield Diagnostic(Problem.STALE, f"the package is stale: {state}", _at(path), help)


def _write_failure(error: OSError, settings: Settings) -> Diagnostic:
    place = _at(error.filename2 or error.filename or settings.out)
    if isinstance(error, writer.ForeignFileError):
        help = "move it away, or choose another folder with --out or --package-dir"
        return Diagnostic(Problem.FOREIGN_FILE, str(error.strerror), place, help)
    help = "check the folder's permissions and free space, then build again"
    return Diagnostic(Problem.CANNOT_WRITE, f"cannot write: {error.strerror or error}", place, help)


def _at(path: Path | str) -> Location:
    return Location(str(path), 1, 1)
