"""``torch.ops.opdsl.call``, which takes a call as text: ``mylib.scale(x, None, eps=inf)``.

Programs that were saved before operators had names of their own hold it. It only forwards.
"""

from __future__ import annotations

import ast
import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import torch

from ...common.root import other_runtime, own
from ..core.backends import backends, types_of
from ..core.call import resolve_cast
from ..core.operator import Operator, operator_of
from ..errors import OpError, ParamError
from .framework import map_fields
from .torch_caches import announce
from .torch_named import named_op
from .torch_names import SIZE, evaluate
from .torch_schema import completed

_SCHEMA = "(Tensor[] operands, str call, SymInt[]? sizes=None) -> Tensor[]"


def _forward(
    tensors: Sequence[torch.Tensor], text: str, sizes: Sequence[Any] | None = None
) -> list[torch.Tensor]:
    name, present, written = _parsed(text)
    if other := other_runtime(_package(name)):
        forward = importlib.import_module(".frameworks.torch_op", other.__name__)._forward
        return list(forward(tensors, text, sizes))
    op, given, values = _operator(name), iter(tensors), iter(sizes or ())
    unknown = written.keys() - {field.name for field in op.fields}
    if unknown:
        raise ParamError(op.name, f"has no field {min(unknown)}")
    fields = map_fields(lambda value: next(values) if value is SIZE else value, written)
    operands, fields = completed(op, [next(given, None) if x else None for x in present], fields)
    extra = len(operands) - len(op.inputs)
    if sum(present) != len(tensors) or (extra < -1 if op.variadic else extra):
        raise ParamError(op.name, f"{text} must list the inputs {', '.join(op.inputs)}")
    if torch.compiler.is_compiling():
        announce()
    call = resolve_cast(op, types_of(operands), fields, backend=backends[torch.Tensor])
    return named_op(op).apply(call, operands)


@functools.lru_cache(maxsize=1024)
def _parsed(text: str) -> tuple[str, list[bool], dict[str, Any]]:
    """The operator's full name, whether each operand is given, and the fields."""
    try:
        node = ast.parse(text, mode="eval").body
        if not isinstance(node, ast.Call):
            raise ValueError
        fields = {str(keyword.arg): evaluate(keyword.value) for keyword in node.keywords}
    except (SyntaxError, ValueError, KeyError):
        raise OpError(text, "is not a call that this process can read") from None
    return ast.unparse(node.func), [isinstance(x, ast.Name) for x in node.args], fields


def _package(name: str) -> object:
    package = own(name.rpartition(".")[0])
    parent, _, submodule = package.rpartition(".")  # A package imports those at their first use.
    return sys.modules.get(package) or getattr(sys.modules.get(parent), submodule, None)


def _operator(name: str) -> Operator:
    package, _, function = name.rpartition(".")
    op = operator_of(getattr(_package(name), function, None))
    if op is None:
        raise OpError(function, f"is not an operator of an imported package; import {package}")
    return op


_library = torch.library.Library("opdsl", "FRAGMENT")
if not hasattr(torch.ops.opdsl, "call"):  # Else another copy of the runtime forwards to this one.
    _tags = [torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe]
    for _name in ("call", "call_with_effect"):
        _library.define(_name + _SCHEMA, tags=_tags)
        for _key in ("CompositeImplicitAutograd", "FuncTorchBatched"):
            _library.impl(_name, _forward, _key)
    torch.fx.node.has_side_effect(torch.ops.opdsl.call_with_effect.default)
