"""How a generated package reaches the kernels and rules in the specs that it carries."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from ..common.builds import Build, build_of
from ..common.locks import fork_safe_lock
from . import evaluate

_Callables: TypeAlias = dict[tuple[str, str], Callable[..., Any]]

# By build and file. A spec runs once, however many modules and threads need it.
_evaluated: WeakKeyDictionary[Build | ModuleType, dict[str, _Callables]] = WeakKeyDictionary()
_lock = fork_safe_lock()


class CarriedSpec:
    """The spec at `path` from a generated module's folder, evaluated when first needed."""

    def __init__(self, module_name: str, module_file: str, path: str) -> None:
        package = module_name.rpartition(".")[0]
        folder, _, self._file = path.partition("/")
        self._root = Path(os.path.abspath(module_file)).with_name(folder)
        self._prefix = f"{package}.{folder}"
        self._build = build_of(package)
        self._evaluated = _evaluated.setdefault(self._build or sys.modules[package], {})

    def loader(self, operator: str, role: str) -> Callable[[], Callable[..., Any]]:
        """A function that gives the callable that `operator` declares in `role`."""
        return partial(self._find, operator, role)

    def importer(self, target: str) -> Callable[[], Callable[..., Any]]:
        """A function that imports "module:function"."""
        return partial(self._import, target)

    def _find(self, operator: str, role: str) -> Callable[..., Any]:
        with _lock:
            if self._file not in self._evaluated:
                found = evaluate.callables(
                    self._root, self._file, module_prefix=self._prefix, build=self._build
                )
                self._evaluated[self._file] = found
        if (operator, role) not in self._evaluated[self._file]:
            raise ImportError(
                f"{operator}: {self._root / self._file} no longer declares its {role}. A spec must "
                "declare the same each time it runs."
            )
        return self._evaluated[self._file][operator, role]

    def _import(self, target: str) -> Callable[..., Any]:
        with _lock:
            return evaluate.imported(
                self._root, self._file, target, module_prefix=self._prefix, build=self._build
            )
