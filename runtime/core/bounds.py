"""The range of valid indices or labels, for backends that would not check it themselves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import blame
from .dtypes import NDArray


@dataclass(frozen=True)
class Bounds:
    """From `start` up to, but without, `stop`. It can be pickled, for a check that runs later."""

    operator: str
    start: int
    stop: int
    problem: str  # with {} for the value

    def excludes(self, values: Any) -> Any:
        """Which of the integers are outside. The bounds need not fit their dtype."""
        limits, typed = np.iinfo(values.dtype), values.dtype.type
        below = values < typed(max(self.start, limits.min))
        return below if self.stop > limits.max else below | (values >= typed(self.stop))

    def check(self, values: NDArray) -> NDArray:
        """The values, if all are inside."""
        outside = values[self.excludes(values)]
        if outside.size:
            raise blame(self.operator, IndexError(self.problem.format(outside[0])))
        return values
