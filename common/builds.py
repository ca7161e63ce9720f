"""Holds an imported package to the build that its ``__init__.py`` came from.

A package reads its other files when it first needs them. By then a later build may have replaced
them, or a killed one may have left only some of its own.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

from .files import MANIFEST, digest, from_disk, listed, on_disk

# By the package's name. Its modules keep a build alive.
_builds: weakref.WeakValueDictionary[str, Build] = weakref.WeakValueDictionary()


class MixedBuildError(RuntimeError):
    """Not an ImportError, which a spec that tries to import a helper would swallow."""


class Build:
    """`digests` has the files of one build, by POSIX path from `folder`."""

    def __init__(self, package: str, folder: Path, digests: Mapping[str, str]) -> None:
        self.package = package
        self.folder = folder
        self.digests = digests

    def read(self, name: str) -> bytes:
        """A listed file, provided that it is still this build's."""
        path = self.folder / on_disk(name)
        try:
            data = path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            data = None
        if data is None or digest(data) != self.digests[name]:
            raise MixedBuildError(
                f"{name} in {self.folder} is not from the build of {self.package} that was "
                "imported. After a new build, restart Python. If a build was interrupted or the "
                "file was edited, run `opdsl build` again."
            )
        return data

    def file_of(self, module: str) -> str | None:
        path = module.removeprefix(f"{self.package}.").replace(".", "/")
        return next((x for x in (f"{path}/__init__.py", f"{path}.py") if x in self.digests), None)


def build_of(package: str) -> Build | None:
    return _builds.get(package)


def hold(package: str, folder: Path, digests: Mapping[str, str]) -> Build:
    """From now on, import only these files as the package's listed modules. Keep the result."""
    old = _builds.get(package)
    if old is not None and any(map(old.file_of, _imported_from(package))):
        if old.digests != digests:
            raise ImportError(f"{package} holds modules of an earlier build; restart Python")
        return old
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    build = _builds[package] = Build(package, folder, digests)
    return build


def present_digests(folder: Path, modules: Iterable[str]) -> dict[str, str]:
    """For a package of format 1, which lists no digests: those of its files as they are now."""
    paths = [folder / on_disk(f"{module}.py") for module in modules]
    paths += folder.glob("_specs*/**/*.py")
    digests = {
        from_disk(path.relative_to(folder).as_posix()): digest(path.read_bytes())
        for path in paths
        if path.is_file()
    }
    if (folder / MANIFEST).is_file():
        versions = Counter(name for name, _ in listed((folder / MANIFEST).read_bytes()))
        # There is no telling which build these are from, so nothing matches them.
        digests |= {name: "" for name, count in versions.items() if count > 1}
    return digests


def _imported_from(package: str) -> list[str]:
    return [name for name in list(sys.modules) if name.startswith(f"{package}.")]


class _Finder:
    """Sees every way to a module: the top level, a formula's own import, and unpickling."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        package = name
        while package := package.rpartition(".")[0]:
            build = _builds.get(package)
            # Another package may have taken the name since.
            inside = build and any(
                Path(x).absolute().is_relative_to(build.folder) for x in path or ()
            )
            if build and inside and (file := build.file_of(name)):
                loader = _Loader(name, build, file)
                return spec_from_file_location(name, loader.path, loader=loader)
        return None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, build: Build, file: str) -> None:
        super().__init__(name, str(build.folder / on_disk(file)))
        self._build, self._file = build, file

    def get_code(self, fullname: str) -> CodeType | None:
        try:
            return super().get_code(fullname)
        finally:  # Checking first would leave a moment in which a build could replace the file.
            try:
                self._build.read(self._file)
            except MixedBuildError as error:
                raise ImportError(str(error), name=fullname, path=self.path) from None
