"""What a generated package calls besides its operators: its lazy top level, and two helpers."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .errors import OpError

# The forms of generated code that this runtime can serve.
SUPPORTED_FORMATS = (1,)


def lazy_exports(
    package: str, *, format_version: int, modules: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. A module is imported when a name in it is used."""
    if format_version not in SUPPORTED_FORMATS:
        raise ImportError(
            f"{package} holds generated code of format {format_version}, which this version of "
            "opdsl cannot run: upgrade opdsl, or run `opdsl build` again"
        )
    namespace = vars(importlib.import_module(package))
    homes = {name: module for module, names in modules.items() for name in names}

    def get(name: str) -> Any:
        if name == "params":
            return importlib.import_module(".params", package)
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f".{homes[name]}", package)
        namespace.update({each: getattr(module, each) for each in modules[homes[name]]})
        return namespace[name]

    def names() -> list[str]:
        return [*(name for name in namespace if name.startswith("__")), *homes, "params"]

    return get, names


def spread(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The members of a variadic input, which a caller may give as one list."""
    lone_list = len(values) == 1 and isinstance(values[0], list | tuple)
    return tuple(values[0]) if lone_list else values


def unpack(operator: str, output: Any, count: int | None) -> tuple[Any, ...]:
    """The results in the `output` of a raw body that declares `count` of them, or any number."""
    if not isinstance(output, list | tuple) or count not in (None, len(output)):
        got = len(output) if isinstance(output, list | tuple) else f"one {type(output).__name__}"
        raise OpError(operator, f"its body must give {count or 'a list of'} results, got {got}")
    return tuple(np.asarray(item) if isinstance(item, np.generic) else item for item in output)
