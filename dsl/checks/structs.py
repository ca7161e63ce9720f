"""`pdef`: MegEngine's parameter structs."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from ..diagnostics import Problem
from ..model import Constant, Enum, Member, Struct, StructField, Type
from ..vocabulary import Pdef
from . import prose
from .arguments import Arguments, Form, Given, Refused, read_all, shown
from .c_values import C_TYPES, RANGES, c_integer, c_value
from .names import Namespace, identifier, reserved
from .report import Report, Site

_ENUM = Form(("name",), ("default", "name_field", "member_alias"), ("name",), rest=True)
_FORMS = {
    "pdef": Form(("name", "doc"), ("version", "is_legacy"), ("name",)),
    "add_fields": Form(("type",), required=("type",), rest=True),
    "add_const": Form(("type",), required=("type",), rest=True),
    "add_enum": _ENUM,
    "add_bit_combination_enum": _ENUM,
    "add_enum_alias": Form(
        ("name", "src_class", "src_name", "name_field", "default"), required=("name", "src_class")
    ),
}


def _builtin(name: str, *fields: tuple[str, str, Constant]) -> tuple[str, Struct]:
    return name, Struct(name, None, fields=tuple(StructField(*each, None) for each in fields))


_BUILT_IN = dict(
    [
        _builtin("Empty"),
        _builtin("AssertEqual", ("maxerr", "float32", 1e-4), ("verbose", "bool", False)),
        _builtin("PersistentOutputStorage", ("share_key", "int32", -1)),
        _builtin("SerializedDType", ("dtype", "dtype", "float32")),
    ]
)


@dataclass
class _Draft:
    """A struct as it is read. `enums` has None for one that was refused, or is being read."""

    head: Struct
    members: list[tuple[str, Arguments]]
    names: Namespace = field(default_factory=Namespace)
    enums: dict[str, tuple[Enum, Constant] | None] = field(default_factory=dict)
    declared_enums: dict[str, tuple[str, Arguments]] = field(default_factory=dict)


class Structs:
    """The structs of one build. A built-in one joins them when something uses it."""

    def __init__(self, calls: Sequence[tuple[Pdef, Site]], report: Report) -> None:
        self._report = report
        self._drafts: dict[str, _Draft] = {}
        names = Namespace()
        drafts = []
        for call, spec in calls:
            with suppress(Refused):
                drafts.append(self._draft(call, spec, names))
        self.records: dict[str, Struct] = {}
        for draft in drafts:
            self.records.setdefault(draft.head.name, self._finish(draft))

    def __getitem__(self, name: str) -> Struct:
        return self.records[name]

    def names(self) -> Collection[str]:
        return ChainMap(self.records, _BUILT_IN)

    def use(self, name: str) -> bool:
        if name in _BUILT_IN:
            self.records.setdefault(name, _BUILT_IN[name])
        return name in self.records

    def require(self, given: Given) -> str:
        if not self.use(given.string()):
            raise self._unknown(given, self.names())
        return given.string()

    def _unknown(self, given: Given, known: Collection[str]) -> Refused:
        if self._report.may_be_skipped(given.value):
            return Refused()
        return given.unknown("struct", given.value, known, "declare it with pdef in this build")

    def _draft(self, call: Pdef, spec: Site, names: Namespace) -> _Draft:
        subject = f"struct {shown(call.name)}" if isinstance(call.name, str) else ""
        arguments = Arguments(call, _FORMS["pdef"], self._report, subject, spec, True)
        named, doc, _ = arguments.require("name", prose.documented)
        version = arguments.read("version", Given.natural, 0)
        legacy = arguments.read("is_legacy", Given.flag, False)
        name = identifier(named, "struct") + (f"V{version}" if legacy else "")
        doc = arguments.read("doc", prose.description, doc)
        members = [
            (
                each.function,
                Arguments(each, _FORMS[each.function], self._report, subject, spec, True),
            )
            for each in call.members
        ]
        draft = _Draft(Struct(name, named.location, doc, version, legacy), members)
        for method, member in members:
            with suppress(Refused):
                if "enum" in method:
                    enum = member.require("name", lambda it: prose.documented(it).id.string())
                    draft.declared_enums.setdefault(enum, (method, member))
        if names.claim(name, "a struct", named, names_file=True):
            self._drafts[name] = draft
        return draft

    def _finish(self, draft: _Draft) -> Struct:
        fields: list[StructField] = []
        constants: dict[str, StructField] = {}
        enums = []
        for method, arguments in draft.members:
            with suppress(Refused):
                if method == "add_const":
                    _read_values(arguments, "constant", draft.names, constants)
        for method, arguments in draft.members:
            with suppress(Refused):
                if method == "add_fields":
                    fields += _read_values(arguments, "field", draft.names, constants)
                elif method != "add_const":
                    named, doc, _ = arguments.require("name", prose.documented)
                    name = _attribute(named, "enum", draft.names)
                    enum, default = self._enum(draft, name)
                    enums.append(enum)
                    lowered = name[:1].lower() + name[1:]
                    own = arguments.read("name_field", prose.documented, None)
                    at = own.id if own else named
                    name = _attribute(at, "field", draft.names, None if own else lowered)
                    doc = (own and own.doc) or doc
                    fields.append(StructField(name, enum.name, default, at.location, doc))
        return replace(
            draft.head,
            fields=tuple(fields),
            constants=tuple(constants.values()),
            enums=tuple(enums),
        )

    def _enum(self, draft: _Draft, name: str) -> tuple[Enum, Constant]:
        """An enum and its default, read at first use, since an alias may come before it."""
        if name not in draft.enums:
            draft.enums[name] = None
            method, arguments = draft.declared_enums[name]
            _, doc, _ = arguments.require("name", prose.documented)
            if method == "add_enum_alias":
                enum, default = self._borrow(arguments, name)
                enum = replace(enum, name=name, doc=doc or enum.doc)
            else:
                enum = replace(_read_enum(arguments, name, method != "add_enum"), doc=doc)
                default = (enum.members[0].name,) if enum.combinable else enum.members[0].name
            default = arguments.read("default", lambda given: _enum_default(given, enum), default)
            draft.enums[name] = enum, default
        if found := draft.enums[name]:
            return found
        raise Refused

    def _borrow(self, arguments: Arguments, name: str) -> tuple[Enum, Constant]:
        """The enum that a chain of aliases ends in, and the default of the nearest."""
        first, seen = arguments, []
        while True:
            owner = arguments.require("src_class", Given.string)
            if owner not in self._drafts:
                raise self._unknown(arguments["src_class"], self._drafts)
            draft = self._drafts[owner]
            name = arguments.read("src_name", Given.string, name)
            if name not in draft.declared_enums:
                given = arguments["src_name" if arguments.has("src_name") else "name"]
                raise given.unknown(f"enum of {owner}", name, draft.declared_enums)
            method, arguments = draft.declared_enums[name]
            if method != "add_enum_alias":
                break
            if arguments in seen:
                message = f"the enum {name!r} is an alias of itself"
                help = "borrow it from the struct that declares it with add_enum"
                raise first["src_class"].refuse(Problem.WRONG_VALUE, message, help)
            seen.append(arguments)
        enum, default = self._enum(draft, name)
        for alias in reversed(seen):
            default = alias.read("default", lambda given: _enum_default(given, enum), default)
        return replace(enum, borrowed_from=(owner, name)), default


def python_type(struct: Struct, field: StructField) -> Type:
    for enum in struct.enums:
        if enum.name == field.type:
            names = (*(member.name for member in enum.members), *dict(enum.aliases))
            return Type("literal", choices=names)
    others = {"bool": Type("bool"), "dtype": Type("dtype")}
    return Type("int") if field.type in RANGES else others.get(field.type, Type("float"))


def _attribute(given: Given, what: str, names: Namespace, name: str | None = None) -> str:
    """The name of a field, constant or enum, all of which are attributes of one class."""
    name = identifier(given, what, name)
    if name == "serialize" or re.match("_(?!_)", name):
        reason = "a struct keeps 'serialize', and names that start with '_', for its own use"
        reserved(given, f"a struct's {what}", name, reason)
    elif (what, name) == ("field", "xp"):
        reserved(given, "a field", name, "a portable kernel gets its namespace under that name")
    names.claim(name, f"the struct's {what}", given)
    return name


def _read_values(
    arguments: Arguments, what: str, names: Namespace, constants: dict[str, StructField]
) -> tuple[StructField, ...]:
    """The `name, value, ...` of `add_fields` or `add_const`. Constants join `constants`."""
    type = arguments.require("type", lambda given: given.choice("type", C_TYPES))
    rest = arguments.rest
    if not rest or len(rest) % 2:
        message = f"each {what} needs a name and then a value"
        at = rest[-1] if rest else arguments["type"]
        raise at.refuse(Problem.WRONG_ARGUMENTS, message, "write 'name', value, 'name', value")

    def read(pair: tuple[Given, Given]) -> StructField:
        named, doc, _ = prose.documented(pair[0])
        name = _attribute(named, what, names)
        value = None
        with suppress(Refused):
            value = c_value(pair[1], name, type, {key: c.default for key, c in constants.items()})
        result = StructField(name, type, value, named.location, doc)
        if what == "constant":
            constants[name] = result
        return result

    return read_all(list(zip(rest[::2], rest[1::2], strict=True)), read)


def _split_member(given: Given) -> tuple[str, str]:
    """The two sides of "A = 0"."""
    name, _, value = prose.documented(given).id.string().partition("=")
    return name.strip(), value.strip()


def _member_name(given: Given, names: Namespace) -> str:
    named = prose.documented(given).id
    name = identifier(named, "member", _split_member(given)[0])
    if name == "mro" or re.match("_(?!_)", name):
        reserved(
            named,
            "a member",
            name,
            "an enum keeps 'mro', and names that start with '_', for its own use",
        )
    names.claim(name, "a member", named)
    return name


def _read_enum(arguments: Arguments, name: str, combinable: bool) -> Enum:
    names = Namespace()
    members: list[Member] = []

    def read_member(given: Given) -> None:
        value = 1 << len(members) if combinable else members[-1].value + 1 if members else 0
        if text := _split_member(given)[1]:
            value = c_integer(prose.documented(given).id, text)
        members.append(Member(_member_name(given, names), value, prose.documented(given).doc))

    def read_alias(given: Given) -> tuple[str, tuple[str, ...]]:
        target, alias = given.pair("(member, alias)")
        several = combinable and isinstance(target.value, (list, tuple))
        targets = read_all(target.items() if several else [target], lambda it: _members(it, enum))
        return _member_name(alias, names), tuple(name for each in targets for name in each)

    if not arguments.rest:
        message, help = f"the enum {name!r} has no members", "list them after its name"
        raise arguments["name"].refuse(Problem.WRONG_ARGUMENTS, message, help)
    read_all(arguments.rest, read_member)
    if combinable:
        _check_bits(members, arguments.rest)
    enum = Enum(name, tuple(members), combinable=combinable)
    return replace(enum, aliases=arguments.read("member_alias", lambda it: it.each(read_alias), ()))


def _check_bits(members: Sequence[Member], givens: Sequence[Given]) -> None:
    """A kernel gets a combination as the names of its bits, so each bit needs one."""
    named = sum({each.value for each in members if each.value > 0 and each.value.bit_count() == 1})
    for member, given in zip(members, givens, strict=True):
        if member.value & ~named:
            message = f"the member {member.name!r} has a bit that is no member by itself"
            given.report(Problem.WRONG_VALUE, message, "write each bit like 'A = 1 << 2'")


def _members(given: Given, enum: Enum) -> tuple[str, ...]:
    """The members that an index, a name or an alias stands for."""
    if type(given.value) is int:
        if not 0 <= given.value < len(enum.members):
            message = f"the enum {enum.name!r} has no member at index {shown(given.value)}"
            help = f"use a member's name, or an index from 0 to {len(enum.members) - 1}"
            raise given.refuse(Problem.BAD_DEFAULT, message, help)
        return (enum.members[given.value].name,)
    known: Mapping[str, Any] = {each.name: (each.name,) for each in enum.members} | dict(
        enum.aliases
    )
    name = _split_member(given)[0]
    matches = [name] if name in known else [each for each in known if each.lower() == name.lower()]
    if len(matches) != 1:
        raise given.unknown(f"member of {enum.name}", name, known)
    return tuple(known[matches[0]])


def _enum_default(given: Given, enum: Enum) -> Constant:
    if not enum.combinable:
        return _members(given, enum)[0]
    items = given.items() if isinstance(given.value, (list, tuple)) else [given]
    chosen = {name for each in read_all(items, lambda it: _members(it, enum)) for name in each}
    return tuple(member.name for member in enum.members if member.name in chosen)
