"""The parts of a function that only a declaration in MegEngine's dialect has."""

from __future__ import annotations

import ast
from collections.abc import Callable, Generator, Iterator

from ..model import Code, Dialect, Operator, Registry
from .scope import names_in
from .signature import arguments, option_names, struct_class
from .source import (
    INDENT,
    Brackets,
    Spell,
    after,
    call,
    expression,
    indented,
    lay_out,
    mapping,
    string,
)

_OPTION_TYPES = {"name": "str", "comp_node": "str", "config": "Config", "comp_graph": "Graph"}


def body_code(op: Operator) -> list[Code]:
    """All of the author's code that runs inside `op`'s function."""
    dialect = op.dialect or Dialect()
    conversions = (code for _, code in dialect.conversions)
    parts = (dialect.local_defs, *conversions, dialect.canonize_args, op.body)
    return [code for code in parts if code]


def options_class(name: str, op: Operator, registry: Registry, spell: Spell) -> str:
    """The type of `**options`, where it is not just the usual four."""
    assert op.dialect
    options = option_names(op)
    structs = {param.name: param.struct for param in op.dialect.params}
    extends = all(option in options and option not in structs for option in Dialect.OPTIONS)
    lines = [f"class {name}({spell('Options' if extends else 'TypedDict')}, total=False):"]
    for option in options[len(Dialect.OPTIONS) if extends else 0 :]:
        if option not in structs:
            type = f"{spell(_OPTION_TYPES[option])} | None"
        elif len(registry.structs[structs[option]].fields) == 1:
            type = spell("object")  # A value of the one field will do.
        else:
            type = f"{struct_class(structs[option], spell)} | None"
        lines.append(f"{INDENT}{option}: {type}")
    return "\n".join(lines)


def rules(op: Operator, spell: Spell) -> Iterator[str]:
    """The arguments that the runtime's `Declaration` takes beyond those of an `Operator`."""
    if (dialect := op.dialect) is None:
        return
    if dialect.params:
        structs = ((string(each.name), struct_class(each.struct, spell)) for each in dialect.params)
        yield after("params=", mapping(structs))
    if dialect.outputs is not None:
        yield f"keep={dialect.outputs}"
    if dialect.has_out_dtype:
        yield "has_out_dtype=True"
    if not dialect.have_config:
        yield "have_config=False"


def struct_keywords(op: Operator) -> list[str]:
    """The structs' fields that are parameters too. A body does not see them."""
    return [keyword for param in (op.dialect or Dialect()).params for keyword in param.keywords]


def opening(op: Operator, declaration: str, spell: Spell) -> str:
    """The `with` statement that holds the rest of `op`'s function."""
    given: list[str] = [spell("options") if option_names(op) else "{}"]
    if keywords := struct_keywords(op):
        given.append(mapping((string(keyword), keyword) for keyword in keywords))
    if op.dialect and op.dialect.has_out_dtype:
        given.append("dtype=dtype")
    return lay_out(call(f"with {declaration}.begin", given), INDENT, f" as {spell('call')}:")


def body(
    op: Operator, spell: Spell, returning: Callable[[str, str], str], *, inplace: bool
) -> Iterator[str]:
    """The statements after the opening. `returning` writes the last of them."""
    dialect, this, indent = op.dialect, spell("call"), INDENT * 2
    assert dialect
    mentioned = _mentioned(op) - {param.name for param in dialect.params}
    if dialect.has_out_dtype or "dtype" in struct_keywords(op):
        mentioned.discard("dtype")
    for name in filter(mentioned.__contains__, Dialect.NAMES):
        if name == "_opr_param_defs":
            yield f"{indent}{name} = {spell('params')}"
        elif name != "all_inputs":  # The others are attributes of the runtime's `Call`.
            yield f"{indent}{name} = {this}.{name.lstrip('_')}"
    if op.raw:
        result = yield from _raw_statements(op, dialect, this, indent)
    else:
        result = yield from _applying_statements(op, dialect, spell, indent, inplace=inplace)
    yield returning(result, indent)


def _mentioned(op: Operator) -> set[str]:
    """The names in the author's code, other than those of inputs and fields."""
    return names_in(body_code(op)).difference(arguments(op))


def _raw_statements(
    op: Operator, dialect: Dialect, this: str, indent: str
) -> Generator[str, None, str]:
    mentioned = _mentioned(op)
    for param in dialect.params:
        if param.name in mentioned:
            yield f"{indent}{param.name} = {this}.params[{string(param.name)}]"
    if "all_inputs" in mentioned:
        yield lay_out(Brackets("all_inputs = [", _input_list(op), "]"), indent)
    if dialect.local_defs:
        yield indented(dialect.local_defs.source, indent)
    for name, code in dialect.conversions:
        yield indented(f"{name} = {this}.converted({name}, {expression(code.source)})", indent)
    if op.body is None:
        binding = string(op.name) if op.bound else "None"
        return call(f"{this}.forward", [binding, *_input_list(op), *_own_fields(op)])
    yield indented(op.body.source, indent)
    return call(f"{this}.result", ["output", *_result_options(op)])


def _applying_statements(
    op: Operator, dialect: Dialect, spell: Spell, indent: str, *, inplace: bool
) -> Generator[str, None, str]:
    this = spell("call")
    inputs: str = Brackets("[", _input_list(op), "]")
    structs = [f"{this}.struct({string(param.name)})" for param in dialect.params]
    if body_code(op) or dialect.canonize:
        for param, struct in zip(dialect.params, structs, strict=True):
            yield f"{indent}{param.name} = {struct}"
        inputs = yield from _converting_statements(op, dialect, spell, indent)
        if op.body:
            yield indented(op.body.source, indent)
        structs = [param.name for param in dialect.params]

    given = [inputs, *structs, *_own_fields(op)]
    if inplace or "out" in op.variants:
        given.append("inplace=True" if inplace else "out=out")
    return call(f"{this}.apply", [*given, *_result_options(op)])


def _converting_statements(
    op: Operator, dialect: Dialect, spell: Spell, indent: str
) -> Generator[str, None, str]:
    """Converts the inputs for a body, and returns what stands for them after it."""
    this, mentioned = spell("call"), names_in(body_code(op))
    hidden = "all_inputs" in {*arguments(op), *(param.name for param in dialect.params)}
    all_inputs = spell("all_inputs") if hidden else "all_inputs"
    inputs: str = Brackets("[", _input_list(op), "]")
    if dialect.canonize_args:
        inputs = expression(dialect.canonize_args.source)
        if isinstance(ast.parse(inputs, mode="eval").body, ast.Tuple):
            inputs = f"({inputs})"
    if dialect.canonize or dialect.canonize_args:
        function = dialect.canonize or "canonize_input_vars"
        yield indented(f"{all_inputs} = {this}.helper.{function}({inputs})", indent)
        return all_inputs
    named = [(at, each) for at, each in enumerate(op.inputs) if each.name in mentioned]
    if named or all_inputs in mentioned:
        yield f"{indent}{all_inputs} = {this}.arrays({inputs})"
    for at, each in named:
        value = f"(*{all_inputs}[{at}:],)" if each.variadic else f"{all_inputs}[{at}]"
        yield f"{indent}{each.name} = {value}"
    # A body that leaves `all_inputs` alone may rebind an input by its name instead.
    return all_inputs if all_inputs in mentioned else inputs


def _input_list(op: Operator) -> list[str]:
    return ["*" * each.variadic + each.name for each in op.inputs]


def _own_fields(op: Operator) -> list[str]:
    fields = mapping((string(field.name), field.name) for field in op.fields)
    return [after("fields=", fields)] if op.fields else []


def _result_options(op: Operator) -> list[str]:
    return ["**cvt_result_kwargs"] if "cvt_result_kwargs" in _mentioned(op) else []
