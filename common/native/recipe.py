"""How to compile a native folder. The build writes the recipe, and the toolchain follows it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

RECIPE = "recipe.json"
CPP_SUFFIXES = (".cc", ".cpp", ".cxx")


class Unit(NamedTuple):
    """A translation unit. `source` is the author's file that `file` includes, or `file` itself."""

    file: str
    source: str
    flags: Sequence[str] = ()

    @property
    def is_cpp(self) -> bool:
        return self.file.endswith(CPP_SUFFIXES)


class Recipe(NamedTuple):
    """Paths are from the folder. `files` has each one's digest, so the recipe's own covers all."""

    units: Sequence[Unit]
    link: Sequence[str]
    files: Mapping[str, str]

    def dumps(self) -> str:
        data = self._asdict() | {"units": [unit._asdict() for unit in self.units]}
        return json.dumps(data, indent=2) + "\n"

    @staticmethod
    def loads(text: bytes) -> Recipe:
        data = json.loads(text)
        return Recipe([Unit(**unit) for unit in data["units"]], data["link"], data["files"])
