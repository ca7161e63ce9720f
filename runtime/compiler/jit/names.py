"""What a function's bytecode says about the globals, closures and attributes that it uses."""

from __future__ import annotations

import dis
import functools
from dataclasses import dataclass
from types import CodeType

_LOADS = {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD"}
_STORES = {"STORE_ATTR", "STORE_SUBSCR"}
_ADDERS = {"append", "appendleft", "add", "extend"}


@dataclass(frozen=True)
class Names:
    """The names in some code. A string counts as one, since `getattr` may be given it."""

    mentioned: frozenset[str] = frozenset()
    # Those whose value is used for more than to update it, as `n += 1` and `log.append(x)` do.
    used: frozenset[str] = frozenset()
    globals: frozenset[str] = frozenset()  # with the built-in functions

    def __or__(self, other: Names) -> Names:
        return Names(
            self.mentioned | other.mentioned, self.used | other.used, self.globals | other.globals
        )


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    instructions = list(dis.get_instructions(code))
    loads = [each for each in instructions if each.opname in _LOADS]
    # The target of an update starts at the same place in the source as the update does.
    updates = {_start(each) for each in instructions if _is_update(each)}
    updates.discard(None)
    words = frozenset(const for const in code.co_consts if type(const) is str)
    found = Names(
        words.union(code.co_names),
        words.union(each.argval for each in loads if _start(each) not in updates),
        frozenset(each.argval for each in loads if each.opname == "LOAD_GLOBAL"),
    )
    for const in code.co_consts:
        if isinstance(const, CodeType):
            found |= names_in(const)
    return found


def _is_update(instruction: dis.Instruction) -> bool:
    if instruction.opname == "BINARY_OP":
        return instruction.argrepr.endswith("=")
    if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return instruction.argval in _ADDERS
    return instruction.opname in _STORES


def _start(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    at = instruction.positions
    return None if at is None or at.col_offset is None else (at.lineno, at.col_offset)
