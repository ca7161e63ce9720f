"""Eager calls of built-in kernels, compiled whole as those of `jax.numpy` are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from ..core.backends import types_of
from ..core.call import Call, call_key, resolve_cast
from ..core.dtypes import is_inexact
from ..core.kernels import Memo
from ..core.shapes import is_static
from .framework import stays_in_framework

_compiled = Memo()


def compiled(
    call: Call, operands: Sequence[Any], compute: Callable[[Call, Sequence[Any]], Sequence[Any]]
) -> Any:
    """`compute` as one function from operands to packed results; None if it must run in steps."""
    if not _suits(call) or any(x is not None and len(x.devices()) > 1 for x in operands):
        return None
    op, fields, backend = call.op, call.fields, call.backend

    def kernel(*arrays: Any) -> Any:
        return op.pack(compute(resolve_cast(op, types_of(arrays), fields, backend=backend), arrays))

    if known := _compiled.get(key := call_key(op, fields)):
        return known
    kernel.__name__ = op.name
    # An operand that gives only its shape still says which device the result belongs on.
    return _compiled.keep(key, jax.jit(kernel, keep_unused=True))


def _suits(call: Call) -> bool:
    op, results = call.op, call.result_types
    # A library's kernel may read state or branch on data, and a view need compute nothing.
    if op.function is None or not op.stock or op.view or not stays_in_framework(call):
        return False
    if results is None or not all(is_static(result.shape) for result in results):
        return False
    # Integers may be indices, and a compiled check of those cannot raise IndexError.
    if not (op.elementwise or all(t is None or is_inexact(t.dtype) for t in call.operand_types)):
        return False
    # A numeric field may differ at each call, and each value would be compiled anew.
    return all(
        name == "axis" or not isinstance(value, int | float | complex | tuple | slice)
        for name, value in call.fields.items()
        if not isinstance(value, bool)
    )
