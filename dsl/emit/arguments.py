"""What the reference says about each input, field, option and output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..model import (
    Constant,
    Enum,
    Field,
    Operator,
    Registry,
    Signature,
    Struct,
    StructField,
    Text,
    Type,
)
from . import source
from .blocks import Block, Entry, blocks, escape, literal, series
from .signature import Parameter, option_names, struct_field_parameter

_OPTIONS = {
    "name": "Labels the node in a graph.",
    "comp_node": "The device, which can only be the CPU.",
    "config": "Holds ``name`` and ``comp_node``, and is given in their place.",
    "comp_graph": "The graph that constant inputs join.",
}
_RNG = (
    "The source of the random numbers: a seed, a NumPy or PyTorch generator, or a JAX key. Without "
    "it each call draws afresh, for PyTorch from its default generator; JAX needs a key."
)
# The fields of the structs that a spec may use without declaring them.
_BUILT_IN_FIELDS = {
    "maxerr": "The largest error that passes. It is relative for magnitudes above one.",
    "verbose": "Whether to print the largest error at each call.",
    "share_key": "Calls that have the same key share their storage. With ``-1`` it is not shared.",
    "dtype": "The dtype to use.",
}


def inputs(op: Operator, signature: Iterable[Parameter]) -> Iterator[Block]:
    for item, parameter in zip(op.inputs, signature, strict=False):
        many = "Any number of arrays, or one list of them." if item.variadic else None
        wording = None
        if item.typestr and not item.type:  # the author's words, which may hold a link
            words = item.typestr if ":`" in item.typestr else escape(item.typestr)
            wording = Text(f"Type: {words}.", item.location)
        yield _entry(parameter, blocks(item.doc, many, wording))


def fields(op: Operator, signature: Iterable[Parameter], registry: Registry) -> Iterator[Block]:
    by_name = {parameter.name: parameter for parameter in signature}
    for field in op.fields:
        yield _entry(by_name[field.name], blocks(field.doc, _limits(field)))
    if op.axis is not None:
        yield _entry(by_name["axis"], blocks(_axis(op)))
    if op.random:
        yield _entry(by_name["rng"], blocks(_RNG))
    for param in op.dialect.params if op.dialect else ():
        struct = registry.structs[param.struct]
        if not struct.fields:
            continue
        whole = f"An instance of :class:`~params.{struct.name}`, in place of its fields' keywords."
        if param.name not in param.keywords:
            yield Entry(literal(param.name), blocks(param.doc, whole))
        for member in struct.fields:
            notes = _struct_field_notes(struct, member)
            if member.name in param.keywords:
                shared_doc = param.doc if member.name == param.name else None
                yield _entry(by_name[member.name], blocks(shared_doc, *notes))
            else:
                hidden = f"Its keyword is taken, so set it through {literal(param.name + '=')}."
                yield _entry(_struct_parameter(struct, member), blocks(*notes, hidden))
    has_out_dtype = op.dialect and op.dialect.has_out_dtype
    if has_out_dtype and all(item.name != "dtype" for item in op.parameters):
        yield _entry(by_name["dtype"], blocks("The dtype of the result."))


def _axis(op: Operator) -> str:
    assert isinstance(op.shape, Signature)
    names = series(literal(op.inputs[position].name) for position in op.shape.along_axis[0])
    return f"The axis of {names} to work along. The shapes below are written with it last."


def _limits(field: Field) -> str | None:
    """The choices and the range, in words."""
    low, high = (None if end is None else _value(end) for end in (field.min, field.max))
    sentences = []
    if choices := list(_choices(field.type)):
        sentences.append(f"Choices: {', '.join(map(_value, choices))}.")
    if low and high:
        sentences.append(f"From {low} to {high}, inclusive.")
    elif low or high:
        sentences.append(f"At least {low}." if low else f"At most {high}.")
    return " ".join(sentences)


def _choices(type: Type) -> Iterator[Constant]:
    yield from type.choices
    for item in type.items:
        yield from _choices(item)


def _value(constant: Constant) -> str:
    return literal(source.literal(constant))


def options(op: Operator) -> Iterator[Block]:
    for name in option_names(op):
        if name in _OPTIONS:
            yield Entry(literal(name), blocks(_OPTIONS[name]))


def outputs(op: Operator) -> tuple[Block, ...]:
    entries = [
        Entry(literal("*" * item.variadic + item.name), blocks(item.doc), literal("Array"))
        for item in op.outputs
    ]
    if any(item.variadic for item in op.outputs):
        return blocks(*entries, "They come back as a tuple.")
    return blocks(*entries, "They come back as a named tuple." if len(entries) > 1 else None)


def struct_signature(struct: Struct) -> tuple[Parameter, ...]:
    keywords = (_struct_parameter(struct, field) for field in struct.fields)
    return tuple(Parameter(k.name, "positional", k.annotation, k.default) for k in keywords)


def constants(struct: Struct) -> Iterator[Block]:
    for constant in struct.constants:
        detail = f"{literal(constant.type)}, equal to {_value(constant.default)}"
        yield Entry(literal(constant.name), blocks(constant.doc), detail)


def struct_fields(struct: Struct) -> Iterator[Block]:
    for field in struct.fields:
        yield _entry(_struct_parameter(struct, field), _struct_field_notes(struct, field))


def _struct_parameter(struct: Struct, field: StructField) -> Parameter:
    return struct_field_parameter(struct, field, enum_class=field.type)


def _struct_field_notes(struct: Struct, field: StructField) -> tuple[Block, ...]:
    for enum in struct.enums:
        if enum.name == field.type:
            names = ", ".join(_value(member.name) for member in enum.members)
            label = "Any combination of" if enum.combinable else "Choices"
            return blocks(field.doc or enum.doc, f"{label}: {names}.")
    fits = f"Must fit in {literal(field.type)}." if "int" in field.type else None
    return blocks(field.doc if struct.location else _BUILT_IN_FIELDS.get(field.name), fits)


def enums(struct: Struct) -> Iterator[Block]:
    for enum in struct.enums:
        origin = enum.borrowed_from
        shared = origin and f"The same as {literal(origin[1])} of :class:`~params.{origin[0]}`."
        yield Entry(literal(enum.name), blocks(enum.doc, shared, *_members(enum)))


def _members(enum: Enum) -> Iterator[Block]:
    for member in enum.members:
        yield Entry(literal(member.name), blocks(member.doc), literal(str(member.value)))
    for alias, names in enum.aliases:
        yield Entry(literal(alias), blocks(f"Stands for {series(map(literal, names))}."))


def _entry(parameter: Parameter, body: tuple[Block, ...]) -> Entry:
    detail = literal(parameter.annotation)
    if parameter.default is not None:
        detail += f", default {literal(parameter.default)}"
    stars = "*" if parameter.kind == "variadic" else ""
    return Entry(literal(stars + parameter.name), body, detail)
