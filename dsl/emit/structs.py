"""The module `params`: a class for each parameter struct and for each of its enums."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..model import Enum, Registry, Struct, Text
from .scope import Scope
from .signature import struct_field_parameter
from .source import (
    INDENT,
    Brackets,
    after,
    docstring,
    export_list,
    lay_out,
    literal,
    mapping,
    module,
    string,
)


def params_module(registry: Registry) -> str:
    structs = dict(sorted(registry.structs.items()))
    scope = Scope([*structs, *(name for each in structs.values() for name in _names_in(each))])

    # Enums stand outside their structs, because two structs may borrow from each other.
    owned = {
        (name, enum.name): enum
        for name, struct in structs.items()
        for enum in struct.enums
        if not enum.borrowed_from
    }
    classes = {(name, enum): scope.fresh(name + enum) for name, enum in owned}
    definitions = [_enum_class(classes[key], enum, scope) for key, enum in owned.items()]
    for name, struct in structs.items():
        enums = {e.name: classes[e.borrowed_from or (name, e.name)] for e in struct.enums}
        definitions.append(_struct_class(name, struct, enums, scope))
    definitions.insert(0, export_list(structs, scope.spell))
    return module("The operators' parameter structs.", "the specs", scope.imports(), definitions)


def _names_in(struct: Struct) -> Iterator[str]:
    yield from (field.name for field in (*struct.fields, *struct.constants))
    yield from (enum.name for enum in struct.enums)


def _enum_class(name: str, enum: Enum, scope: Scope) -> str:
    lines = [f"class {name}({scope.spell('Combination' if enum.combinable else 'Choice')}):"]
    lines += [*(_doc(enum.doc) or [docstring(f"The enum ``{enum.name}``.", INDENT)]), ""]
    for member in enum.members:
        value = member.value if enum.combinable else string(member.name)
        lines += [f"{INDENT}{member.name} = {value}", *_doc(member.doc)]
    lines += [f"{INDENT}{alias} = {' | '.join(members) or 0}" for alias, members in enum.aliases]
    return "\n".join(lines)


def _struct_class(name: str, struct: Struct, enums: Mapping[str, str], scope: Scope) -> str:
    spell = scope.spell
    types = ((string(f.name), enums.get(f.type) or string(f.type)) for f in struct.fields)
    head = Brackets(f"class {name}(", [spell("Struct"), after("fields=", mapping(types))], "):")
    attributes = [f"{INDENT}{key}: {spell('TypeAlias')} = {enum}" for key, enum in enums.items()]
    for constant in struct.constants:
        value = literal(constant.default, spell)
        attributes += [f"{INDENT}{constant.name}: {spell('Final')} = {value}", *_doc(constant.doc)]

    initialiser = []
    if struct.fields:
        parameters = [spell("self")] + [
            str(struct_field_parameter(struct, field, spell, enum_class=enums.get(field.type)))
            for field in struct.fields
        ]
        initialiser.append(lay_out(Brackets("def __init__(", parameters, ") -> None:"), INDENT))
        for field in struct.fields:
            initialiser.append(f"{INDENT * 2}{spell('self')}.{field.name} = {field.name}")
            initialiser += _doc(field.doc, INDENT * 2)
    doc = _doc(struct.doc) or [docstring(f"The parameter struct ``{name}``.", INDENT)]
    blocks = ("\n".join(block) for block in (doc, attributes, initialiser) if block)
    return f"{lay_out(head)}\n" + "\n\n".join(blocks)


def _doc(text: Text | None, indent: str = INDENT) -> list[str]:
    return [docstring(text.value, indent)] if text and text.value.strip() else []
