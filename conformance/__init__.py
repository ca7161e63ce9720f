"""Tests that follow from the declarations: ``opdsl test``, and the same checks for pytest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ..dsl.settings import Settings, SettingsError
from .kinds import BACKENDS
from .library import Check, Library, choose_backends

__all__ = ["Check", "checks", "find_check"]


def checks(
    *specs: str | os.PathLike[str], keyword: str | None = None, backends: Sequence[str] = ()
) -> list[Check]:
    """Every check that ``opdsl test`` would run, to parametrize a test with.

    The specs default to those of ``[tool.opdsl]``, and the backends to all that are installed.
    """
    library, chosen = _library(specs), choose_backends(backends)
    return [check for name in library.operators(keyword) for check in library.checks(name, chosen)]


def find_check(name: str, *specs: str | os.PathLike[str]) -> Check:
    """The check with this name, such as ``"soft_shrink-grad"`` or ``"soft_shrink-torch.vmap"``."""
    library, operator = _library(specs), name.partition("-")[0]
    known = library.checks(operator, BACKENDS) if operator in library.registry.ops else []
    for check in known:
        if str(check) == name:
            return check
    hint = f"its checks are {', '.join(map(str, known))}" if known else "no operator has that name"
    raise SettingsError(f"there is no check {name!r}; {hint}")


def _library(specs: Sequence[str | os.PathLike[str]]) -> Library:
    settings = Settings.find([Path(spec) for spec in specs])
    return Library.load(settings.specs, settings.package)
