"""What a generated package calls besides its operators: its lazy top level, and two helpers."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..common import builds
from .core.operator import variadic_members as spread
from .errors import OpError

__all__ = ["lazy_exports", "spread", "unpack"]

# The forms of generated code that this runtime can serve.
SUPPORTED_FORMATS = (1, 2)


def lazy_exports(
    package: str, *, format_version: int, modules: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. A module is imported when a name in it is used.

    A module with no "_" at its start is a public submodule, and is itself an attribute.
    From format 2, the package's `__digests__` has the digest of every other file of its build.
    """
    if format_version not in SUPPORTED_FORMATS:
        raise ImportError(
            f"{package} holds generated code of format {format_version}, which this version of "
            "opdsl cannot run: upgrade opdsl, or run `opdsl build` again"
        )
    namespace = vars(importlib.import_module(package))
    namespace["__runtime__"] = sys.modules[__package__]
    # An archive cannot be built into, and a frozen program has no sources to check.
    top = Path(namespace.get("__file__") or "").absolute()
    if top.suffix == ".py" and top.is_file():
        digests = namespace.get("__digests__") or builds.present_digests(
            top.parent, [*modules, "params"]
        )
        namespace["__build__"] = builds.hold(package, top.parent, digests)
    homes = {name: module for module, names in modules.items() for name in names}
    submodules = [*(module for module in modules if not module.startswith("_")), "params"]

    def get(name: str) -> Any:
        if name in submodules:
            return importlib.import_module(f".{name}", package)
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f".{homes[name]}", package)
        namespace.update({each: getattr(module, each) for each in modules[homes[name]]})
        return namespace[name]

    def names() -> list[str]:
        return [*(name for name in namespace if name.startswith("__")), *homes, *submodules]

    return get, names


def unpack(operator: str, output: Any, count: int | None) -> tuple[Any, ...]:
    """The results in the `output` of a raw body that declares `count` of them, or any number."""
    if not isinstance(output, list | tuple) or count not in (None, len(output)):
        got = len(output) if isinstance(output, list | tuple) else f"one {type(output).__name__}"
        raise OpError(operator, f"its body must give {count or 'a list of'} results, got {got}")
    return tuple(np.asarray(item) if isinstance(item, np.generic) else item for item in output)
