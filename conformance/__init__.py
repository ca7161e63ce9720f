"""Tests that follow from the declarations: ``opdsl test``, and the same checks for pytest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from ..dsl import model
from ..dsl.settings import Settings, SettingsError
from .check import Check
from .kinds import BACKENDS, choose_backends, kinds
from .library import Library

__all__ = ["Check", "checks", "find_check"]


def checks(
    *specs: str | os.PathLike[str],
    keyword: str | None = None,
    backends: Sequence[str] = (),
    thorough: bool = False,
) -> list[Check]:
    """Every check that ``opdsl test`` would run, to parametrize a test with.

    The specs default to those of ``[tool.opdsl]``, and the backends to all that are installed.
    """
    library, chosen = _library(specs, thorough), choose_backends(backends)
    return [check for op in library.operators(keyword) for check in _checks(library, op, chosen)]


def find_check(name: str, *specs: str | os.PathLike[str], standalone: bool = False) -> Check:
    """The check with this name, such as ``"soft_shrink-grad"`` or ``"soft_shrink-torch.vmap"``.

    ``standalone`` tests that form of the package, also where the settings do not ask for it.
    """
    # Being thorough meets whichever call failed.
    library = _library(specs, thorough=True, standalone=standalone)
    op = library.registry.ops.get(name.partition("-")[0])
    known = _checks(library, op, BACKENDS) if op else []
    for check in known:
        if str(check) == name:
            return check
    hint = f"its checks are {', '.join(map(str, known))}" if known else "no operator has that name"
    raise SettingsError(f"there is no check {name!r}; {hint}")


def _checks(library: Library, op: model.Operator, backends: Sequence[str]) -> list[Check]:
    return [Check(library, op, kind) for kind in kinds(backends) if kind.applies(op)]


def _library(
    specs: Sequence[str | os.PathLike[str]], thorough: bool, standalone: bool = False
) -> Library:
    settings = Settings.find([Path(spec) for spec in specs])
    return Library.load(
        settings.specs, settings.package, standalone or settings.standalone, thorough
    )
