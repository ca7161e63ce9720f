"""The names of one generated module.

An author's names are never changed. Every name of ours gives way to them, here.
"""

from __future__ import annotations

import functools
import symtable
from collections import defaultdict
from collections.abc import Iterable

from ..model import Code
from .source import import_from

# What generated code may import, one block of the import section each. "" imports a module.
_IMPORTS: tuple[dict[str, tuple[str, ...]], ...] = (
    {
        "": ("builtins",),
        "collections.abc": ("Callable", "Sequence"),
        "math": ("inf", "nan"),
        "types": ("SimpleNamespace",),
        "typing": ("TYPE_CHECKING", "Any", "Final", "Generic", "Literal", "NamedTuple")
        + ("TypeAlias", "TypedDict", "Unpack"),
    },
    {
        "opdsl.dsl.carried": ("CarriedSpec",),
        "opdsl.runtime.binding": ("ArrayT", "Axis", "Composite", "DTypeLike", "Field", "Formula")
        + ("NativeLibrary", "NDArray", "Operand", "Operands", "Operator", "Rng", "Signature")
        + ("dtype",)
        + ("infix_floor_divide", "infix_matmul", "infix_pow", "infix_remainder"),
        "opdsl.runtime.dialect": ("Choice", "Combination", "Config", "Declaration", "Graph")
        + ("Options", "SharedScalar", "Struct"),
        "opdsl.runtime.package": ("lazy_exports", "spread", "unpack"),
    },
    {".": ("params",)},
)
_BUILTINS = {"bool", "complex", "float", "int", "list", "object", "str", "tuple"}


class Scope:
    """Hands out names that differ from the author's and from each other.

    `bound` are the names that the author defines, and `read` those that their code mentions.
    """

    def __init__(self, bound: Iterable[str], read: Iterable[str] = ()) -> None:
        self._bound = set(bound)
        self._taken = self._bound.union(read)
        self._spellings: dict[str, str] = {}

    def fresh(self, name: str) -> str:
        """A new name that is as near to `name` as is free."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def spell(self, name: str) -> str:
        """How to write a built-in, an import or a variable that the whole module shares."""
        if name in _BUILTINS:
            return f"{self.spell('builtins')}.{name}" if name in self._bound else name
        if name not in self._spellings:
            self._spellings[name] = self.fresh(name)
        return self._spellings[name]

    def imports(self) -> str:
        """The statements that import what has been spelled."""
        blocks = []
        for block in _IMPORTS:
            used = defaultdict(list)
            for module, names in block.items():
                for name in filter(self._spellings.__contains__, names):
                    alias = self._spellings[name]
                    used[module].append(name if alias == name else f"{name} as {alias}")
            if used:
                blocks.append("\n".join(x for each in used.items() for x in import_from(*each)))
        return "\n\n".join(blocks)


@functools.lru_cache(maxsize=256)
def _outer_names(source: str) -> frozenset[str]:
    """The names that an author's code shares with the function around it."""
    tables, names = [symtable.symtable(source, "<code>", "exec")], set[str]()
    for table in tables:
        names.update(each.get_name() for each in table.get_symbols() if each.is_global())
        tables += table.get_children()
    return frozenset(names)


def names_in(code: Iterable[Code]) -> set[str]:
    return {name for each in code for name in _outer_names(each.source)}
