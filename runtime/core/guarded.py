"""Calling a NumPy kernel on read-only operands.

The call is written out for each number of operands and set of keywords, since a loop over them
costs more than most kernels do on small arrays.
"""

from __future__ import annotations

import functools
import keyword
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

import numpy as np

from .ndarrays import read_only, xp
from .ownership import ALONE, has_shared_memory
from .shapes import ArrayType
from .writable import on_copies

# Whatever shares the memory of a read-only operand is read-only too, so a writable result does not.
_TEMPLATE = """
def bind(name, kernel, expected, settle, repeatable):
    shape, dtype = expected or (None, None)
    run = kernel
    def compute({values}{operands}):
        nonlocal run
        {views}
        try:
            result = run({arguments})
        except Exception as error:
            retry = on_copies(name, kernel, error, repeatable)
            result = retry({arguments})
            run = retry
        usual = type(result) is ndarray and result.shape == shape and result.dtype == dtype
        if usual and {needs_no_count} and result.flags.writeable:
            return result
        box = [result]
        del result
        # `is_held`, written out
        if usual and getrefcount(box[0]) + getweakrefcount(box[0]) == ALONE:
            flags = box[0].flags
            if flags.writeable and (flags.owndata or not has_shared_memory(box[0])):
                return box[0]
            del flags
        return settle(box, ({operands}))
    return compute
"""
_MOST_WRITTEN_OUT = 8


def guarded(
    name: str,
    kernel: Callable[..., Any],
    keywords: tuple[str, ...],
    operands: Sequence[ArrayType | None],
    *,
    portable: bool,
    repeatable: bool,
    stock: bool,
    first_is_viewed: bool,
    expected: ArrayType | None,
    settle: Callable[[list[Any], Sequence[Any]], Any],
) -> Callable[..., Any]:
    """A function of the keywords' values and the operands, which gives the kernel's result.

    One that is not new, or not as `expected`, goes to `settle` in a list, with the operands.
    `repeatable` says whether the kernel may be run again after it has failed. A `stock` kernel
    is one of our own, which keeps no result unless it means to.
    """
    present = tuple(operand is not None for operand in operands[: _MOST_WRITTEN_OUT + 1])
    bind = _binder(present, keywords, portable, first_is_viewed, stock)
    return bind(name, kernel, expected, settle, repeatable)


@functools.lru_cache(maxsize=1024)
def _binder(
    present: tuple[bool, ...],
    keywords: tuple[str, ...],
    portable: bool,
    first_is_viewed: bool,
    stock: bool,
) -> Callable[..., Callable[..., Any]]:
    operands = [f"a{i}" for i in range(len(present))][:_MOST_WRITTEN_OUT]
    arguments = [f"v{i}" if present[i] else "None" for i in range(len(operands))]
    views = [
        f"v{i} = a{i}.view()" + ("" if first_is_viewed and i == 0 else f"; v{i}.setflags(False)")
        for i in range(len(operands))
        if present[i]
    ]
    if len(present) > _MOST_WRITTEN_OUT:
        operands.append("*others")
        arguments.append("*[a if a is None else read_only(a) for a in others]")
    for i, word in enumerate(keywords):
        plain = word.isascii() and word.isidentifier() and not keyword.iskeyword(word)
        arguments.append(f"{word}=k{i}" if plain else f"**{{{word!r}: k{i}}}")
    text = _TEMPLATE.format(
        values="".join(f"k{i}, " for i in range(len(keywords))),
        operands="".join(f"{operand}, " for operand in operands),
        views="; ".join(views),
        needs_no_count="True"
        if stock
        else "result.base is v0.base"
        if first_is_viewed
        else "False",
        arguments=", ".join([*arguments, "xp=xp"] if portable else arguments),
    )
    used = np.ndarray, getrefcount, getweakrefcount, has_shared_memory, on_copies, read_only
    scope: dict[str, Any] = {each.__name__: each for each in used}
    scope |= {"ALONE": ALONE, "xp": xp, "__package__": __package__}
    exec(compile(text, "<kernel call>", "exec"), scope)
    return scope["bind"]  # type: ignore[no-any-return]
