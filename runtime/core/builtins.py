"""The built-in operators, as the runtime reaches them."""

from __future__ import annotations

import functools
from typing import Any


@functools.cache
def builtin(name: str) -> Any:
    """A function of `opdsl.ops`, which is itself built on this runtime."""
    from ... import ops

    return getattr(ops, name)
