"""Names and values as text that PyTorch's schemas can hold, and that another process can read."""

from __future__ import annotations

import ast
import functools
import itertools
import keyword
import math
import re
import uuid
import weakref
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ...common.locks import fork_safe_lock
from ..core.fields import field_key, static_key
from ..core.primitive import Primitive
from ..errors import ParamError

# What a name cannot hold, and each underscore that could be taken for part of a dot or an escape.
_ESCAPED = re.compile(r"[^\w.]|_(?=(x[0-9a-f]+)?[\W_])", re.ASCII)

# Starts a value's text. A string that does not start with it stands for itself.
PREFIX = "py:"
# Keeps what only this process can read from meaning something else in another.
PROCESS = uuid.uuid4().hex[:12]


def package_of(op: Primitive) -> str:
    """A utility operator has no generated function, and belongs to the runtime."""
    return (op.function.__module__ if op.function else __name__).rpartition(".")[0]


def spelt(name: str, reserved: Collection[str] = ()) -> str:
    """An identifier that PyTorch takes. No two names get the same one."""
    text = _ESCAPED.sub(lambda match: f"_x{ord(match[0]):x}_", name).replace(".", "__")
    if text in reserved or keyword.iskeyword(text) or not _parses(text):
        return f"{text}_x0_"
    return text


def _parses(word: str) -> bool:
    try:
        torch.parse_schema(f"{word}::{word}(int {word}) -> ()")
    except (RuntimeError, IndexError):
        return False
    return True


class _Mark:
    def __init__(self, word: str) -> None:
        self._word = word

    def __repr__(self) -> str:
        return self._word


# Takes the place of a symbolic size in a field. The size itself is passed beside the text.
SIZE = _Mark("size")
# The value of a declared field that a body in the dialect does not pass on.
ABSENT = _Mark("absent")
_NAMES = {"inf": math.inf, "nan": math.nan, "Ellipsis": ..., "size": SIZE, "absent": ABSENT}
_CONSTRUCTORS: dict[str, Any] = {"dtype": np.dtype, "slice": slice}


@dataclass(frozen=True)
class _Written:
    text: str
    key: Hashable
    value: Any = field(compare=False)


_live: weakref.WeakValueDictionary[str, _Written] = weakref.WeakValueDictionary()
_kept: dict[str, _Written] = {}
_lock = fork_safe_lock()
_serials = itertools.count(1)


def write(value: Any) -> str:
    """Text from which `read` gives this very value, or in another process an equal one."""
    if type(value) is str and value.isprintable() and not value.startswith(PREFIX):
        return value
    return _with_text(_Written("", _key(value), value)).text


def _key(value: Any) -> Hashable:
    return (tuple, *map(_key, value)) if type(value) is tuple else field_key(value)


@functools.lru_cache(maxsize=1024)
def _with_text(written: _Written) -> _Written:
    text = PREFIX + _literal(written.value)
    with _lock:
        # Two lists may be equal, and two objects of one class have the same text.
        if _live.get(text) not in (None, replace(written, text=text)):
            text += f" #{next(_serials)}"
        return _live.setdefault(text, replace(written, text=text))


def _literal(value: Any) -> str:
    with suppress(SyntaxError, ValueError, KeyError, TypeError):
        if static_key(evaluate(ast.parse(repr(value), mode="eval").body)) == static_key(value):
            return repr(value)
    return f"<{type(value).__name__} {PROCESS}-{next(_serials)}>"


def keep(arguments: Iterable[Any]) -> None:
    """Hold on to the values behind these texts, since a traced graph may run at any later time."""
    _kept.update({x: found for x in arguments if type(x) is str and (found := _live.get(x))})


def read(owner: str, text: str) -> Any:
    if not text.startswith(PREFIX):
        return text
    if found := _live.get(text):
        return found.value
    try:
        return evaluate(ast.parse(text.removeprefix(PREFIX), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, TypeError):
        raise ParamError(owner, f"{text} is not a value that this process can read") from None


def evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Name(id=word):
            return _NAMES[word]
        case ast.UnaryOp(op=ast.USub(), operand=ast.Name(id="inf")):
            return -math.inf
        case ast.Tuple(elts=items):
            return tuple(map(evaluate, items))
        case ast.Call(func=ast.Name(id="dtype"), args=[ast.Name(id="bfloat16")]):
            return np.dtype("bfloat16")
        case ast.Call(func=ast.Name(id=word), args=items):
            return _CONSTRUCTORS[word](*map(evaluate, items))
    return ast.literal_eval(node)
