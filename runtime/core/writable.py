"""Kernels that refuse a read-only array although they only read it, as compiled code often does."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ..errors import OpError, blame
from .ndarrays import differs

# What Numba, Cython, ctypes and pybind11 say when they are handed such an array. NumPy's words for
# an actual write, such as "assignment destination is read-only", are left out.
_WANTS_WRITABLE = re.compile("readonly|source array is read-only|write?able", re.IGNORECASE)


def on_copies(
    name: str, kernel: Callable[..., Any], error: Exception, repeatable: bool
) -> Callable[..., Any]:
    """The kernel on writable copies, if that may cure `error`. Otherwise this raises it."""
    if isinstance(error, OpError) or not _WANTS_WRITABLE.search(str(error)):
        raise blame(name, error)
    if not repeatable:
        blamed = blame(name, error)
        blamed.args += ("inputs are read-only, so have the kernel pass on x.copy()",)
        raise blamed

    def run(*operands: Any, **keywords: Any) -> Any:
        given = [x if x is None or x.flags.writeable else x.copy(order="K") for x in operands]
        try:
            returned = kernel(*given, **keywords)
        except Exception as error:
            raise blame(name, error)  # noqa: B904
        for x, copy in zip(operands, given, strict=True):
            if copy is not x and differs(x, copy):
                problem = ValueError("its kernel writes to an input, but inputs are read-only")
                raise blame(name, problem)
        return returned

    return run
