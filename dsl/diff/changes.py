"""What each comparison yields."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

# Whether it breaks callers, and what happened.
Changes: TypeAlias = Iterator[tuple[bool, str]]


def compare_sets(old: Sequence[str], new: Sequence[str]) -> Changes:
    yield from ((True, f"{each} removed") for each in old if each not in new)
    yield from ((False, f"{each} added") for each in new if each not in old)
