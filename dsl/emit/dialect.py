"""The parts of a function that only a declaration in MegEngine's dialect has."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence

from ..model import Code, Dialect, Operator, Registry
from . import binding
from .scope import words
from .signature import OPTIONS, option_names, parameter_names, struct_class
from .source import (
    INDENT,
    Brackets,
    Expression,
    Spell,
    after,
    call,
    expression,
    indented,
    lay_out,
    mapping,
    string,
)

# The names that a body may use, each of which is an attribute of the runtime's `Call`.
_LOCALS = (*OPTIONS, "dtype", "kwargs", "cvt_result_kwargs", "_mgb", "_helper", "_reduce_like")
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
    extends = all(option in options and option not in structs for option in OPTIONS)
    lines = [f"class {name}({spell('Options' if extends else 'TypedDict')}, total=False):"]
    for option in options[len(OPTIONS) if extends else 0 :]:
        if option not in structs:
            type = f"{spell(_OPTION_TYPES[option])} | None"
        elif len(registry.structs[structs[option]].fields) == 1:
            type = spell("object")  # A value of the one field will do.
        else:
            type = f"{struct_class(structs[option], spell)} | None"
        lines.append(f"{INDENT}{option}: {type}")
    return "\n".join(lines)


def declaration(op: Operator, formula_functions: Sequence[str], spell: Spell) -> Brackets:
    assert op.dialect
    arguments: list[Expression] = [binding.operator(op, formula_functions, spell)]
    if params := op.dialect.params:
        structs = ((string(param.name), struct_class(param.struct, spell)) for param in params)
        arguments.append(after("params=", mapping(structs)))
    if op.dialect.outputs is not None:
        arguments.append(f"outputs={op.dialect.outputs}")
    if not op.dialect.have_config:
        arguments.append("have_config=False")
    return call(spell("Declaration"), arguments)


def body(
    op: Operator,
    declaration: str,
    spell: Spell,
    returning: Callable[[Expression, str], str],
    *,
    inplace: bool,
) -> Iterator[str]:
    """The statements of `op`'s function. `returning` writes the last of them."""
    dialect, this, indent = op.dialect, spell("call"), INDENT * 2
    assert dialect
    own = parameter_names(op)
    arguments: list[Expression] = [spell("options") if option_names(op) else "{}"]
    if keywords := [keyword for param in dialect.params for keyword in param.keywords]:
        arguments.append(mapping((string(keyword), keyword) for keyword in keywords))
    if dialect.has_out_dtype and "dtype" not in own:
        arguments.append("dtype=dtype")
        own.add("dtype")
    yield lay_out(call(f"with {declaration}.begin", arguments), INDENT, f" as {this}:")

    mentioned = words(body_code(op)) - own
    for name in filter(mentioned.__contains__, _LOCALS):
        yield f"{indent}{name} = {this}.{name.lstrip('_')}"
    if "_opr_param_defs" in mentioned:
        yield f"{indent}_opr_param_defs = {spell('params')}"
    if op.raw:
        result = yield from _raw_statements(op, dialect, this, indent)
    else:
        result = yield from _applying_statements(op, dialect, spell, indent, inplace=inplace)
    yield returning(result, indent)


def _raw_statements(
    op: Operator, dialect: Dialect, this: str, indent: str
) -> Generator[str, None, Expression]:
    mentioned = words(body_code(op)) - {each.name for each in op.inputs}
    for param in dialect.params:
        if param.name in mentioned:
            yield f"{indent}{param.name} = {this}.params[{string(param.name)}]"
    if dialect.local_defs:
        yield indented(dialect.local_defs.source, indent)
    for name, code in dialect.conversions:
        function = expression(code.source)
        if not function.replace(".", "").isidentifier():
            function = f"({function})"
        yield indented(f"{name} = {function}({name})", indent)
    if op.body is None:
        return call(f"{this}.forward", [*_input_list(op), *_own_fields(op)])
    yield indented(op.body.source, indent)
    return "output"


def _applying_statements(
    op: Operator, dialect: Dialect, spell: Spell, indent: str, *, inplace: bool
) -> Generator[str, None, Expression]:
    this = spell("call")
    inputs: Expression = Brackets("[", _input_list(op), "]")
    if dialect.canonize_args:
        inputs = expression(dialect.canonize_args.source)
        inputs = f"({inputs})" if "," in inputs else inputs  # It may be a bare tuple.
    if dialect.canonize or dialect.canonize_args:
        inputs = f"{this}.helper.{dialect.canonize or 'canonize_input_vars'}({inputs})"
    structs = [f"{this}.struct({string(param.name)})" for param in dialect.params]

    if op.body:
        all_inputs = spell("all_inputs") if "all_inputs" in parameter_names(op) else "all_inputs"
        if isinstance(inputs, str):
            yield indented(f"{all_inputs} = {inputs}", indent)
        else:
            yield lay_out(call(f"{all_inputs} = {this}.arrays", [inputs]), indent)
            mentioned = words([op.body])
            for position, each in enumerate(op.inputs):
                if each.name in mentioned:
                    value = f"{all_inputs}[{position}{':' * each.variadic}]"
                    value = f"(*{value},)" if each.variadic else value
                    yield f"{indent}{each.name} = {value}"
        for param, struct in zip(dialect.params, structs, strict=True):
            yield f"{indent}{param.name} = {struct}"
        yield indented(op.body.source, indent)
        inputs, structs = all_inputs, [param.name for param in dialect.params]

    arguments = [inputs, *structs, *_own_fields(op)]
    if inplace or "out" in op.variants:
        arguments.append("inplace=True" if inplace else "out=out")
    return call(f"{this}.apply", arguments)


def _input_list(op: Operator) -> list[str]:
    return ["*" * each.variadic + each.name for each in op.inputs]


def _own_fields(op: Operator) -> list[Expression]:
    fields = mapping((string(field.name), field.name) for field in op.fields)
    return [after("fields=", fields)] if op.fields else []
