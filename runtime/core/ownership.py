"""Whether something else still holds a kernel's result, as told by reference counts.

How many references a variable or an argument adds depends on the version of Python, and on whether
a debugger runs. So a result is counted while it lies in a list and in no variable, and the count is
compared with that of a new object in the same position.
"""

from __future__ import annotations

from collections.abc import Sequence
from sys import getrefcount
from typing import Any
from weakref import getweakrefcount

import numpy as np


def references(items: Sequence[Any], index: int) -> int:
    """Weak ones count too, since a cache of them hands the object out for as long as it lives."""
    return getrefcount(items[index]) + getweakrefcount(items[index])


ALONE = references([np.empty(0)], 0)


def is_held(items: Sequence[Any], index: int) -> bool:
    """Whether anything but this one place in `items` refers to the object."""
    return references(items, index) > ALONE


def has_shared_memory(array: Any) -> bool:
    """Whether the memory can be reached other than through this NumPy array.

    That is assumed where another library owns it.
    """
    while not array.flags.owndata:
        base = [array.base]
        if not isinstance(base[0], np.ndarray) or references(base, 0) > ALONE + 1:
            return True
        array = base[0]
    return False
