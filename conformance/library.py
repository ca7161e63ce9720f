"""A set of specs under test: its package, and the calls to try each operator with."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ..dsl import evaluate, model, writer
from ..dsl.build import temporary_package
from ..dsl.diagnostics import suggest
from ..dsl.emit.data import data_copies
from ..dsl.emit.package import package_files
from ..dsl.loader import Loaded, load
from ..dsl.settings import BUILTIN_PACKAGE, SettingsError
from ..runtime import errors
from .subject import Subject
from .survey import Samples, Survey, survey
from .utility import UTILITY_SAMPLES
from .verdicts import Failure, Skip, explain, missing_module


class Library:
    """The specs' package is built in a temporary folder when a check first needs it."""

    def __init__(
        self, loaded: Loaded, package: str, standalone: bool = False, thorough: bool = False
    ) -> None:
        if loaded.registry is None:
            raise Failure("\n\n".join(map(loaded.render, loaded.diagnostics)))
        self.loaded = loaded
        self.registry: model.Registry = loaded.registry
        self.name = package
        self.standalone = standalone
        self.thorough = thorough
        self._cleanup = contextlib.ExitStack()
        self._subjects: dict[str, Subject] = {}
        self._surveys: dict[str, Survey | Skip] = {}
        self._callables: dict[str, dict[tuple[str, str], Callable[..., Any]]] = {}
        atexit.register(self.close)

    @classmethod
    def load(
        cls, specs: Sequence[Path], package: str, standalone: bool = False, thorough: bool = False
    ) -> Library:
        return cls(load(specs, package=package), package, standalone, thorough)

    @property
    def reopener(self) -> Callable[[], Library]:
        """A function that pickles, and reads the same specs in another process."""
        choices = self.name, self.standalone, self.thorough
        return functools.partial(Library.load, self.loaded.specs, *choices)

    def unpack(self, folder: str) -> None:
        """Write its files below `folder` now, for a process that may not live to remove them."""
        before, tempfile.tempdir = tempfile.tempdir, folder
        try:
            with contextlib.suppress(Exception):  # each check then reports it
                _ = self._package, self._shipped, self._copies
        finally:
            tempfile.tempdir = before

    def close(self) -> None:
        atexit.unregister(self.close)
        self._cleanup.close()

    def operators(self, keyword: str | None) -> list[model.Operator]:
        ops = [
            self.registry.ops[name] for group in self.registry.groups for name in group.operators
        ]
        part = (keyword or "").lower()
        chosen = [op for op in ops if part in op.name.lower() or part in op.declared_name.lower()]
        if keyword and not chosen:
            hint = suggest(keyword, self.registry.ops, "`opdsl list` names them all")
            raise SettingsError(f"no operator's name holds {keyword!r}; {hint}")
        if not chosen:
            raise SettingsError("the specs declare no operator to test")
        return chosen

    def subject(self, op: model.Operator) -> Subject:
        if op.name not in self._subjects:
            self._subjects[op.name] = Subject(
                op,
                self.registry,
                self._shipped,
                self._package,
                functools.partial(self._reference, op),
                self.thorough,
            )
        return self._subjects[op.name]

    def survey(self, op: model.Operator) -> Survey:
        if op.name not in self._surveys:
            try:
                self._surveys[op.name] = survey(self.subject(op), self._samples(op))
            except Skip as skip:
                self._surveys[op.name] = skip
        if isinstance(found := self._surveys[op.name], Skip):
            raise found
        return found

    @functools.cached_property
    def _package(self) -> ModuleType:
        # The runtime acts on the traits of its own operators only, and not on those of a copy.
        if self.name == BUILTIN_PACKAGE and _is_installed(self.registry):
            return importlib.import_module(BUILTIN_PACKAGE)
        return self._cleanup.enter_context(temporary_package(self.loaded, self.name))

    @functools.cached_property
    def _shipped(self) -> ModuleType:
        """The form that users get. Checks tell errors apart by class, so it shares those."""
        if not self.standalone:
            return self._package
        package = temporary_package(self.loaded, self.name, standalone=True, shared=[errors])
        return self._cleanup.enter_context(package)

    @functools.cached_property
    def _copies(self) -> Path:
        """The specs in UTF-8. A package carries only those that its functions need."""
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="opdsl-")))
        sources = self.registry.sources
        data = data_copies(self.registry, {file: file for file in sources})
        writer.write_tree(folder, {**sources, **data})
        return folder

    def _samples(self, op: model.Operator) -> Samples | None:
        if op.samples is None:
            return UTILITY_SAMPLES.get(op.name) if self.subject(op).utility else None
        return self._find(op.samples)

    def _reference(self, op: model.Operator) -> Callable[..., Any]:
        assert op.reference is not None
        try:
            return self._find(op.reference)
        except ModuleNotFoundError as error:
            raise missing_module(error) from None
        except Exception as error:
            raise Failure(f"its reference cannot be imported: {explain(error)}") from error

    def _find(self, function: model.SpecCallable | model.ImportedCallable) -> Callable[..., Any]:
        file, prefix = function.file, f"{self._package.__name__}._samples"
        if isinstance(function, model.ImportedCallable):
            return evaluate.imported(self._copies, file, function.target, module_prefix=prefix)
        if file not in self._callables:
            self._callables[file] = evaluate.callables(self._copies, file, module_prefix=prefix)
        return self._callables[file][function.operator, function.role]


def _is_installed(registry: model.Registry) -> bool:
    """Whether `opdsl.ops` is what building these specs would give."""
    folder = Path(__file__).parents[1] / "ops"
    return all(
        (folder / name).is_file()
        and (folder / name).read_bytes() == (text.encode() if isinstance(text, str) else text)
        for name, text in package_files(registry).items()
    )
