"""How a generated package reaches the kernels and rules in the specs that it carries."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from . import evaluate


class CarriedSpec:
    """The spec at `path` from a generated module's folder, evaluated when first needed."""

    def __init__(self, module_name: str, module_file: str, path: str) -> None:
        folder, _, self._file = path.partition("/")
        self._root = Path(os.path.abspath(module_file)).with_name(folder)
        self._prefix = f"{module_name.rpartition('.')[0]}.{folder}"

    def loader(self, operator: str, role: str) -> Callable[[], Callable[..., Any]]:
        """A function that gives the callable that `operator` declares in `role`."""
        return partial(self._find, operator, role)

    def importer(self, target: str) -> Callable[[], Callable[..., Any]]:
        """A function that imports "module:function"."""
        return partial(
            evaluate.imported, self._root, self._file, target, module_prefix=self._prefix
        )

    @cached_property
    def _callables(self) -> dict[tuple[str, str], Callable[..., Any]]:
        return evaluate.callables(self._root, self._file, module_prefix=self._prefix)

    def _find(self, operator: str, role: str) -> Callable[..., Any]:
        if (operator, role) not in self._callables:
            raise ImportError(
                f"{operator}: {self._root / self._file} no longer declares its {role}. A spec must "
                "declare the same each time it runs; after a new build, restart Python."
            )
        return self._callables[operator, role]
