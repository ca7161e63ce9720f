"""Calls inside torch.compile. Importing this imports Dynamo, so only Dynamo does.

Dynamo puts `_run` in its graph untraced. The compiler runs it on fake tensors, and so traces
the same code as an eager call, with its checks and its gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from types import EllipsisType, NoneType
from typing import Any

import numpy as np
import torch

from ..core import fastpath
from ..core.foreign import symbolic_type
from ..core.operator import Operator
from ..core.seeds import is_generator
from ..core.state import changed
from .torch_tensors import from_numpy, in_forward_mode

_LITERALS = (NoneType, EllipsisType, int, float, complex, str, slice, torch.dtype, torch.device)
_CONTAINERS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict}

# A graph holds only tensors and literals. Any other argument is kept here, under its id.
_objects: dict[int, Any] = {}


def call(owner: Any, method: str, args: tuple[Any, ...]) -> Any:
    """Record a method's call in Dynamo's graph. Dynamo traces this function itself."""
    fields = args[len(args) - len(owner.fields) :] if isinstance(owner, Operator) else args
    if method == "call_with":
        fields = args[0].get("axis"), fields
    if _holds_numpy_scalar(fields):
        return _run_with_numpy_scalar(owner, method, args)
    if owner.random:
        keywords = args[0] if method == "call_with" else args[1]  # `replay` takes (args, kwargs)
        if is_generator(keywords.get("rng")):
            return _run_with_generator(owner, method, args)
    leaves: list[Any] = []
    arguments = _encode((owner, args), leaves)
    result = _run(method, arguments, _is_dual())
    # Dynamo holds NumPy's arrays as tensors, so those must be turned back.
    if any(isinstance(leaf, torch.Tensor) for leaf in leaves):
        return result
    return _map(lambda tensor: tensor.numpy(), result)


def _holds_numpy_scalar(value: Any) -> bool:
    if isinstance(value, dict):
        value = tuple(value.values())
    if isinstance(value, tuple | list):
        return any(map(_holds_numpy_scalar, value))
    return isinstance(value, np.ndarray) and value.ndim == 0  # which is how Dynamo sees one


@torch.compiler.disable(reason="a field is a NumPy scalar; give it as a Python number")  # type: ignore[untyped-decorator]
def _run_with_numpy_scalar(owner: Any, method: str, args: tuple[Any, ...]) -> Any:
    """Dynamo makes a tensor of it, whose value is not known until the graph has ended."""
    return getattr(owner, method)(*args)


@torch.compiler.disable(reason="a graph cannot draw from a generator; leave rng out")  # type: ignore[untyped-decorator]
def _run_with_generator(owner: Any, method: str, args: tuple[Any, ...]) -> Any:
    return getattr(owner, method)(*args)


def _encode(value: Any, leaves: list[Any]) -> tuple[str, Any]:
    if isinstance(value, tuple | list):
        kind = "list" if isinstance(value, list) else "tuple"
        return kind, tuple([_encode(item, leaves) for item in value])  # noqa: C409
    if isinstance(value, dict):
        return "dict", _encode(tuple(value.items()), leaves)[1]
    leaves.append(value)
    if isinstance(value, np.dtype):
        return "dtype", value.name
    if isinstance(value, (torch.Tensor, np.ndarray)) or type(value) in (bool, *_LITERALS):
        return "plain", value
    _keep(value)
    return "object", id(value)  # asking for the id makes Dynamo guard on it


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keep(value: Any) -> bool:
    _objects[id(value)] = value
    return True


def _decode(encoded: tuple[str, Any]) -> Any:
    kind, value = encoded
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](map(_decode, value))
    if kind == "dtype":
        return np.dtype(value)
    return _objects[value] if kind == "object" else value


def _fixed(value: Any, kept: Collection[str] = ("shape",)) -> Any:
    """Turn traced numbers into plain ones, since a raw body may test their type."""
    if isinstance(value, dict):
        return {key: item if key in kept else _fixed(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_fixed, value))
    kind = symbolic_type(value)
    return value if kind is None else kind(value)


def _map(function: Callable[[Any], Any], result: Any) -> Any:
    if isinstance(result, tuple | list):
        items = [_map(function, item) for item in result]
        return type(result)(*items) if hasattr(result, "_fields") else type(result)(items)
    return function(result) if isinstance(result, (torch.Tensor, np.ndarray)) else result


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run(method: str, arguments: tuple[str, Any], dual: bool) -> Any:
    return _run_unread(method, arguments, dual)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_dual() -> bool:
    return in_forward_mode()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run_unread(method: str, arguments: tuple[str, Any], dual: bool) -> Any:
    """Keep Dynamo from tracing this call after a graph break: it would re-enter it without end."""
    owner, args = _decode(arguments)
    if isinstance(owner, Operator):
        fastpath.later.setdefault(owner, None)
    if method.endswith("replay"):
        kept = ("shape", "rng") if owner.random else ("shape",)
        args = tuple(_fixed(each, kept) for each in args)
    with changed(in_dual_graph=dual):
        result = getattr(owner, method)(*args)
    return _map(lambda array: from_numpy(array) if type(array) is np.ndarray else array, result)
