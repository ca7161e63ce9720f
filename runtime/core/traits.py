"""What the runtime may assume of a built-in operator, beyond the rules that any spec declares."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


def always(*calls: Any) -> bool:
    return True


def _never(*calls: Any) -> bool:
    return False


class Traits(NamedTuple):
    """The functions among them take a `Call`. The defaults assume nothing."""

    # Whether a call of a view operator returns a copy instead.
    copies: Callable[[Any], bool] = _never
    # A NumPy function that computes just this call, and needs no guard or check; or None.
    bare: Callable[[Any], Callable[..., Any] | None] = lambda call: None
    # Whether a call undoes the call of the same operator that gave its operand.
    undoes: Callable[[Any, Any], bool] = _never
    # Whether a call does nothing but convert its operand to the result's dtype.
    casts: Callable[[Any], bool] = _never
    # Whether a call gives its first operand unchanged, if that has the result's shape already.
    reshapes: Callable[[Any], bool] = _never
    # The position of the operand whose shape the result has.
    shape_from: int | None = None
    # Whether it is `x[key]`, so that `_unslice` can give the gradient of many calls at once.
    slices: bool = False
    # Whether its gradient is zero for real operands, so that only complex ones need be saved.
    flat_if_real: bool = False
    # Whether a call's result is all zeros.
    zeros: Callable[[Any], bool] = _never
    # Whether a call puts a constant other than zero in its result, which its formulas do not show.
    offsets: Callable[[Any], bool] = _never
    # Whether its kernels compare signed with unsigned integers, which are then not promoted.
    mixes_signs: bool = False

    # The next four return their first operands unchanged.
    marker: bool = False  # It matters only while a graph is built, and is not compiled.
    fence: bool = False  # The optimiser must not remove it, or look through it.
    observer: bool = False  # Its side effect only looks at the value.
    shape_check: bool = False  # It compares shapes, and is kept even if its result is unused.

    # Whether its gradient is not its kernel's derivative, nor linear in the one that arrives.
    replaces_gradient: bool = False


_OF_UFUNCS: dict[Any, Traits] = {}  # which take no attributes


def with_traits(kernel: _Kernel, **traits: Any) -> _Kernel:
    """Declare an operator's traits on its NumPy kernel. They lapse with `register_kernel`."""
    if isinstance(kernel, np.ufunc):
        _OF_UFUNCS[kernel] = Traits(**traits)
    else:
        vars(kernel)["traits"] = Traits(**traits)
    return kernel


def traits_of(kernel: Callable[..., Any]) -> Traits:
    return getattr(kernel, "traits", None) or _OF_UFUNCS.get(kernel, Traits())
