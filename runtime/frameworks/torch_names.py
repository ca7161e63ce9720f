"""A call as text, since PyTorch's schemas cannot hold fields: ``mylib.scale(x, None, eps=inf)``.

The text means the same in another process, so an exported program can be saved and loaded.
"""

from __future__ import annotations

import ast
import functools
import itertools
import math
import sys
import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import OpError, ParamError
from ..fields import static_key
from ..operator import operator_of
from .call import Call, Framework, map_leaves


class _Size:
    def __repr__(self) -> str:
        return "size"


# Takes the place of a symbolic size in a field. The size itself is passed beside the text.
SIZE = _Size()
_NAMES = {"inf": math.inf, "nan": math.nan, "Ellipsis": ..., "size": SIZE}
_CONSTRUCTORS: dict[str, Any] = {"dtype": np.dtype, "slice": slice}


@dataclass(frozen=True)
class Named:
    """`present` tells, for each operand, whether it is given."""

    text: str
    call: Call
    present: tuple[bool, ...]


_live: weakref.WeakValueDictionary[str, Named] = weakref.WeakValueDictionary()
_lock = threading.Lock()
_serials = itertools.count(1)


@functools.lru_cache(maxsize=1024)
def name(call: Call, present: tuple[bool, ...]) -> Named:
    op = call.op
    package = op.function.__module__.rpartition(".")[0] if op.function else __package__
    arguments = [op.input_at(i) if given else "None" for i, given in enumerate(present)]
    arguments += [f"{key}={_write(value)}" for key, value in call.fields.items()]
    text = f"{package}.{op.name}({', '.join(arguments)})"
    with _lock:
        # The same text can stand for an object that it cannot spell, or for another kernel.
        if "<" in text or _live.get(text, None) not in (None, Named(text, call, present)):
            text += f" #{next(_serials)}"
        return _live.setdefault(text, Named(text, call, present))


def look_up(text: str, framework: Framework) -> Named:
    return _live.get(text) or _parse(text, framework)


def _write(value: Any) -> str:
    with suppress(SyntaxError, ValueError, KeyError):
        if static_key(_read(ast.parse(repr(value), mode="eval").body)) == static_key(value):
            return repr(value)
    return f"<{type(value).__name__}>"


def _read(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word):
            return _NAMES[word]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return -math.inf
        case ast.Tuple(elts=items):
            return tuple(map(_read, items))
        case ast.Call(func=ast.Name(id="dtype"), args=[ast.Name(id="bfloat16")]):
            return np.dtype("bfloat16")
        case ast.Call(func=ast.Name(id=word), args=items):
            return _CONSTRUCTORS[word](*map(_read, items))
    return ast.literal_eval(node)


def _parse(text: str, framework: Framework) -> Named:
    try:
        node = ast.parse(text, mode="eval").body
        if not isinstance(node, ast.Call):
            raise ValueError
        fields = {str(keyword.arg): _read(keyword.value) for keyword in node.keywords}
    except (SyntaxError, ValueError, KeyError):
        raise OpError(text, "is not a call that this process can read") from None
    package, _, function = ast.unparse(node.func).rpartition(".")
    op = operator_of(getattr(sys.modules.get(package), function, None))
    if op is None:
        raise OpError(function, f"is not an operator of an imported package; import {package}")
    present = tuple(isinstance(argument, ast.Name) for argument in node.args)
    if not op.variadic and len(present) != len(op.inputs):
        raise ParamError(op.name, f"{text} must list the inputs {', '.join(op.inputs)}")
    if missing := [field.name for field in op.fields if field.name not in fields]:
        raise ParamError(op.name, f"{text} lacks the fields {', '.join(missing)}")
    for field in op.fields:
        field.convert(op.name, map_leaves(lambda v: 1 if v is SIZE else v, fields[field.name]))
    return Named(text, Call(framework, op, fields), present)
