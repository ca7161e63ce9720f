"""Calls for the utility operators whose arguments no declaration can describe."""

from __future__ import annotations

import numpy as np

from .survey import Samples
from .verdicts import Skip


def _valueless(rng: np.random.Generator) -> list[object]:
    raise Skip("it has no value to compare")


UTILITY_SAMPLES: dict[str, Samples] = {
    "assert_equal": lambda rng: [((x := rng.normal(size=(2, 3)), x + 1e-3), {"maxerr": 0.5})],
    "callback_injector": lambda rng: [((rng.normal(size=3), repr), {})],
    "set_grad": lambda rng: [((rng.normal(size=3), lambda: np.ones(3)), {})],
    "shape_hint": lambda rng: [((rng.normal(size=(2, 3)), (2, 3), c), {}) for c in (False, True)],
    "timestamp": lambda rng: [((rng.normal(size=3),), {"dest": np.zeros(2), "dest_off": 1})],
    "virtual_dep": lambda rng: [(([rng.normal(size=3), rng.normal(size=2)],), {})],
    "virtual_loss": _valueless,
}
