"""Arrays nested in tuples, lists, dicts and records."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .structs import Struct


def children(tree: Any) -> dict[Any, Any] | None:
    """A container's items by index, key or attribute; None for a leaf."""
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return dict(enumerate(tree))
    if isinstance(tree, dict):
        return tree
    if isinstance(tree, SimpleNamespace | Struct):
        return vars(tree)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        fields = {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
        return fields | getattr(tree, "__dict__", {})  # with those of `__post_init__`
    return None


def mapped(tree: Any, function: Callable[[Any, str], Any], path: str = "") -> Any:
    """A copy with `function(leaf, path)` for each leaf."""
    items = children(tree)
    if items is None:
        return function(tree, path)
    new = {key: mapped(item, function, f"{path}[{key!r}]") for key, item in items.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))(new.values())
    rebuilt = copy.copy(tree)
    for key, item in new.items():
        if isinstance(rebuilt, dict):
            rebuilt[key] = item
        else:
            object.__setattr__(rebuilt, key, item)  # it may be frozen
    return rebuilt
