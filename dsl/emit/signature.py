"""The one description of a generated function's parameters, for code, docstrings and pages."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from ..model import Dialect, Input, Operator, Registry, Struct, StructField, Type, short_name
from .source import Spell, literal, string

OPTIONS = Dialect.OPTIONS


@dataclass(slots=True)
class Parameter:
    """`annotation` and `default` are source text. "options" is the dialect's `**options`."""

    name: str
    kind: Literal["positional", "variadic", "keyword", "options"]
    annotation: str
    default: str | None = None

    def __str__(self) -> str:
        stars = {"variadic": "*", "options": "**"}.get(self.kind, "")
        default = "" if self.default is None else f" = {self.default}"
        return f"{stars}{self.name}: {self.annotation}{default}"


def parameters(
    op: Operator, registry: Registry, *, inplace: bool = False, spell: Spell = str
) -> list[Parameter]:
    """The parameters of `op`'s function, or of its in-place variant, in order."""
    found = [_input_parameter(op, each, spell) for each in op.inputs]
    for field in sorted(op.fields, key=lambda field: not field.positional):
        kind: Literal["positional", "keyword"] = "positional" if field.positional else "keyword"
        default = None if field.required else literal(field.default, spell)
        found.append(Parameter(field.name, kind, annotation(field.type, spell), default))
    if op.axis is not None:
        found.append(Parameter("axis", "keyword", spell("int"), str(op.axis)))
    if op.random:
        found.append(Parameter("rng", "keyword", spell("Rng"), "None"))
    found += _struct_keywords(op, registry, spell)
    if op.dialect and op.dialect.has_out_dtype and all(each.name != "dtype" for each in found):
        found.append(Parameter("dtype", "keyword", f"{spell('DTypeLike')} | None", "None"))
    if "out" in op.variants and not inplace:
        found.append(
            Parameter("out", "keyword", f"{plain_result(op, spell('Array'), spell)} | None", "None")
        )
    if option_names(op):
        name = spell("options")
        while any(each.name == name for each in found):
            name += "_"
        found.append(Parameter(name, "options", f"{spell('Unpack')}[{spell('Options')}]"))
    return found


def arguments(op: Operator) -> list[str]:
    """The inputs and then the fields, in the order that the runtime takes them."""
    return [input.name for input in op.inputs] + [field.name for field in op.fields]


def parameter_names(op: Operator) -> set[str]:
    """The names of the inputs and fields, a struct's included."""
    params = op.dialect.params if op.dialect else ()
    keywords = (keyword for param in params for keyword in param.keywords)
    return {*arguments(op), *op.added_keywords, *keywords}


def option_names(op: Operator) -> list[str]:
    """What `**options` takes. A parameter hides an option of its name."""
    if op.dialect is None:
        return []
    names = [*OPTIONS * op.dialect.have_config, *(param.name for param in op.dialect.params)]
    hidden = parameter_names(op)
    return [name for name in dict.fromkeys(names) if name not in hidden]


def parameter_list(parameters: Iterable[Parameter]) -> list[str]:
    """What stands between the commas of a `def`, with the bare `*` where one is needed."""
    texts, starred = [], False
    for parameter in parameters:
        if parameter.kind == "keyword" and not starred:
            texts.append("*")
        starred = parameter.kind != "positional"
        texts.append(str(parameter))
    return texts


def result_class(op: Operator) -> str | None:
    """The name of the named tuple that `op` returns, if it returns one."""
    if len(op.outputs) < 2 or op.outputs[-1].variadic:
        return None
    return f"{class_stem(op)}Result"


def class_stem(op: Operator) -> str:
    """`op`'s name as the start of a class's name."""
    stem = "".join(word[:1].upper() + word[1:] for word in short_name(op.name).split("_"))
    return stem if stem.isidentifier() else f"_{stem}"


def return_annotation(op: Operator, spell: Spell = str) -> str:
    if name := result_class(op):
        return spell(name)
    # Without `returns`, a body or a kernel given later decides what comes back.
    if not op.outputs and (op.raw or op.dialect) and not (op.bound or op.shape):
        return spell("Any")
    return plain_result(op, spell("Array"), spell)


def annotation(type: Type, spell: Spell = str, *, dtype: str = "DTypeLike") -> str:
    items = [annotation(item, spell, dtype=dtype) for item in type.items]
    match type.kind:
        case "none":
            return "None"
        case "dtype":
            return spell(dtype)
        case "callable":
            return f"{spell('Callable')}[..., {spell('Any')}]"
        case "literal":
            return f"{spell('Literal')}[{', '.join(literal(c, spell) for c in type.choices)}]"
        case "sequence":
            return f"{spell('tuple')}[{items[0]}, ...]"
        case "tuple":
            return f"{spell('tuple')}[{', '.join(items) or '()'}]"
        case "union":
            return " | ".join(sorted(items, key=lambda item: item == "None"))
    return spell(type.kind)


def struct_field_parameter(
    struct: Struct, field: StructField, spell: Spell = str, *, enum_class: str | None = None
) -> Parameter:
    """A struct's field as a keyword. An enum's default is a name, or names joined by `|`."""
    enum = next((enum for enum in struct.enums if enum.name == field.type), None)
    if enum is None:
        kind = field.type.removeprefix("u").rstrip("0123456789")
        type = spell("DTypeLike" if kind == "dtype" else kind)
        return Parameter(field.name, "keyword", type, literal(field.default, spell))
    type = f"{enum_class or f'{struct_class(struct.name, spell)}.{enum.name}'} | {spell('str')}"
    if enum.combinable:
        type += f" | {spell('tuple')}[{spell('str')}, ...]"
    names = field.default if isinstance(field.default, tuple) else (field.default,)
    return Parameter(field.name, "keyword", type, string("|".join(map(str, names))))


def struct_class(name: str, spell: Spell = str) -> str:
    return f"{spell('params')}.{name}"


def _struct_keywords(op: Operator, registry: Registry, spell: Spell) -> Iterator[Parameter]:
    for param in op.dialect.params if op.dialect else ():
        struct = registry.structs[param.struct]
        for field in struct.fields:
            if field.name in param.keywords:
                keyword = struct_field_parameter(struct, field, spell)
                type = keyword.annotation
                if field.name == param.name:
                    type += f" | {struct_class(param.struct, spell)} | None"
                yield Parameter(field.name, "keyword", type, keyword.default)


def plain_result(op: Operator, array: str, spell: Spell) -> str:
    """The results' type as a plain tuple, or alone, where each has the type `array`."""
    if any(output.variadic for output in op.outputs):
        return f"{spell('tuple')}[{array}, ...]"
    if len(op.outputs) > 1:
        return f"{spell('tuple')}[{', '.join([array] * len(op.outputs))}]"
    return array


def _input_parameter(op: Operator, input: Input, spell: Spell) -> Parameter:
    default = None if input.default is None else ast.parse(input.default.strip(), mode="eval").body
    if op.raw and input.type and _fits(default, input.type):
        type = _argument_annotation(input.type, spell)
    else:
        type = spell("Any" if op.raw and (op.dialect or input.typestr or default) else "Array")
    text = None if default is None else _default_text(default, spell)
    if text == "None" and not type.endswith("None") and type != spell("Any"):
        type += " | None"
    return Parameter(input.name, "variadic" if input.variadic else "positional", type, text)


def _argument_annotation(type: Type, spell: Spell) -> str:
    """A raw operator's argument is not converted, so a list is as good as a tuple."""
    if type.kind == "sequence":
        return f"{spell('Sequence')}[{annotation(type.items[0], spell)}]"
    if type.kind == "union":
        items = sorted(type.items, key=lambda item: item.kind == "none")
        return " | ".join(_argument_annotation(item, spell) for item in items)
    return annotation(type, spell)


def _fits(default: ast.expr | None, type: Type) -> bool:
    """Whether a default is of the type that its `typestr` claims, which nothing enforces."""
    match default:
        case None | ast.Constant(value=None):
            return True
        case _ if type.kind == "union":
            return any(_fits(default, item) for item in type.items)
        case ast.UnaryOp(operand=operand):
            return _fits(operand, type)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return type.kind == "sequence" and all(_fits(item, type.items[0]) for item in items)
        case ast.Name():
            return type.kind == "float"
        case ast.Constant(value=value):
            wider = {"int": "float", "str": "dtype"}
            kind = value.__class__.__name__
            return type.kind in (kind, wider.get(kind)) or value in type.choices
    return False


def _default_text(default: ast.expr, spell: Spell) -> str:
    if isinstance(default, ast.Constant) and isinstance(default.value, str | float):
        return literal(default.value, spell)
    for node in ast.walk(default):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            node.func = ast.Name(spell(node.func.attr))  # `_mgb.SharedScalar`
        elif isinstance(node, ast.Name) and node.id in ("inf", "nan"):
            node.id = spell(node.id)
    return ast.unparse(default)
