"""One call of an operator, and how to write it down."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..runtime.core.dtypes import NDArray

_LONGEST_SOURCE = 600


class Tier(IntEnum):
    """How central a case is. The dearer a check, the sooner it stops."""

    BASE = 0
    CHOICE = 1
    EDGE = 2
    REST = 3


class Written(NamedTuple):
    """A call as text: with each array's dtype and shape, and as source if that is short."""

    summary: str
    arguments: list[str] | None


@dataclass(frozen=True, eq=False)
class Case:
    """`inputs` are passed by position and `fields` by keyword.

    `ties` marks data that sits on kinks on purpose, and `incidental` a call that is allowed only
    because nothing forbids it.
    """

    inputs: tuple[Any, ...]
    fields: Mapping[str, Any]
    tier: Tier = Tier.BASE
    ties: bool = False
    incidental: bool = False

    @property
    def arrays(self) -> list[NDArray]:
        """The arrays among the inputs, those in lists included."""
        return [leaf for leaf in leaves(self.inputs) if isinstance(leaf, np.ndarray)]

    @property
    def owners(self) -> list[int]:
        """For each array, the position of the input that holds it."""
        pairs = ((i, leaf) for i, value in enumerate(self.inputs) for leaf in leaves(value))
        return [position for position, leaf in pairs if isinstance(leaf, np.ndarray)]

    @property
    def is_complex(self) -> bool:
        return any(array.dtype.kind == "c" for array in self.arrays)

    def with_arrays(self, arrays: Iterable[Any]) -> Case:
        return replace(self, inputs=_substitute(self.inputs, iter(arrays)))

    def with_array(self, position: int, array: NDArray) -> Case:
        return self.with_arrays(array if i == position else x for i, x in enumerate(self.arrays))

    def at(self, tier: Tier) -> Case:
        return replace(self, tier=tier)

    def copy(self) -> Case:
        return self.with_arrays(array.copy() for array in self.arrays)

    @cached_property
    def written(self) -> Written:
        return Written(self.describe(), self.source())

    def describe(self) -> str:
        """The arguments, with each array as its dtype and shape."""
        shown = self.with_arrays(_Text(f"{a.dtype}{list(a.shape)}") for a in self.arrays)
        return ", ".join(
            [*map(repr, shown.inputs), *(f"{k}={v!r}" for k, v in self.fields.items())]
        )

    def source(self) -> list[str] | None:
        """Each argument as exact Python source, if all have a short one."""
        try:
            texts = [*map(_source, self.inputs)]
            texts += [f"{name}={_source(value)}" for name, value in self.fields.items()]
        except ValueError:
            return None
        return texts if sum(map(len, texts)) <= _LONGEST_SOURCE else None


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def _substitute(value: Any, arrays: Iterator[Any]) -> Any:
    if isinstance(value, tuple | list):
        items = [_substitute(item, arrays) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return next(arrays) if isinstance(value, np.ndarray) else value


class _Text(str):
    __repr__ = str.__str__


def _period(array: NDArray) -> int:
    """The length of the few values that the array repeats, or 0."""
    flat = array.ravel()
    return next((n for n in range(1, 8) if flat[n:].tobytes() == flat[:-n].tobytes()), 0)


def _source(value: Any) -> str:
    match value:
        case np.ndarray() if not value.size:
            return f'np.empty({value.shape}, "{value.dtype}")'
        case np.ndarray() if value.size > 16 and (period := _period(value)):
            return f"np.resize({_source(value.ravel()[:period])}, {value.shape})"
        case np.ndarray() if value.size > _LONGEST_SOURCE // 3:
            pass
        case np.ndarray() if value.dtype.name in ("float16", "float32"):  # with fewer digits
            shortest = np.array(value.astype(str), float)
            return f'np.array({_source(shortest.tolist())}, "{value.dtype}")'
        case np.ndarray():
            return f'np.array({_source(value.tolist())}, "{value.dtype}")'
        case np.generic():
            return f"np.{value.dtype}({_source(value.item())})"
        case np.dtype():
            return f'np.dtype("{value}")'
        case list():
            return f"[{', '.join(map(_source, value))}]"
        case tuple():
            return f"({', '.join(map(_source, value))}{',' * (len(value) == 1)})"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case complex():
            return f"complex({_source(value.real)}, {_source(value.imag)})"
        case slice():
            return f"slice{_source((value.start, value.stop, value.step))}"
        case None | int() | float() | str():
            return repr(value)
        case _ if value is ...:
            return "..."
    raise ValueError
